package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import javax.net.SocketFactory;

/** Makes {@link SelvedgeSocket}s. */
public final class SelvedgeSocketFactory extends SocketFactory {
    /** It has no state. */
    public SelvedgeSocketFactory() {}

    @Override
    public Socket createSocket() throws IOException {
        return new SelvedgeSocket();
    }

    @Override
    public Socket createSocket(String host, int port) throws IOException {
        return new SelvedgeSocket(host, port);
    }

    @Override
    public Socket createSocket(InetAddress host, int port) throws IOException {
        return new SelvedgeSocket(host, port);
    }

    @Override
    public Socket createSocket(String host, int port, InetAddress localHost, int localPort)
            throws IOException {
        return createSocket(InetAddress.getByName(host), port, localHost, localPort);
    }

    @Override
    public Socket createSocket(InetAddress host, int port, InetAddress localHost, int localPort)
            throws IOException {
        Socket socket = new SelvedgeSocket();
        try {
            socket.bind(new InetSocketAddress(localHost, localPort));
            socket.connect(new InetSocketAddress(host, port));
            return socket;
        } catch (IOException | RuntimeException failure) {
            socket.close();
            throw failure;
        }
    }
}
