package selvedge;

/** One of a worker's ports for streams. */
final class NativeListener extends NativeObject {
    final int port;

    NativeListener(NativeEndpoint endpoint, int wanted) throws SelvedgeException {
        port = bind(endpoint, wanted);
    }

    private native int bind(NativeEndpoint endpoint, int wanted) throws SelvedgeException;
}
