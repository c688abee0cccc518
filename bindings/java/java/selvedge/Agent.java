package selvedge;

import java.io.IOException;
import java.lang.instrument.Instrumentation;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.util.Map;
import java.util.Set;

/** {@code -javaagent:selvedge.jar}: gives every socket the chance of a stream. */
final class Agent {
    private Agent() {}

    // The JDK has no other hook for sockets that a program makes itself.
    @SuppressWarnings("deprecation")
    public static void premain(String options, Instrumentation instrumentation) {
        try {
            if (options != null && !options.isBlank()) {
                throw new IllegalArgumentException("the agent takes no options; list endpoints"
                        + " with -D" + Listing.PROPERTY + "=HOST:PORT,...");
            }
            Listing listing = Listing.parse(System.getProperty(Listing.PROPERTY, ""));
            NativeEndpoint.checkEnvironment();
            Map<String, Set<Module>> opens = Map.of("java.net", Set.of(Agent.class.getModule()));
            instrumentation.redefineModule(
                    Socket.class.getModule(), Set.of(), Map.of(), opens, Set.of(), Map.of());
            PlainSockets.bypassFactories();
            Socket.setSocketImplFactory(() -> new ClientImpl(listing));
            ServerSocket.setSocketFactory(() -> new ServerImpl(listing));
        } catch (ReflectiveOperationException missing) {
            refuse("this JDK's sockets cannot be taken over (" + missing + "); leave out -javaagent");
        } catch (IOException | IllegalArgumentException | UnsatisfiedLinkError failure) {
            refuse(failure.getMessage());
        }
    }

    /** An exception from an agent would abort the JVM with a crash report. */
    private static void refuse(String text) {
        System.err.println("selvedge: " + text);
        System.exit(1);
    }

    static void explainPlain(SocketAddress address, IOException cause) {
        System.getLogger("selvedge").log(
                System.Logger.Level.WARNING, address + " stays on plain TCP: " + cause.getMessage());
    }
}
