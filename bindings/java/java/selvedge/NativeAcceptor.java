package selvedge;

/** A listener whose streams count as there once their greetings have come. */
final class NativeAcceptor extends NativeObject {
    final int port;

    NativeAcceptor(NativeEndpoint endpoint, int wanted) throws SelvedgeException {
        NativeListener listener = new NativeListener(endpoint, wanted);
        port = listener.port;
        make(listener, Greeting.LENGTH);
        listener.release();
    }

    /** Fills {@code stream} and gives its greeting, or gives null. It never waits. */
    native byte[] take(NativeStream stream) throws SelvedgeException;

    private native void make(NativeListener listener, int greetingLength) throws SelvedgeException;
}
