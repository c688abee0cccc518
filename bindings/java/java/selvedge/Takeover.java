package selvedge;

import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Objects;

/** The agent's work. Initializing this class takes over the JDK's sockets and channels. */
final class Takeover {
    static {
        try {
            Privilege.run(Takeover::install);
        } catch (SecurityException denied) {
            Agent.refuse(denied.getMessage() + "; give -javaagent the jar as it was built");
        } catch (IOException | IllegalArgumentException | UnsatisfiedLinkError failure) {
            Agent.refuse(failure.getMessage());
        }
    }

    private Takeover() {}

    // The JDK has no other hook for sockets that a program makes itself.
    @SuppressWarnings("deprecation")
    private static void install() throws IOException {
        Listing listing = Listing.parse(System.getProperty(Listing.PROPERTY, ""));
        NativeEndpoint.checkEnvironment();
        try {
            Privilege.trustOwnJar();
            PlainSockets.bypassFactories();
            Objects.requireNonNull(PlainChannels.JDK);
        } catch (ReflectiveOperationException | ExceptionInInitializerError missing) {
            throw new IOException(
                    "this JDK's sockets cannot be taken over (" + missing + "); leave out -javaagent");
        }
        Socket.setSocketImplFactory(() -> new ClientImpl(listing));
        ServerSocket.setSocketFactory(() -> new ServerImpl(listing));
        if (!ChannelProvider.install(listing)) {
            System.err.println("selvedge: NIO's channels stay on plain TCP, since another SelectorProvider"
                    + " was chosen or used first; put this -javaagent before any other");
        }
    }
}
