package selvedge;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolFamily;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketOption;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ConnectionPendingException;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * A socket channel under the agent: a stream, or plain TCP.
 *
 * <p>There is always one of the JDK's channels too. Beside a stream it is never connected, and only
 * keeps the local port and the options.
 */
final class ClientChannel extends SocketChannel implements Selectable {
    /** The collector would close a stream, and it closes none of the JDK's channels. */
    private static final Set<Connection> UNCLOSED = ConcurrentHashMap.newKeySet();

    /** Something to do on the JDK's channel, or on the stream. */
    interface Call {
        long make() throws IOException;
    }

    final SocketChannel plain;
    private final ChannelConnect connect;
    private final List<Key> keys = new CopyOnWriteArrayList<>();
    private volatile Connection connection;
    private volatile InetSocketAddress local;
    private volatile InetSocketAddress remote;
    private SocketAdaptor adaptor;

    ClientChannel(SelectorProvider provider, Listing listing, SocketChannel plain, ProtocolFamily family) {
        super(provider);
        this.plain = plain;
        connect = new ChannelConnect(this, listing, family);
    }

    /** One that a listener has accepted. */
    ClientChannel(SelectorProvider provider, StreamAcceptor.Incoming incoming, int port) throws IOException {
        this(provider, null, PlainChannels.JDK.openSocketChannel(), null);
        attach(incoming.connection());
        noteEnds(new InetSocketAddress(incoming.greeting().server(), port), incoming.greeting().client());
    }

    void noteEnds(InetSocketAddress here, InetSocketAddress there) {
        local = here;
        remote = there;
    }

    void attach(Connection made) {
        if (made != null) {
            made.follow(() -> plain.socket().getOOBInline());
            UNCLOSED.add(made);
            connection = made;
            if (!isOpen()) {
                UNCLOSED.remove(made);
            }
        }
    }

    @Override
    public List<Key> keys() {
        return keys;
    }

    @Override
    public Sources sources() {
        Sources dialling = connect.sources();
        Connection made = connection;
        if (made != null) {
            return new Sources(null, made.stream, null, 0);
        }
        return dialling == null ? new Sources(plain, null, null, 0) : dialling;
    }

    void touch() {
        keys.forEach(Key::touch);
    }

    /** The JDK's channel closes itself when it is interrupted, or fails to connect. */
    long onPlain(Call call) throws IOException {
        try {
            return call.make();
        } catch (IOException failure) {
            if (!plain.isOpen()) {
                close();
            }
            throw failure;
        }
    }

    long onStream(boolean blocks, Call call) throws IOException {
        boolean isComplete = false;
        try {
            if (blocks) {
                begin();
            }
            long count = call.make();
            isComplete = true;
            return count;
        } finally {
            if (blocks) {
                end(isComplete);
            } else if (!isComplete && !isOpen()) {
                throw new AsynchronousCloseException();
            }
        }
    }

    @Override
    public boolean connect(SocketAddress address) throws IOException {
        return connect(address, 0);
    }

    /** A timeout of 0 is none. Any other is for a channel that blocks. */
    boolean connect(SocketAddress address, int milliseconds) throws IOException {
        return connect.start(Objects.requireNonNull(address), milliseconds);
    }

    @Override
    public boolean finishConnect() throws IOException {
        return connect.finish();
    }

    @Override
    public boolean isConnected() {
        return isOpen() && (connection != null || !connect.isDialling() && plain.isConnected());
    }

    @Override
    public boolean isConnectionPending() {
        return isOpen() && connection == null && (connect.isDialling() || plain.isConnectionPending());
    }

    /** Null if the call is the JDK's channel's to make. */
    Connection stream() throws IOException {
        requireOpen();
        if (connection == null) {
            connect.requireFinished();
        }
        return connection;
    }

    @Override
    public int read(ByteBuffer buffer) throws IOException {
        Objects.requireNonNull(buffer);
        if (Unlocked.isDue(this) && !hasBytes()) {
            return (int) Unlocked.make(this, () -> read(buffer));
        }
        return (int) (stream() == null
                ? onPlain(() -> plain.read(buffer)) : read(new ByteBuffer[] {buffer}, 0, 1));
    }

    @Override
    public long read(ByteBuffer[] buffers, int offset, int length) throws IOException {
        Objects.checkFromIndexSize(offset, length, buffers.length);
        Connection made = stream();
        if (made == null) {
            return onPlain(() -> plain.read(buffers, offset, length));
        }
        for (int at = offset; at < offset + length; at++) {
            if (buffers[at].isReadOnly()) {
                throw new IllegalArgumentException("Read-only buffer");
            }
        }
        boolean blocks = isBlocking();
        return onStream(blocks,
                () -> made.read(buffers, offset, offset + length, blocks ? 0 : Connection.NO_WAIT));
    }

    private boolean hasBytes() throws IOException {
        Connection made = stream();
        return made != null && made.available() > 0;
    }

    /** A read of the adaptor's, which has a timeout. */
    int read(byte[] array, int offset, int length, int milliseconds) throws IOException {
        Connection made = stream();
        ByteBuffer[] room = {ByteBuffer.wrap(array, offset, length)};
        return (int) (made == null
                ? onPlain(() -> plain.socket().getInputStream().read(array, offset, length))
                : onStream(true, () -> made.read(room, 0, 1, milliseconds)));
    }

    @Override
    public int write(ByteBuffer buffer) throws IOException {
        Objects.requireNonNull(buffer);
        if (Unlocked.isDue(this)) {
            Connection made = stream();
            boolean goesFirst = made != null && !made.isOutputShut();
            long count = goesFirst ? onStream(true, () -> made.write(new ByteBuffer[] {buffer}, 0, 1, false)) : 0;
            return (int) (count + (buffer.hasRemaining() ? Unlocked.make(this, () -> write(buffer)) : 0));
        }
        return (int) (stream() == null
                ? onPlain(() -> plain.write(buffer)) : write(new ByteBuffer[] {buffer}, 0, 1));
    }

    @Override
    public long write(ByteBuffer[] buffers, int offset, int length) throws IOException {
        Objects.checkFromIndexSize(offset, length, buffers.length);
        Connection made = stream();
        if (made == null) {
            return onPlain(() -> plain.write(buffers, offset, length));
        } else if (made.isOutputShut()) {
            throw new ClosedChannelException();
        }
        boolean blocks = isBlocking();
        try {
            return onStream(blocks, () -> made.write(buffers, offset, offset + length, blocks));
        } catch (java.net.SocketException failure) {
            throw made.isOutputShut() ? new AsynchronousCloseException() : failure;
        }
    }

    void sendUrgentData(int value) throws IOException {
        Connection made = stream();
        if (made == null) {
            onPlain(() -> {
                plain.socket().sendUrgentData(value);
                return 1;
            });
        } else if (made.isOutputShut()) {
            throw new ClosedChannelException();
        } else {
            boolean blocks = isBlocking();
            onStream(blocks, () -> {
                made.writeUrgent(value, blocks);
                return 1;
            });
        }
    }

    @Override
    public SocketChannel shutdownInput() throws IOException {
        Connection made = stream();
        if (made == null) {
            plain.shutdownInput();
        } else {
            made.shutdownInput();
        }
        return this;
    }

    @Override
    public SocketChannel shutdownOutput() throws IOException {
        Connection made = stream();
        if (made == null) {
            plain.shutdownOutput();
        } else {
            made.shutdownOutput();
        }
        return this;
    }

    @Override
    public SocketChannel bind(SocketAddress address) throws IOException {
        requireOpen();
        if (isConnectionPending()) {
            throw new ConnectionPendingException();
        } else if (connection != null) {
            throw new java.nio.channels.AlreadyBoundException();
        }
        plain.bind(address);
        return this;
    }

    @Override
    public SocketAddress getLocalAddress() throws IOException {
        requireOpen();
        return isByStream() ? local : plain.getLocalAddress();
    }

    @Override
    public SocketAddress getRemoteAddress() throws IOException {
        requireOpen();
        return isByStream() ? remote : plain.getRemoteAddress();
    }

    /** Whether it is a stream, or may become one. It stays so once the channel is closed. */
    boolean isByStream() {
        return connect.isDialling() || connection != null;
    }

    /** Null unless it has been connected by a stream. These three outlast a close. */
    Connection connection() {
        return connection;
    }

    InetSocketAddress local() {
        return local;
    }

    InetSocketAddress remote() {
        return remote;
    }

    @Override
    public <T> SocketChannel setOption(SocketOption<T> option, T value) throws IOException {
        plain.setOption(option, value);
        return this;
    }

    @Override
    public <T> T getOption(SocketOption<T> option) throws IOException {
        return plain.getOption(option);
    }

    @Override
    public Set<SocketOption<?>> supportedOptions() {
        return plain.supportedOptions();
    }

    @Override
    public Socket socket() {
        synchronized (keys) {
            if (adaptor == null) {
                adaptor = SocketAdaptor.of(this);
            }
            return adaptor;
        }
    }

    @Override
    protected void implConfigureBlocking(boolean blocks) throws IOException {
        // Beside a stream the JDK's channel is not used, and its mode does not matter.
        if (connection == null) {
            plain.configureBlocking(blocks);
        }
    }

    @Override
    protected void implCloseSelectableChannel() throws IOException {
        try (plain) {
            Connection made = connect.abandon();
            if (made != null) {
                UNCLOSED.remove(made);
                int linger = plain.getOption(StandardSocketOptions.SO_LINGER);
                // The JDK shuts a registered channel's output first, as it does a socket's.
                made.close(linger > 0 && !isBlocking() ? -1 : linger, !isRegistered());
            }
        }
    }

    void requireOpen() throws ClosedChannelException {
        if (!isOpen()) {
            throw new ClosedChannelException();
        }
    }

    @Override
    public String toString() {
        if (!isByStream()) {
            return plain.toString();
        }
        String state = connection == null ? "connection-pending" : "connected";
        return SocketChannel.class.getName()
                + (isOpen() ? "[" + state + " local=" + local + " remote=" + remote + "]" : "[closed]");
    }
}
