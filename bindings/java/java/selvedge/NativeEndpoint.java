package selvedge;

import java.util.Map;
import java.util.stream.Stream;

/** A worker and its thread. Once released, it lasts as long as its listeners and streams. */
final class NativeEndpoint extends NativeObject {
    NativeEndpoint(Map<String, String> settings) throws SelvedgeException {
        start(Map.copyOf(settings).entrySet().stream()
                .flatMap(setting -> Stream.of(setting.getKey(), setting.getValue()))
                .toArray(String[]::new));
    }

    static native void checkEnvironment() throws SelvedgeException;

    /** Gives the same address in its usual form. */
    static native String parseAddress(String text) throws SelvedgeException;

    static native String prometheusOfAll();

    private native void start(String[] settings) throws SelvedgeException;

    /** Ends it now, with its listeners, streams and transfers. */
    native void stop();

    native String address() throws SelvedgeException;

    native long peer(String address) throws SelvedgeException;

    native int listen(String hostPort) throws SelvedgeException;

    native void stopListening() throws SelvedgeException;

    native String path(long peer) throws SelvedgeException;

    /** In the form that {@link Metrics} reads. */
    native String metrics() throws SelvedgeException;

    native String prometheus() throws SelvedgeException;
}
