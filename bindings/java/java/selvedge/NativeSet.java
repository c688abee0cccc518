package selvedge;

/** Streams and acceptors that one thread waits for, each under a small number. */
final class NativeSet extends NativeObject {
    /** Nothing is ready, and the doorbell will ring when something may be. */
    static final int ARMED = -1;

    /** It keeps a duplicate of {@code doorbell}, which is a pipe's writing end. */
    NativeSet(int doorbell) throws SelvedgeException {
        make(doorbell);
    }

    native int addStream(NativeStream stream) throws SelvedgeException;

    native int addAcceptor(NativeAcceptor acceptor) throws SelvedgeException;

    /** Takes a selection key's bits, for a stream. */
    native void want(int number, int ops) throws SelvedgeException;

    native void remove(int number) throws SelvedgeException;

    /** Ends the polling in {@link #select}. Any thread may call it. */
    native void nudge() throws SelvedgeException;

    /**
     * Fills {@code ready} with each ready number and its bits, and gives their count. With time to
     * wait it may poll briefly, and may give {@link #ARMED}.
     */
    native int select(int[] ready, long nanoseconds) throws SelvedgeException;

    /**
     * After {@link #ARMED}, sleeps in the progress thread's place, and also until the epoll set {@code
     * selector} has news. It gives 1 if that has, 0 if not, and -1 if it could not sleep.
     */
    native int sleepBeside(int selector, long nanoseconds) throws SelvedgeException;

    private native void make(int doorbell) throws SelvedgeException;
}
