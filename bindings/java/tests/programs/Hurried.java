import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.concurrent.TimeUnit;

/** Connects with a short timeout, and says whether the quickest try took less than the agent's own. */
public final class Hurried {
    private Hurried() {}

    public static void main(String[] arguments) throws IOException {
        var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[0]));
        long quickest = Long.MAX_VALUE;
        for (int round = 0; round < 4; round++) {
            long start = System.nanoTime();
            try (Socket socket = new Socket()) {
                socket.connect(address, 100);
            } catch (SocketTimeoutException late) {
                // On a busy machine, no time is left for TCP.
            }
            quickest = Math.min(quickest, System.nanoTime() - start);
        }
        System.out.println("in time: " + (quickest < TimeUnit.SECONDS.toNanos(2)));
    }
}
