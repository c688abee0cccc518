package selvedge;

import java.util.Map;

/** The workers behind sockets and channels. Clients share one, and so do listeners that are not listed. */
final class Workers {
    /**
     * At exit, a reader that has fallen behind gets about as long as the kernel would give it. A
     * JVM's own threads use every core, so a pinned thread would wait behind them.
     */
    private static final Map<String, String> SETTINGS = Map.of("linger", "1min", "pin", "off");
    private static final int LAST_PORT = 65535;

    /** An acceptor, and the worker that it is on. */
    record Place(NativeEndpoint worker, NativeAcceptor acceptor) {}

    private static volatile NativeEndpoint forClients;
    private static NativeEndpoint forListeners;
    private static int lastPort = LAST_PORT;

    private Workers() {}

    static NativeEndpoint forClients() throws SelvedgeException {
        NativeEndpoint worker = forClients;
        return worker == null ? startForClients() : worker;
    }

    private static synchronized NativeEndpoint startForClients() throws SelvedgeException {
        if (forClients == null) {
            forClients = new NativeEndpoint(SETTINGS);
        }
        return forClients;
    }

    /** No stream port is used twice, since clients remember where a listener was. */
    static synchronized Place sharedPlace() throws SelvedgeException {
        if (lastPort == LAST_PORT) {
            forListeners = new NativeEndpoint(SETTINGS);
            lastPort = 0;
        }
        return new Place(forListeners, new NativeAcceptor(forListeners, ++lastPort));
    }

    /** For a listener whose TCP port is to be its worker's. */
    static Place ownPlace() throws SelvedgeException {
        NativeEndpoint worker = new NativeEndpoint(SETTINGS);
        return new Place(worker, new NativeAcceptor(worker, Greeting.PORT));
    }
}
