import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.SplittableRandom;

/** A digest of all that a client has received, which is the same on any transport. */
final class Answer {
    private final MessageDigest digest = MessageDigest.getInstance("SHA-256");
    private long length;

    Answer() throws NoSuchAlgorithmException {}

    /** The same bytes for the same seed, which nothing can compress. */
    static byte[] sample(long seed, int length) {
        byte[] bytes = new byte[length];
        new SplittableRandom(seed).nextBytes(bytes);
        return bytes;
    }

    void add(byte[] received, byte[] expected) {
        int difference = Arrays.mismatch(received, expected);
        if (difference >= 0) {
            throw new IllegalStateException("received " + received.length + " bytes of "
                    + expected.length + ", which differ at " + difference);
        }
        digest.update(received);
        length += received.length;
    }

    long length() {
        return length;
    }

    String finish() {
        return HexFormat.of().formatHex(digest.digest());
    }
}
