import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Future;

/** Says whether listeners are announced by the time that the kernel first takes a client. */
public final class EarlyBird {
    private EarlyBird() {}

    public static void main(String[] arguments) throws Exception {
        for (int port = 7000; port < 7005; port++) {
            InetSocketAddress address = new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
            Files.readString(Path.of("/proc/net/unix"));
            Future<ServerSocket> listener =
                    Support.meanwhile(() -> new ServerSocket(address.getPort(), 5, address.getAddress()));
            knock(address);
            String sockets = Files.readString(Path.of("/proc/net/unix"));
            System.out.println("announced: " + sockets.contains("selvedge-java/127.0.0.1:" + port));
            listener.get().close();
        }
    }

    /** The agent leaves channels alone. */
    private static void knock(InetSocketAddress address) throws IOException {
        while (true) {
            try {
                SocketChannel.open(address).close();
                return;
            } catch (ConnectException refused) {
                Thread.yield();
            }
        }
    }
}
