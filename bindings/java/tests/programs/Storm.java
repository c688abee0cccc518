import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;

/** Starts that many connects to a port before its listener accepts any: {@code PORT COUNT}. */
public final class Storm {
    private Storm() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[0]));
        int count = Integer.parseInt(arguments[1]);
        ServerSocketChannel listener = ServerSocketChannel.open().bind(address, count);
        List<SocketChannel> clients = new ArrayList<>();
        while (clients.size() < count) {
            SocketChannel client = SocketChannel.open();
            client.configureBlocking(false);
            client.connect(address);
            clients.add(client);
        }
        Thread.sleep(500);
        Support.meanwhile(() -> {
            while (true) {
                listener.accept().close();
            }
        });
        int connected = 0;
        for (SocketChannel client : clients) {
            client.configureBlocking(true);
            connected += client.finishConnect() ? 1 : 0;
        }
        boolean hasFewThreads = ManagementFactory.getThreadMXBean().getPeakThreadCount() < count / 2;
        System.out.println(connected + " connected, few threads: " + hasFewThreads);
    }
}
