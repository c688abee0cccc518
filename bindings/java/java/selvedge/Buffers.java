package selvedge;

import java.nio.ByteBuffer;

/** A run of buffers, from one index up to another, taken as one. */
final class Buffers {
    private Buffers() {}

    static long remaining(ByteBuffer[] buffers, int from, int to) {
        long total = 0;
        for (int at = from; at < to; at++) {
            total += buffers[at].remaining();
        }
        return total;
    }

    /** A buffer that is there twice moves only once. */
    static void advance(ByteBuffer[] buffers, int from, int to, long count) {
        long left = count;
        for (int at = from; at < to && left > 0; at++) {
            int step = (int) Math.min(left, buffers[at].remaining());
            buffers[at].position(buffers[at].position() + step);
            left -= step;
        }
    }

    /** A copy of up to {@code most} of the bytes that remain. It moves no position. */
    static byte[] peek(ByteBuffer[] buffers, int from, int to, int most) {
        byte[] copy = new byte[(int) Math.min(most, remaining(buffers, from, to))];
        for (int at = from, filled = 0; filled < copy.length; at++) {
            int step = Math.min(copy.length - filled, buffers[at].remaining());
            buffers[at].get(buffers[at].position(), copy, filled, step);
            filled += step;
        }
        return copy;
    }
}
