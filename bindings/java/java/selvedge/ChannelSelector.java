package selvedge;

import java.io.IOException;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.IllegalSelectorException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.spi.AbstractSelectableChannel;
import java.nio.channels.spi.AbstractSelector;
import java.nio.channels.spi.SelectorProvider;
import java.util.AbstractSet;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** A selector for the agent's channels and the JDK's alike. */
final class ChannelSelector extends AbstractSelector {
    private final Waiter waiter = new Waiter();
    private final Set<SelectionKey> keys = ConcurrentHashMap.newKeySet();
    private final Set<SelectionKey> publicKeys = Collections.unmodifiableSet(keys);
    private final Set<SelectionKey> selected = new HashSet<>();
    private final Set<SelectionKey> publicSelected = new Ungrowable(selected);
    /** Keys that are new, changed or cancelled. */
    private final Queue<Key> stale = new ConcurrentLinkedQueue<>();
    private volatile boolean isWoken;

    // These are for the thread that selects.
    private final List<Key> refreshing = new ArrayList<>();
    private final List<Key> found = new ArrayList<>();
    private boolean isSelecting;

    /** A program may remove selected keys, and not add any. */
    private static final class Ungrowable extends AbstractSet<SelectionKey> {
        private final Set<SelectionKey> keys;

        Ungrowable(Set<SelectionKey> keys) {
            this.keys = keys;
        }

        @Override
        public Iterator<SelectionKey> iterator() {
            return keys.iterator();
        }

        @Override
        public int size() {
            return keys.size();
        }

        @Override
        public boolean contains(Object key) {
            return keys.contains(key);
        }

        @Override
        public boolean remove(Object key) {
            return keys.remove(key);
        }

        @Override
        public void clear() {
            keys.clear();
        }

        @Override
        public boolean addAll(java.util.Collection<? extends SelectionKey> more) {
            throw new UnsupportedOperationException();
        }
    }

    ChannelSelector(SelectorProvider provider) throws IOException {
        super(provider);
        PlainChannels.hookCancellations(this, key -> ((Key) key).onCancelled());
    }

    @Override
    public Set<SelectionKey> keys() {
        requireOpen();
        return publicKeys;
    }

    @Override
    public Set<SelectionKey> selectedKeys() {
        requireOpen();
        return publicSelected;
    }

    @Override
    protected SelectionKey register(AbstractSelectableChannel channel, int ops, Object attachment) {
        if (!(channel instanceof Selectable) && !PlainChannels.isPlain(channel)) {
            throw new IllegalSelectorException();
        }
        requireOpen();
        Key key = new Key(this, channel);
        key.attach(attachment);
        if (channel instanceof Selectable own) {
            own.keys().add(key);
        }
        keys.add(key);
        if (!isOpen()) {
            key.cancel();
            keys.remove(key);
            throw new ClosedSelectorException();
        }
        try {
            key.interestOps(ops);
        } catch (java.nio.channels.CancelledKeyException cancelledAlready) {
            // Another thread has found it among the keys.
        }
        return key;
    }

    void refreshLater(Key key) {
        stale.add(key);
    }

    /** Has a selection that is under way start over, without returning. */
    void lookAgain() {
        waiter.wake();
    }

    @Override
    public Selector wakeup() {
        isWoken = true;
        waiter.wake();
        return this;
    }

    @Override
    public int selectNow() throws IOException {
        return run(null, 0);
    }

    @Override
    public int select() throws IOException {
        return run(null, Long.MAX_VALUE);
    }

    @Override
    public int select(long milliseconds) throws IOException {
        return run(null, nanoseconds(milliseconds));
    }

    @Override
    public int selectNow(Consumer<SelectionKey> action) throws IOException {
        return run(Objects.requireNonNull(action), 0);
    }

    @Override
    public int select(Consumer<SelectionKey> action, long milliseconds) throws IOException {
        return run(Objects.requireNonNull(action), nanoseconds(milliseconds));
    }

    private static long nanoseconds(long milliseconds) {
        if (milliseconds < 0) {
            throw new IllegalArgumentException("Negative timeout");
        }
        return milliseconds == 0 ? Long.MAX_VALUE : TimeUnit.MILLISECONDS.toNanos(milliseconds);
    }

    private synchronized int run(Consumer<SelectionKey> action, long nanoseconds) throws IOException {
        requireOpen();
        if (isSelecting) {
            throw new IllegalStateException("select in progress");
        }
        isSelecting = true;
        try {
            synchronized (publicSelected) {
                find(nanoseconds);
                return action == null ? publish() : publish(action);
            }
        } finally {
            found.forEach(key -> key.found = 0);
            found.clear();
            isSelecting = false;
        }
    }

    private void find(long nanoseconds) throws IOException {
        boolean isTimed = nanoseconds > 0 && nanoseconds < Long.MAX_VALUE / 2;
        long start = isTimed ? System.nanoTime() : 0;
        long left = nanoseconds;
        do {
            waiter.reset();
            refresh();
            waiter.await(isOver() ? 0 : left);
            left = isTimed ? nanoseconds - (System.nanoTime() - start) : left;
        } while (left > 0 && !isOver());
        if (isWoken) {
            isWoken = false;
        }
        // Keys that were cancelled meanwhile are gone on return, too.
        if (!stale.isEmpty() && stale.stream().anyMatch(key -> !key.isValid())) {
            refresh();
        }
    }

    private boolean isOver() {
        return !found.isEmpty() || isWoken || Thread.currentThread().isInterrupted();
    }

    private void refresh() throws IOException {
        // A key that is ready whatever its sources say puts itself back.
        for (Key key = stale.poll(); key != null; key = stale.poll()) {
            refreshing.add(key);
        }
        try {
            boolean hasPlain = false;
            for (Key key : refreshing) {
                if (!key.refresh(waiter)) {
                    hasPlain |= drop(key);
                }
            }
            if (hasPlain) {
                waiter.purge();
            }
            for (Key key : refreshing) {
                PlainChannels.finishClosing(key.channel());
            }
        } catch (IOException | RuntimeException failure) {
            // As when descriptors have run out. The next selection starts over.
            stale.addAll(new HashSet<>(refreshing));
            throw failure;
        } finally {
            refreshing.clear();
        }
    }

    /** Says whether the JDK's selector has a key for it. */
    private boolean drop(Key key) throws IOException {
        key.unwatch(waiter);
        selected.remove(key);
        if (keys.remove(key)) {
            deregister(key);
        }
        if (key.channel() instanceof Selectable own) {
            own.keys().remove(key);
        }
        return key.hasPlain();
    }

    void found(Key key, int ops) {
        if (ops != 0 && key.found == 0) {
            found.add(key);
        }
        key.found |= ops;
    }

    private int publish() {
        int updated = 0;
        for (Key key : found) {
            int ops = key.wanted();
            if (ops != 0) {
                boolean isNew = selected.add(key);
                updated += key.publish(ops, !isNew) || isNew ? 1 : 0;
            }
        }
        return updated;
    }

    private int publish(Consumer<SelectionKey> action) throws IOException {
        int consumed = 0;
        for (Key key : found) {
            // An earlier action may have changed this key.
            int ops = key.wanted();
            if (ops != 0) {
                key.publish(ops, false);
                action.accept(key);
                requireOpen();
                consumed++;
            }
        }
        return consumed;
    }

    @Override
    protected void implCloseSelector() throws IOException {
        wakeup();
        synchronized (this) {
            synchronized (publicSelected) {
                List<Key> all = keys.stream().map(Key.class::cast).toList();
                for (Key key : all) {
                    key.cancel();
                    drop(key);
                }
                stale.clear();
                waiter.close();
                for (Key key : all) {
                    PlainChannels.finishClosing(key.channel());
                }
            }
        }
    }

    private void requireOpen() {
        if (!isOpen()) {
            throw new ClosedSelectorException();
        }
    }
}
