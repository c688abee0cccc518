package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketException;
import java.util.Objects;

/**
 * A socket to a {@link SelvedgeServerSocket}, over shared memory, RDMA or TCP.
 *
 * <p>A write returns once its bytes are queued, and they travel while the program computes. Closing
 * the socket, or leaving the JVM, still delivers them.
 */
public final class SelvedgeSocket extends Socket {
    private final ClientImpl impl;

    /**
     * Makes one that is not connected.
     *
     * @throws SocketException never, but the JDK's constructor declares it
     */
    public SelvedgeSocket() throws SocketException {
        this(new ClientImpl(Listing.EVERYTHING));
    }

    /**
     * Connects.
     *
     * @param host the server's name or address, or null for loopback
     * @param port its TCP port
     * @throws IOException if it cannot be reached
     */
    public SelvedgeSocket(String host, int port) throws IOException {
        this(InetAddress.getByName(host), port);
    }

    /**
     * Connects.
     *
     * @param host the server's address
     * @param port its TCP port
     * @throws IOException if it cannot be reached
     */
    public SelvedgeSocket(InetAddress host, int port) throws IOException {
        this();
        connect(new InetSocketAddress(Objects.requireNonNull(host), port));
    }

    private SelvedgeSocket(ClientImpl impl) throws SocketException {
        super(impl);
        this.impl = impl;
    }

    /**
     * {@return how the other end is reached, and why}
     *
     * @throws IOException if the socket is closed, or not connected
     */
    public Path path() throws IOException {
        return impl.path();
    }
}
