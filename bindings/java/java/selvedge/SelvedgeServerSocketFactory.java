package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import javax.net.ServerSocketFactory;

/** Makes {@link SelvedgeServerSocket}s. */
public final class SelvedgeServerSocketFactory extends ServerSocketFactory {
    /** It has no state. */
    public SelvedgeServerSocketFactory() {}

    @Override
    public ServerSocket createServerSocket() {
        return new SelvedgeServerSocket();
    }

    @Override
    public ServerSocket createServerSocket(int port) throws IOException {
        return new SelvedgeServerSocket(port);
    }

    @Override
    public ServerSocket createServerSocket(int port, int backlog) throws IOException {
        return new SelvedgeServerSocket(port, backlog, null);
    }

    @Override
    public ServerSocket createServerSocket(int port, int backlog, InetAddress host)
            throws IOException {
        return new SelvedgeServerSocket(port, backlog, host);
    }
}
