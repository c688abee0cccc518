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

    /** An acceptor, and the worker that it is on. A listed port's worker has no urgent data. */
    record Place(NativeEndpoint worker, NativeAcceptor acceptor, UrgentData urgent) {}

    private static volatile NativeEndpoint forClients;
    private static volatile UrgentData clientsUrgent;
    private static NativeEndpoint forListeners;
    private static UrgentData listenersUrgent;
    private static int lastPort = LAST_PORT;

    private Workers() {}

    static NativeEndpoint forClients() throws SelvedgeException {
        NativeEndpoint worker = forClients;
        return worker == null ? startForClients() : worker;
    }

    private static synchronized NativeEndpoint startForClients() throws SelvedgeException {
        if (forClients == null) {
            NativeEndpoint worker = new NativeEndpoint(SETTINGS);
            clientsUrgent = new UrgentData(worker);
            forClients = worker;
        }
        return forClients;
    }

    /** Null before {@link #forClients}. */
    static UrgentData clientsUrgent() {
        return clientsUrgent;
    }

    /** Starts their worker, if it can. */
    static void prepareForListeners() {
        try {
            startForListeners();
        } catch (SelvedgeException failure) {
            // The listener's announcement meets it again, and explains it.
        }
    }

    private static synchronized void startForListeners() throws SelvedgeException {
        if (lastPort == LAST_PORT) {
            forListeners = new NativeEndpoint(SETTINGS);
            listenersUrgent = new UrgentData(forListeners);
            // That one tells a client that the listener is listed.
            lastPort = Greeting.PORT;
        }
    }

    /** No stream port is used twice, since clients remember where a listener was. */
    static synchronized Place sharedPlace() throws SelvedgeException {
        startForListeners();
        return new Place(forListeners, new NativeAcceptor(forListeners, ++lastPort), listenersUrgent);
    }

    /** For a listener whose TCP port is to be its worker's. */
    static Place ownPlace() throws SelvedgeException {
        NativeEndpoint worker = new NativeEndpoint(SETTINGS);
        return new Place(worker, new NativeAcceptor(worker, Greeting.PORT), null);
    }
}
