package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketOption;
import java.nio.channels.IllegalBlockingModeException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Set;

/** A {@link ServerChannel} as a socket. The JDK's channel has one too, which keeps the options. */
final class ServerSocketAdaptor extends ServerSocket {
    private final ServerChannel channel;
    private final ServerSocket plain;

    ServerSocketAdaptor(ServerChannel channel) {
        // The JDK insists on one. It is never used.
        super(new ServerImpl(Listing.EVERYTHING));
        this.channel = channel;
        plain = channel.plain.socket();
    }

    @Override
    public ServerSocketChannel getChannel() {
        return channel;
    }

    @Override
    public void bind(SocketAddress local) throws IOException {
        bind(local, 50);
    }

    @Override
    public void bind(SocketAddress local, int backlog) throws IOException {
        Adaptors.call(() -> channel.bind(local == null ? new InetSocketAddress(0) : local, backlog));
    }

    @Override
    public Socket accept() throws IOException {
        SocketChannel accepted = Adaptors.call(() -> {
            int milliseconds = isClosed() ? 0 : getSoTimeout();
            if (milliseconds > 0 && !channel.isBlocking()) {
                throw new IllegalBlockingModeException();
            }
            return milliseconds == 0
                    ? channel.accept() : channel.accept(Deadline.after(milliseconds, "Accept timed out"));
        });
        if (accepted == null) {
            throw new IllegalBlockingModeException();
        }
        return accepted.socket();
    }

    @Override
    public void close() throws IOException {
        channel.close();
    }

    @Override
    public boolean isClosed() {
        return !channel.isOpen();
    }

    @Override
    public boolean isBound() {
        return channel.listedAt() != null || plain.isBound();
    }

    @Override
    public InetAddress getInetAddress() {
        return channel.listedAt() == null ? plain.getInetAddress() : channel.listedAt().getAddress();
    }

    @Override
    public int getLocalPort() {
        return channel.listedAt() == null ? plain.getLocalPort() : channel.listedAt().getPort();
    }

    @Override
    public <T> ServerSocket setOption(SocketOption<T> option, T value) throws IOException {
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
    public void setSoTimeout(int milliseconds) throws SocketException {
        plain.setSoTimeout(milliseconds);
    }

    @Override
    public int getSoTimeout() throws IOException {
        return plain.getSoTimeout();
    }

    @Override
    public void setReceiveBufferSize(int size) throws SocketException {
        plain.setReceiveBufferSize(size);
    }

    @Override
    public int getReceiveBufferSize() throws SocketException {
        return plain.getReceiveBufferSize();
    }

    @Override
    public void setReuseAddress(boolean isOn) throws SocketException {
        plain.setReuseAddress(isOn);
    }

    @Override
    public boolean getReuseAddress() throws SocketException {
        return plain.getReuseAddress();
    }

    @Override
    public String toString() {
        return isBound()
                ? "ServerSocket[addr=" + getInetAddress() + ",localport=" + getLocalPort() + "]"
                : "ServerSocket[unbound]";
    }
}
