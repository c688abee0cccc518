import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A connect, a byte each way and a close, over and over: {@code socket|channel [PORT SERVER_PID]}.
 * With a port it is the client.
 */
public final class ShortConnections {
    private static final InetAddress HOST = InetAddress.getLoopbackAddress();
    private static final ByteBuffer BYTE = ByteBuffer.allocateDirect(1);

    private ShortConnections() {}

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> Window.fail(failure));
        boolean isChannel = arguments[0].equals("channel");
        if (arguments.length > 1) {
            InetSocketAddress server = new InetSocketAddress(HOST, Integer.parseInt(arguments[1]));
            AtomicLong checked = new AtomicLong();
            new Thread(() -> keepAsking(server, isChannel, checked)).start();
            Thread.sleep(Window.WARM_UP_MILLISECONDS);
            Window.report(checked::get, new ProcessorTime(arguments[2], ProcessorTime.COMPILERS));
            Runtime.getRuntime().halt(0);
        } else if (isChannel) {
            serveChannels();
        } else {
            serveSockets();
        }
    }

    private static void keepAsking(InetSocketAddress server, boolean isChannel, AtomicLong checked) {
        try {
            for (byte sent = 0; ; sent++, checked.incrementAndGet()) {
                int echo = isChannel ? askByChannel(server, sent) : askBySocket(server, sent);
                if (echo != Byte.toUnsignedInt(sent)) {
                    throw new IOException("sent " + sent + ", and got " + echo);
                }
            }
        } catch (IOException failure) {
            Window.fail(failure);
        }
    }

    private static int askBySocket(InetSocketAddress server, byte sent) throws IOException {
        try (Socket socket = new Socket(server.getAddress(), server.getPort())) {
            socket.getOutputStream().write(sent);
            return socket.getInputStream().read();
        }
    }

    private static int askByChannel(InetSocketAddress server, byte sent) throws IOException {
        try (SocketChannel channel = SocketChannel.open(server)) {
            channel.write(BYTE.clear().put(0, sent));
            BYTE.clear().put(0, (byte) ~sent);
            return channel.read(BYTE) == 1 ? Byte.toUnsignedInt(BYTE.get(0)) : -1;
        }
    }

    private static void serveSockets() throws IOException {
        try (ServerSocket listener = new ServerSocket(0, 0, HOST)) {
            System.out.println("port=" + listener.getLocalPort());
            while (true) {
                try (Socket socket = listener.accept()) {
                    socket.getOutputStream().write(socket.getInputStream().read());
                }
            }
        }
    }

    private static void serveChannels() throws IOException {
        try (ServerSocketChannel listener = ServerSocketChannel.open()) {
            listener.bind(new InetSocketAddress(HOST, 0));
            System.out.println("port=" + listener.socket().getLocalPort());
            while (true) {
                try (SocketChannel channel = listener.accept()) {
                    channel.read(BYTE.clear());
                    channel.write(BYTE.flip());
                }
            }
        }
    }
}
