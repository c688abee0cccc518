package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.SocketException;

/**
 * Accepts {@link SelvedgeSocket}s. Those from other hosts need the same {@code SELVEDGE_KEY}.
 *
 * <p>Up to 1,024 may wait to be accepted, whatever backlog is asked for.
 */
public final class SelvedgeServerSocket extends ServerSocket {
    /** Makes one that is not bound. */
    public SelvedgeServerSocket() {
        super(new ServerImpl(Listing.EVERYTHING));
    }

    /**
     * Listens on every address.
     *
     * @param port a TCP port, or 0 for a free one
     * @throws IOException if it is taken
     */
    public SelvedgeServerSocket(int port) throws IOException {
        this(port, 0, null);
    }

    /**
     * Listens on one address.
     *
     * @param port a TCP port, or 0 for a free one
     * @param backlog unused
     * @param host one of this host's addresses, or null for all
     * @throws IOException if the port is taken
     */
    public SelvedgeServerSocket(int port, int backlog, InetAddress host) throws IOException {
        this();
        try {
            bind(new InetSocketAddress(host, port), backlog);
        } catch (IOException failure) {
            close();
            throw failure;
        }
    }

    @Override
    public SelvedgeSocket accept() throws IOException {
        if (isClosed() || !isBound()) {
            throw new SocketException(isClosed() ? "Socket is closed" : "Socket is not bound yet");
        }
        SelvedgeSocket accepted = new SelvedgeSocket();
        implAccept(accepted);
        return accepted;
    }
}
