package selvedge;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.util.Arrays;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * One thread's wait for streams, acceptors and the JDK's channels together.
 *
 * <p>Where it can, it sleeps on the worker's descriptor and on one of the JDK's selectors together.
 * Otherwise it sleeps in that selector, and the library wakes it through a pipe. Only {@link #wake} and {@link #watch(SelectableChannel, int,
 * Sink)} are for other threads.
 */
final class Waiter {
    /** Is told which of a selection key's operations are ready. */
    interface Sink {
        void ready(int ops);
    }

    private final Selector plain = PlainChannels.JDK.openSelector();
    private final int epollSet = PlainChannels.descriptor(plain);
    private final Consumer<SelectionKey> onPlain = this::onPlain;
    /** Null until there has been a stream or an acceptor. */
    private volatile NativeSet set;
    private Pipe.SourceChannel doorbell;
    private boolean isDoorbellNew = true;
    private ByteBuffer rings;
    /** By their numbers in the set. */
    private Sink[] sinks = {};
    private int[] ready = {};
    private int members;
    private boolean hasFound;
    private volatile boolean isWoken;
    private volatile boolean isWaiting;
    private volatile boolean isAsleep;

    Waiter() throws IOException {}

    SelectionKey watch(SelectableChannel channel, int ops, Sink sink) throws IOException {
        return channel.register(plain, ops, sink);
    }

    /** Gives its number. Nothing is wanted of it yet. */
    int watch(NativeStream stream, Sink sink) throws IOException {
        return note(set().addStream(stream), sink);
    }

    int watch(NativeAcceptor acceptor, Sink sink) throws IOException {
        return note(set().addAcceptor(acceptor), sink);
    }

    void want(int number, int ops) throws IOException {
        set.want(number, ops);
    }

    void forget(int number) throws IOException {
        set.remove(number);
        sinks[number] = null;
        members--;
    }

    private int note(int number, Sink sink) {
        if (number >= sinks.length) {
            sinks = Arrays.copyOf(sinks, 2 * number + 2);
            ready = Arrays.copyOf(ready, 2 * sinks.length);
        }
        sinks[number] = sink;
        members++;
        return number;
    }

    private NativeSet set() throws IOException {
        if (set == null) {
            Pipe pipe = PlainChannels.JDK.openPipe();
            try (Pipe.SinkChannel sink = pipe.sink()) {
                sink.configureBlocking(false);
                pipe.source().configureBlocking(false).register(plain, SelectionKey.OP_READ);
                set = new NativeSet(PlainChannels.descriptor(sink));
            } catch (IOException failure) {
                pipe.source().close();
                throw failure;
            }
            doorbell = pipe.source();
            rings = ByteBuffer.allocate(64);
        }
        return set;
    }

    /** Ends the wait that is under way, or else the next one. */
    void wake() {
        if (isWoken) {
            return;
        }
        isWoken = true;
        if (isAsleep) {
            plain.wakeup();
        } else if (isWaiting) {
            try {
                set.nudge();
            } catch (SelvedgeException closed) {
                // Nobody waits any more.
            }
        }
    }

    /** Call it before looking for whatever {@link #wake} stands for. */
    void reset() {
        if (isWoken) {
            isWoken = false;
        }
    }

    /** Tells the sinks what is ready, after waiting for up to that long. It may return early. */
    void await(long nanoseconds) throws IOException {
        hasFound = false;
        if (members == 0) {
            sleep(nanoseconds);
            return;
        }
        // The doorbell is always among them. The JDK gives the kernel a key only as it selects.
        if (plain.keys().size() > 1 || isDoorbellNew) {
            isDoorbellNew = false;
            sleep(0);
        }
        int count;
        isWaiting = true;
        try {
            count = set.select(ready, hasFound || isWoken ? 0 : nanoseconds);
        } finally {
            isWaiting = false;
        }
        if (count == NativeSet.ARMED) {
            // A virtual thread must sleep in the JDK, which frees its carrier.
            if (Threads.isVirtual() || !sleepBeside(nanoseconds)) {
                sleep(nanoseconds);
            }
            count = set.select(ready, 0);
        }
        for (int at = 0; at < 2 * count; at += 2) {
            sinks[ready[at]].ready(ready[at + 1]);
        }
    }

    private boolean sleepBeside(long nanoseconds) throws IOException {
        int outcome;
        isAsleep = true;
        PlainChannels.heedInterrupts(plain, true);
        try {
            outcome = isWoken ? 0 : set.sleepBeside(epollSet, nanoseconds);
        } finally {
            PlainChannels.heedInterrupts(plain, false);
            isAsleep = false;
        }
        if (outcome > 0) {
            sleep(0);
        }
        return outcome >= 0;
    }

    private void sleep(long nanoseconds) throws IOException {
        isAsleep = nanoseconds > 0;
        try {
            if (nanoseconds <= 0 || isWoken) {
                plain.selectNow(onPlain);
            } else if (nanoseconds >= Long.MAX_VALUE / 2) {
                plain.select(onPlain);
            } else {
                plain.select(onPlain, TimeUnit.NANOSECONDS.toMillis(nanoseconds + 999_999));
            }
        } finally {
            isAsleep = false;
        }
    }

    private void onPlain(SelectionKey key) {
        try {
            if (key.attachment() instanceof Sink sink) {
                sink.ready(key.readyOps());
                hasFound = true;
            } else {
                doorbell.read(rings.clear());
            }
        } catch (IOException | java.nio.channels.CancelledKeyException gone) {
            // It has been closed or cancelled since, and is of no more interest.
        }
    }

    /** Has the JDK's selector let go of the channels whose keys are cancelled. */
    void purge() throws IOException {
        plain.selectNow(key -> {});
    }

    void close() throws IOException {
        try (plain) {
            if (set != null) {
                set.release();
                doorbell.close();
            }
        }
    }
}
