package selvedge;

import java.io.IOException;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ProtocolFamily;
import java.net.SocketAddress;
import java.net.StandardProtocolFamily;
import java.nio.channels.AlreadyConnectedException;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.ConnectionPendingException;
import java.nio.channels.NotYetConnectedException;
import java.nio.channels.SelectionKey;
import java.nio.channels.SocketChannel;
import java.util.concurrent.locks.ReentrantLock;

/** How a {@link ClientChannel} connects: by a stream if it can, and otherwise by the JDK's channel. */
final class ChannelConnect {
    private static final int EVERY_OP =
            SelectionKey.OP_CONNECT | SelectionKey.OP_READ | SelectionKey.OP_WRITE;

    private final ClientChannel channel;
    private final SocketChannel plain;
    private final Listing listing;
    /** Null if the program has named none. */
    private final ProtocolFamily family;
    private final ReentrantLock lock = new ReentrantLock();
    /** Null except from a connect until it has been finished, or has gone over to TCP. */
    private volatile Dial dial;
    /** Why going over to TCP failed at once, for {@link #finish} to throw. */
    private volatile IOException refusal;

    ChannelConnect(ClientChannel channel, Listing listing, ProtocolFamily family) {
        this.channel = channel;
        plain = channel.plain;
        this.listing = listing;
        this.family = family;
    }

    boolean isDialling() {
        return dial != null;
    }

    /** What a selector has to watch, or null if no dial is under way. */
    Sources sources() {
        if (dial != null && lock.tryLock()) {
            try {
                fallBackIfDue();
            } finally {
                lock.unlock();
            }
        }
        Dial pending = dial;
        if (pending == null) {
            return null;
        } else if (refusal != null || pending.result.isCompletedExceptionally()) {
            return new Sources(null, null, null, EVERY_OP);
        }
        return new Sources(null, null, null, pending.result.isDone() ? SelectionKey.OP_CONNECT : 0);
    }

    /** A timeout of 0 is none. Any other is for a channel that blocks. */
    boolean start(SocketAddress address, int milliseconds) throws IOException {
        lock.lock();
        try {
            channel.requireOpen();
            if (channel.connection() != null) {
                throw new AlreadyConnectedException();
            } else if (dial != null) {
                throw new ConnectionPendingException();
            }
            Deadline deadline = Deadline.after(milliseconds, "Connect timed out");
            // The JDK's channel fails at a pending interrupt before the listener hears of it.
            boolean isDoomed = channel.isBlocking() && Thread.currentThread().isInterrupted();
            if (isDoomed || !startDial(address, milliseconds)) {
                return connectPlain(address, deadline);
            }
            channel.touch();
            dial.result.whenComplete((made, failure) -> channel.touch());
            // Like the JDK's, it leaves even an immediate success for finishConnect.
            return channel.isBlocking() && finish(deadline);
        } finally {
            lock.unlock();
        }
    }

    /** Whatever is wrong with an address is left for the JDK's channel to say. */
    private boolean startDial(SocketAddress address, int milliseconds) throws IOException {
        if (!(address instanceof InetSocketAddress given) || given.isUnresolved()
                || family == StandardProtocolFamily.INET && !(given.getAddress() instanceof Inet4Address)
                || plain.isConnected() || plain.isConnectionPending()) {
            return false;
        }
        Privilege.checkConnect(given);
        try {
            Privilege.run(() -> {
                InetSocketAddress target = Ports.withoutWildcardForChannel(given);
                Dial started = Dial.start(listing, target, this::reservePort, milliseconds);
                if (started != null) {
                    channel.noteEnds(started.local, target);
                    dial = started;
                }
            });
        } catch (IOException failure) {
            channel.close();
            throw failure;
        }
        if (dial != null && !channel.isOpen()) {
            dial.abandon();
            throw new AsynchronousCloseException();
        }
        return dial != null;
    }

    private InetSocketAddress reservePort(InetAddress source) throws IOException {
        if (plain.getLocalAddress() == null) {
            plain.bind(new InetSocketAddress(source, 0));
        }
        return (InetSocketAddress) plain.getLocalAddress();
    }

    private boolean connectPlain(SocketAddress address, Deadline deadline) throws IOException {
        channel.onPlain(() -> {
            int milliseconds = deadline.millisecondsLeft();
            if (milliseconds == 0) {
                plain.connect(address);
            } else {
                plain.socket().connect(address, milliseconds);
            }
            return 0;
        });
        return plain.isConnected();
    }

    private boolean isBoundForTcp() {
        return dial != null && refusal == null && dial.result.isDone()
                && !dial.result.isCompletedExceptionally() && dial.result.join() == null;
    }

    /** For a channel that does not block. Its program still has to finish the connect. */
    private void fallBackIfDue() {
        if (isBoundForTcp() && !plain.isBlocking()) {
            try {
                if (!plain.isConnected() && !plain.connect(channel.remote())) {
                    dial = null;
                }
            } catch (IOException failure) {
                refusal = failure;
            }
        }
    }

    boolean finish() throws IOException {
        lock.lock();
        try {
            channel.requireOpen();
            fallBackIfDue();
            if (channel.connection() != null) {
                return true;
            } else if (dial == null) {
                return channel.onPlain(() -> plain.finishConnect() ? 1 : 0) == 1;
            }
            return (channel.isBlocking() || dial.result.isDone()) && finish(Deadline.NONE);
        } finally {
            lock.unlock();
            channel.touch();
        }
    }

    private boolean finish(Deadline deadline) throws IOException {
        try {
            if (refusal != null) {
                throw refusal;
            }
            channel.onStream(channel.isBlocking(), () -> {
                channel.attach(deadline.await(dial.result));
                return 0;
            });
            // A close in between has seen either the dial or the connection.
            dial = null;
            return channel.connection() != null || plain.isConnected()
                    || connectPlain(channel.remote(), deadline);
        } catch (IOException failure) {
            channel.close();
            throw failure;
        }
    }

    /** Waits for a connect that another thread is in, and throws if that leaves a dial unfinished. */
    void requireFinished() throws IOException {
        if (dial != null) {
            lock.lock();
            lock.unlock();
            channel.requireOpen();
            if (dial != null && channel.connection() == null) {
                throw new NotYetConnectedException();
            }
        }
    }

    /** For a channel that is being closed. It gives the connection, if there is one to close instead. */
    Connection abandon() {
        Dial pending = dial;
        Connection made = channel.connection();
        if (made == null && pending != null) {
            pending.abandon();
        }
        return made;
    }
}
