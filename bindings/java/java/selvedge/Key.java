package selvedge;

import java.io.IOException;
import java.nio.channels.CancelledKeyException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.spi.AbstractSelectionKey;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * A channel's place in a {@link ChannelSelector}. Behind it are a key of the JDK's, a number in the
 * library's set, or both.
 */
final class Key extends AbstractSelectionKey implements Waiter.Sink {
    private static final int NO_NUMBER = -1;

    private final ChannelSelector selector;
    private final SelectableChannel channel;
    private final AtomicInteger interest = new AtomicInteger();
    private final AtomicBoolean isStale = new AtomicBoolean();
    /** Guards {@link #plain} against a cancellation. A program may hold the key's own monitor. */
    private final Object lock = new Object();
    private volatile int ready;
    private SelectionKey plain;

    // These are for the thread that selects.
    private int number = NO_NUMBER;
    /** What this selection has found so far. */
    int found;

    Key(ChannelSelector selector, SelectableChannel channel) {
        this.selector = selector;
        this.channel = channel;
    }

    @Override
    public SelectableChannel channel() {
        return channel;
    }

    @Override
    public Selector selector() {
        return selector;
    }

    /** The JDK's key has to go at once too, since the program may now make the channel blocking. */
    void onCancelled() {
        synchronized (lock) {
            if (plain != null) {
                plain.cancel();
            }
        }
        markStale();
    }

    @Override
    public int interestOps() {
        requireValid();
        return interest.get();
    }

    @Override
    public SelectionKey interestOps(int ops) {
        noteChange(interest.getAndSet(checked(ops)), ops);
        return this;
    }

    @Override
    public int interestOpsOr(int ops) {
        int former = interest.getAndAccumulate(checked(ops), (old, more) -> old | more);
        return noteChange(former, former | ops);
    }

    @Override
    public int interestOpsAnd(int ops) {
        requireValid();
        int former = interest.getAndAccumulate(ops, (old, kept) -> old & kept);
        return noteChange(former, former & ops);
    }

    @Override
    public int readyOps() {
        requireValid();
        return ready;
    }

    private void requireValid() {
        if (!isValid()) {
            throw new CancelledKeyException();
        }
    }

    private int checked(int ops) {
        requireValid();
        if ((ops & ~channel.validOps()) != 0) {
            throw new IllegalArgumentException("the channel has no such operations: " + ops);
        }
        return ops;
    }

    private int noteChange(int former, int now) {
        if (former != now) {
            markStale();
        }
        return former;
    }

    private void markStale() {
        if (!isStale.getAndSet(true)) {
            selector.refreshLater(this);
        }
    }

    /** The channel has changed in a way that may make it ready. */
    void touch() {
        markStale();
        selector.lookAgain();
    }

    @Override
    public void ready(int ops) {
        // Closing a stream makes it ready, which is no reason for a selection to return.
        if (channel.isOpen()) {
            selector.found(this, ops);
        }
    }

    /** What has been found, and is still of interest. */
    int wanted() {
        return isValid() ? found & interest.get() : 0;
    }

    /** Sets or adds to the ready operations, and says whether that changed them. */
    boolean publish(int ops, boolean adds) {
        int former = ready;
        ready = adds ? former | ops : ops;
        return ready != former;
    }

    /** Brings what is watched up to date. A cancelled key stays stale for good. */
    boolean refresh(Waiter waiter) throws IOException {
        isStale.set(false);
        if (!isValid()) {
            return false;
        }
        int ops = interest.get();
        Sources sources = channel instanceof Selectable own
                ? own.sources() : new Sources(channel, null, null, 0);
        try {
            watchPlain(waiter, sources.plain(), sources.stream() != null, ops);
            watchOwn(waiter, sources, ops);
        } catch (ClosedChannelException | CancelledKeyException closed) {
            // The channel is being closed, which cancels this key too.
        } catch (SelvedgeException failure) {
            if (failure.kind() != SelvedgeException.Kind.CLOSED) {
                throw failure;
            }
        }
        if ((sources.ready() & ops) != 0) {
            ready(sources.ready() & ops);
            // It stays so until the channel says otherwise.
            markStale();
        }
        return true;
    }

    private void watchPlain(Waiter waiter, SelectableChannel source, boolean isOver, int ops)
            throws IOException {
        synchronized (lock) {
            if (plain != null && isOver) {
                plain.cancel();
                plain = null;
            } else if (plain != null) {
                plain.interestOps(source == null ? 0 : ops);
            }
            if (plain != null || source == null || ops == 0 || !isValid()) {
                return;
            }
        }
        // The channel's locks come before this key's, since closing it cancels its keys.
        SelectionKey made;
        try {
            made = waiter.watch(source, ops, this);
        } catch (java.nio.channels.IllegalBlockingModeException cancelledSince) {
            return;
        }
        synchronized (lock) {
            plain = made;
            if (!isValid()) {
                made.cancel();
            }
        }
    }

    private void watchOwn(Waiter waiter, Sources sources, int ops) throws IOException {
        if (sources.stream() != null) {
            if (number == NO_NUMBER) {
                number = waiter.watch(sources.stream(), this);
            }
            waiter.want(number, ops);
        } else if (sources.acceptor() == null || ops == 0) {
            unwatch(waiter);
        } else if (number == NO_NUMBER) {
            number = waiter.watch(sources.acceptor(), this);
        }
    }

    void unwatch(Waiter waiter) throws IOException {
        if (number != NO_NUMBER) {
            waiter.forget(number);
            number = NO_NUMBER;
        }
    }

    /** Whether the JDK's selector has yet to let go of a channel for it. */
    boolean hasPlain() {
        synchronized (lock) {
            return plain != null;
        }
    }

    @Override
    public String toString() {
        String state = isValid() ? "interestOps=" + interest + ", readyOps=" + ready : "invalid";
        return "channel=" + channel + ", selector=" + selector + ", " + state;
    }
}
