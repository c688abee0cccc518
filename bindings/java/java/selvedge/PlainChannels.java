package selvedge;

import static java.lang.invoke.MethodType.methodType;

import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.spi.AbstractSelectableChannel;
import java.nio.channels.spi.AbstractSelector;
import java.nio.channels.spi.SelectorProvider;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Consumer;

/** The JDK's own channels, and the few of their private members that a selector needs. */
final class PlainChannels {
    static final SelectorProvider JDK;
    private static final Class<?> CHANNEL;
    private static final MethodHandle DESCRIPTOR;
    private static final MethodHandle EPOLL_SET;
    private static final MethodHandle BEGIN;
    private static final MethodHandle END;
    private static final MethodHandle KILL;
    private static final MethodHandle SET_CANCELLED;
    private static final MethodHandle SET_PROVIDER;

    static {
        MethodHandles.Lookup lookup = Internals.LOOKUP;
        Class<?> base = AbstractSelectableChannel.class;
        try {
            CHANNEL = lookup.findClass("sun.nio.ch.SelChImpl");
            DESCRIPTOR = lookup.findVirtual(CHANNEL, "getFDVal", methodType(int.class));
            EPOLL_SET = lookup.findGetter(lookup.findClass("sun.nio.ch.EPollSelectorImpl"), "epfd", int.class);
            BEGIN = lookup.findVirtual(AbstractSelector.class, "begin", methodType(void.class));
            END = lookup.findVirtual(AbstractSelector.class, "end", methodType(void.class));
            KILL = lookup.findVirtual(CHANNEL, "kill", methodType(void.class));
            SET_CANCELLED = lookup.findSetter(AbstractSelector.class, "cancelledKeys", Set.class);
            SET_PROVIDER = lookup.findSetter(base, "provider", SelectorProvider.class);
            Class<?> holder = lookup.findClass("sun.nio.ch.DefaultSelectorProvider");
            Class<?> kind = lookup.findClass("sun.nio.ch.SelectorProviderImpl");
            JDK = (SelectorProvider) Internals.call(lookup.findStatic(holder, "get", methodType(kind)));
        } catch (ReflectiveOperationException | IOException missing) {
            throw new IllegalStateException("this JDK's channels cannot be used (" + missing + ")");
        }
    }

    private PlainChannels() {}

    static boolean isPlain(SelectableChannel channel) {
        return CHANNEL.isInstance(channel);
    }

    /** Has a channel name {@code provider} as its own, since programs open their selectors there. */
    static <C extends SelectableChannel> C adopt(SelectorProvider provider, C channel) throws IOException {
        Internals.call(SET_PROVIDER, channel, provider);
        return channel;
    }

    static int descriptor(SelectableChannel channel) throws IOException {
        return (Integer) Internals.call(DESCRIPTOR, channel);
    }

    static int descriptor(Selector selector) throws IOException {
        return (Integer) Internals.call(EPOLL_SET, selector);
    }

    /** Says whether an interrupt of this thread is to wake the selector, as it does during a selection. */
    static void heedInterrupts(Selector selector, boolean heeds) {
        try {
            if (heeds) {
                BEGIN.invokeExact((AbstractSelector) selector);
            } else {
                END.invokeExact((AbstractSelector) selector);
            }
        } catch (Throwable failure) {
            throw Internals.unchecked(failure);
        }
    }

    /** Tells {@code hook} of each key at the moment of its cancellation, which the JDK would only list. */
    static void hookCancellations(AbstractSelector selector, Consumer<SelectionKey> hook) throws IOException {
        Internals.call(SET_CANCELLED, selector, new HashSet<SelectionKey>() {
            private static final long serialVersionUID = 1;

            @Override
            public boolean add(SelectionKey key) {
                hook.accept(key);
                return true;
            }
        });
    }

    /** A channel that is closed while it is registered keeps its descriptor until this. */
    static void finishClosing(SelectableChannel channel) throws IOException {
        if (isPlain(channel) && !channel.isOpen() && !channel.isRegistered()) {
            Internals.call(KILL, channel);
        }
    }
}
