package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.nio.channels.IllegalBlockingModeException;
import java.nio.channels.SocketChannel;
import java.util.Objects;
import java.util.Set;

/** A {@link ClientChannel} as a socket. The JDK's channel has one too, which keeps the options. */
final class SocketAdaptor extends Socket {
    private final ClientChannel channel;
    private final Socket plain;

    private SocketAdaptor(ClientChannel channel) throws SocketException {
        super((SocketImpl) null);
        this.channel = channel;
        plain = channel.plain.socket();
    }

    static SocketAdaptor of(ClientChannel channel) {
        try {
            return new SocketAdaptor(channel);
        } catch (SocketException impossible) {
            throw new IllegalStateException(impossible);
        }
    }

    @Override
    public SocketChannel getChannel() {
        return channel;
    }

    @Override
    public void connect(SocketAddress remote) throws IOException {
        connect(remote, 0);
    }

    @Override
    public void connect(SocketAddress remote, int milliseconds) throws IOException {
        if (remote == null || milliseconds < 0) {
            throw new IllegalArgumentException("connect: give an address, and a timeout of 0 or more");
        } else if (remote instanceof InetSocketAddress named && named.isUnresolved() && !isClosed()) {
            throw new UnknownHostException(named.getHostString());
        }
        Adaptors.call(() -> {
            requireBlocking();
            return channel.connect(remote, milliseconds);
        });
    }

    @Override
    public void bind(SocketAddress local) throws IOException {
        Adaptors.call(() -> channel.bind(local));
    }

    @Override
    public InputStream getInputStream() throws IOException {
        requireUsable(isInputShutdown(), "input");
        return new InputStream() {
            @Override
            public int read() throws IOException {
                byte[] one = new byte[1];
                return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
            }

            @Override
            public int read(byte[] buffer, int offset, int length) throws IOException {
                Objects.checkFromIndexSize(offset, length, buffer.length);
                if (length == 0) {
                    return 0;
                }
                channel.stream();
                requireBlocking();
                return isInputShutdown() ? -1 : channel.read(buffer, offset, length, getSoTimeout());
            }

            @Override
            public int available() throws IOException {
                Connection connection = channel.stream();
                return connection == null ? plain.getInputStream().available() : connection.available();
            }

            @Override
            public void close() throws IOException {
                channel.close();
            }
        };
    }

    @Override
    public OutputStream getOutputStream() throws IOException {
        requireUsable(isOutputShutdown(), "output");
        return new OutputStream() {
            @Override
            public void write(int value) throws IOException {
                write(new byte[] {(byte) value}, 0, 1);
            }

            @Override
            public void write(byte[] bytes, int offset, int length) throws IOException {
                for (ByteBuffer left = ByteBuffer.wrap(bytes, offset, length); left.hasRemaining(); ) {
                    channel.stream();
                    requireBlocking();
                    channel.write(left);
                }
            }

            @Override
            public void close() throws IOException {
                channel.close();
            }
        };
    }

    private void requireBlocking() {
        if (channel.isOpen() && !channel.isBlocking()) {
            throw new IllegalBlockingModeException();
        }
    }

    private void requireUsable(boolean isShut, String direction) throws SocketException {
        if (isClosed()) {
            throw new SocketException("Socket is closed");
        } else if (!isConnected()) {
            throw new SocketException("Socket is not connected");
        } else if (isShut) {
            throw new SocketException("Socket " + direction + " is shutdown");
        }
    }

    @Override
    public void sendUrgentData(int data) throws IOException {
        channel.sendUrgentData(data);
    }

    @Override
    public void shutdownInput() throws IOException {
        Adaptors.call(channel::shutdownInput);
    }

    @Override
    public void shutdownOutput() throws IOException {
        Adaptors.call(channel::shutdownOutput);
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
    public boolean isConnected() {
        return channel.isConnected();
    }

    @Override
    public boolean isBound() {
        return channel.isByStream() || plain.isBound();
    }

    @Override
    public boolean isInputShutdown() {
        return channel.connection() == null ? plain.isInputShutdown() : channel.connection().isInputShut();
    }

    @Override
    public boolean isOutputShutdown() {
        return channel.connection() == null ? plain.isOutputShutdown() : channel.connection().isOutputShut();
    }

    @Override
    public InetAddress getInetAddress() {
        return channel.isByStream() ? channel.remote().getAddress() : plain.getInetAddress();
    }

    @Override
    public int getPort() {
        return channel.isByStream() ? channel.remote().getPort() : plain.getPort();
    }

    @Override
    public SocketAddress getRemoteSocketAddress() {
        return channel.isByStream() ? channel.remote() : plain.getRemoteSocketAddress();
    }

    @Override
    public InetAddress getLocalAddress() {
        return channel.isByStream() && !isClosed() ? channel.local().getAddress() : plain.getLocalAddress();
    }

    @Override
    public int getLocalPort() {
        return channel.isByStream() ? channel.local().getPort() : plain.getLocalPort();
    }

    @Override
    public SocketAddress getLocalSocketAddress() {
        return channel.isByStream() ? channel.local() : plain.getLocalSocketAddress();
    }

    @Override
    public <T> Socket setOption(SocketOption<T> option, T value) throws IOException {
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
    public void setSoLinger(boolean isOn, int seconds) throws SocketException {
        plain.setSoLinger(isOn, seconds);
    }

    @Override
    public int getSoLinger() throws SocketException {
        return plain.getSoLinger();
    }

    @Override
    public void setSoTimeout(int milliseconds) throws SocketException {
        plain.setSoTimeout(milliseconds);
    }

    @Override
    public int getSoTimeout() throws SocketException {
        return plain.getSoTimeout();
    }

    @Override
    public void setTcpNoDelay(boolean isOn) throws SocketException {
        plain.setTcpNoDelay(isOn);
    }

    @Override
    public boolean getTcpNoDelay() throws SocketException {
        return plain.getTcpNoDelay();
    }

    @Override
    public void setOOBInline(boolean isOn) throws SocketException {
        plain.setOOBInline(isOn);
    }

    @Override
    public boolean getOOBInline() throws SocketException {
        return plain.getOOBInline();
    }

    @Override
    public void setSendBufferSize(int size) throws SocketException {
        plain.setSendBufferSize(size);
    }

    @Override
    public int getSendBufferSize() throws SocketException {
        return plain.getSendBufferSize();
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
    public void setKeepAlive(boolean isOn) throws SocketException {
        plain.setKeepAlive(isOn);
    }

    @Override
    public boolean getKeepAlive() throws SocketException {
        return plain.getKeepAlive();
    }

    @Override
    public void setTrafficClass(int value) throws SocketException {
        plain.setTrafficClass(value);
    }

    @Override
    public int getTrafficClass() throws SocketException {
        return plain.getTrafficClass();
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
        return isConnected()
                ? "Socket[addr=" + getInetAddress() + ",port=" + getPort() + ",localport=" + getLocalPort() + "]"
                : "Socket[unconnected]";
    }
}
