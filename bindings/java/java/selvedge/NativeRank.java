package selvedge;

import java.nio.ByteBuffer;

/** This process's part in a job, from {@code MPI.Init} to {@code MPI.Finalize}. */
final class NativeRank extends NativeObject {
    /** The id of a send that is over already. */
    static final long DONE = 0;

    // The indexes of a report. The first is 0 as long as there is nothing to report.
    static final int IS_READY = 0;
    static final int SOURCE = 1;
    static final int TAG = 2;
    static final int LENGTH = 3;
    static final int TYPE = 4;
    static final int ELEMENTS = 5;
    static final int REPORT_LENGTH = 6;

    final int own;
    final int count;

    /** Waits for the other ranks. */
    NativeRank() throws SelvedgeException {
        int[] place = new int[2];
        join(place);
        own = place[0];
        count = place[1];
    }

    private native void join(int[] place) throws SelvedgeException;

    native void leave();

    native long send(int to, int context, int tag, boolean isSynchronous, ByteBuffer direct,
            byte[] array, int offset, int length, byte[] objects) throws SelvedgeException;

    native long receive(int from, int context, int tag, ByteBuffer direct, int offset, int length)
            throws SelvedgeException;

    /** Gives the serialized objects that a receive got, if any. An id is reported only once. */
    native byte[] collect(long id, boolean waits, int[] report) throws SelvedgeException;

    native void probe(int from, int context, int tag, boolean waits, int[] report)
            throws SelvedgeException;

    native boolean cancel(long id) throws SelvedgeException;
}
