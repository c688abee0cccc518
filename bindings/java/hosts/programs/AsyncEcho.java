import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.channels.AsynchronousServerSocketChannel;
import java.nio.channels.AsynchronousSocketChannel;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

/**
 * Asynchronous channels, with each other and with ordinary ones: {@code [PORT]}. With a port it is
 * the client. The server's ordinary listener is the same port of a second address.
 */
public final class AsyncEcho {
    private static final InetAddress ASYNCHRONOUS = InetAddress.getLoopbackAddress();
    private static final String ORDINARY = "127.0.0.2";
    private static final int LENGTH = 1 << 20;

    private AsyncEcho() {}

    public static void main(String[] arguments) throws Exception {
        if (arguments.length == 0) {
            serve();
            return;
        }
        int port = Integer.parseInt(arguments[0]);
        InetSocketAddress asynchronous = new InetSocketAddress(ASYNCHRONOUS, port);
        Answer answer = new Answer();
        byte[] request = Answer.sample(0, LENGTH);
        answer.add(askAsynchronously(asynchronous, request), request);
        try (SocketChannel channel = SocketChannel.open(asynchronous)) {
            Channels.newOutputStream(channel).write(request);
            answer.add(Channels.newInputStream(channel).readAllBytes(), request);
        }
        answer.add(askAsynchronously(new InetSocketAddress(ORDINARY, port), request), request);
        Meter.report(answer.finish(), 2 * answer.length());
    }

    private static byte[] askAsynchronously(InetSocketAddress server, byte[] request) throws Exception {
        try (AsynchronousSocketChannel channel = AsynchronousSocketChannel.open()) {
            channel.connect(server).get();
            Channels.newOutputStream(channel).write(request);
            return Channels.newInputStream(channel).readAllBytes();
        }
    }

    private static void serve() throws Exception {
        try (var asynchronous = AsynchronousServerSocketChannel.open();
                var ordinary = ServerSocketChannel.open()) {
            asynchronous.bind(new InetSocketAddress(ASYNCHRONOUS, 0));
            int port = ((InetSocketAddress) asynchronous.getLocalAddress()).getPort();
            ordinary.bind(new InetSocketAddress(ORDINARY, port));
            System.out.println("port=" + port);
            for (int turn = 0; turn < 2; turn++) {
                try (AsynchronousSocketChannel channel = asynchronous.accept().get()) {
                    Channels.newOutputStream(channel).write(Channels.newInputStream(channel).readNBytes(LENGTH));
                }
            }
            while (true) {
                echo(ordinary.accept());
            }
        }
    }

    private static void echo(SocketChannel channel) throws IOException {
        try (channel) {
            Channels.newOutputStream(channel).write(Channels.newInputStream(channel).readNBytes(LENGTH));
        }
    }
}
