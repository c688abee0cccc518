package selvedge;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.channels.DatagramChannel;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/** One socket's or channel's attempt to reach its target by a stream. */
final class Dial {
    /** A listener that is stopped cannot answer, where its kernel would. */
    private static final int UPGRADE_MILLISECONDS = 2000;
    /** About as long as the kernel may take over a connect on one host, which it does in the call. */
    private static final long INLINE_NANOSECONDS = 300_000;
    /** Between tries at a full backlog. Together they take two minutes, as the kernel's do. */
    private static final int LONGEST_PAUSE_MILLISECONDS = 32_768;
    private static final int MOST_ROUTES = 4096;
    private static final Map<InetSocketAddress, Route> ROUTES = new ConcurrentHashMap<>();
    /** The announcements that are being read, by name. */
    private static final Map<String, CompletableFuture<String>> ASKING = new ConcurrentHashMap<>();
    private static final AtomicLong IDS = new AtomicLong();

    /** Where a target's listener was last time, and this host's address towards it. */
    private record Route(long peer, int port, InetAddress source) {}

    /** Binds the client to {@code source} unless it is bound already, and gives where it is bound. */
    interface Binder {
        InetSocketAddress bind(InetAddress source) throws IOException;
    }

    /** It gives null if the target has to be reached by plain TCP after all. Cancelling it is safe. */
    final CompletableFuture<Connection> result = new CompletableFuture<>();
    final InetSocketAddress local;

    private final InetSocketAddress target;
    private final boolean isListed;
    private final InetAddress source;
    private volatile CompletableFuture<?> step = result;
    private volatile Route taken;
    private volatile int pause = 16;

    private Dial(InetSocketAddress target, boolean isListed, InetAddress source, Binder binder)
            throws IOException {
        this.target = target;
        this.isListed = isListed;
        this.source = source;
        InetSocketAddress bound = binder.bind(source);
        local = bound.getAddress().isAnyLocalAddress() ? new InetSocketAddress(source, bound.getPort()) : bound;
    }

    /** Null if only plain TCP can reach the target. {@code milliseconds} is 0 for no limit. */
    static Dial start(Listing listing, InetSocketAddress target, Binder binder, int milliseconds)
            throws IOException {
        boolean isListed = listing.hasRemote(target);
        if (target.isUnresolved()) {
            if (isListed) {
                throw new UnknownHostException(target.getHostName());
            }
            return null;
        }
        Route route = ROUTES.get(target);
        String name = route == null ? announcementOf(target) : null;
        if (route == null && name == null && !isListed) {
            return null;
        }
        Dial dial = new Dial(target, isListed, route == null ? sourceFor(target) : route.source(), binder);
        if (route == null) {
            dial.lookUp(name);
        } else {
            dial.reuse(route);
        }
        if (!dial.result.isDone()) {
            dial.result.whenComplete((connection, failure) -> dial.step.cancel(false));
            if (!isListed) {
                // Half of the time is kept for TCP.
                int half = milliseconds == 0 ? Integer.MAX_VALUE : milliseconds / 2 + 1;
                dial.result.completeOnTimeout(null, Math.min(half, UPGRADE_MILLISECONDS), TimeUnit.MILLISECONDS);
            }
        }
        return dial;
    }

    /** The name under which a listener on this host has announced the target, or null. */
    private static String announcementOf(InetSocketAddress target) throws IOException {
        for (String name : Ports.announcementsFor(target)) {
            if (NativeAnnouncement.exists(name)) {
                return Ports.isOnThisHost(target.getAddress()) ? name : null;
            }
        }
        return null;
    }

    /** Asks the routing table, and sends nothing. */
    private static InetAddress sourceFor(InetSocketAddress target) throws IOException {
        try (DatagramChannel route = PlainChannels.JDK.openDatagramChannel()) {
            return ((InetSocketAddress) route.connect(target).getLocalAddress()).getAddress();
        }
    }

    private void reuse(Route route) {
        open(route, Threads.isVirtual() ? 0 : INLINE_NANOSECONDS).whenComplete((stream, failure) -> {
            if (failure == null) {
                greet(stream);
            } else if (!result.isDone()) {
                // That listener has gone, and another may have its port.
                ROUTES.remove(target, route);
                try {
                    Privilege.run(() -> lookUp(announcementOf(target)));
                } catch (IOException unknown) {
                    fail(unknown);
                }
            }
        });
    }

    private void lookUp(String name) {
        if (name == null && !isListed) {
            result.complete(null);
            return;
        }
        CompletableFuture<Route> asked = name == null
                ? CompletableFuture.completedFuture(null)
                : ask(name).thenApply(this::routeIn);
        asked.thenCompose(route -> route == null && isListed ? dial() : asked).thenCompose(route -> {
            if (route == null) {
                throw new CompletionException(new IOException("the listener did not answer"));
            } else if (ROUTES.size() >= MOST_ROUTES) {
                ROUTES.clear();
            }
            ROUTES.put(target, route);
            return open(route, 0);
        }).whenComplete((stream, failure) -> {
            Throwable cause = failure instanceof CompletionException ? failure.getCause() : failure;
            if (failure == null) {
                greet(stream);
            } else if (isListed && isBacklogFull(cause) && pause <= LONGEST_PAUSE_MILLISECONDS) {
                // As TCP repeats its SYN. Any other target has plain TCP to fall back on.
                pause *= 2;
                cancellable(CompletableFuture.runAsync(() -> reuse(taken),
                        CompletableFuture.delayedExecutor(pause, TimeUnit.MILLISECONDS, Threads.POOL)));
            } else {
                fail(cause);
            }
        });
    }

    private static boolean isBacklogFull(Throwable failure) {
        return failure instanceof SelvedgeException && failure.getMessage().contains("wait to be accepted");
    }

    /** A burst of connects shares one question, or each would block a thread of its own. */
    private static CompletableFuture<String> ask(String name) {
        long patience = TimeUnit.MILLISECONDS.toNanos(UPGRADE_MILLISECONDS);
        return ASKING.computeIfAbsent(name, absent -> CompletableFuture.supplyAsync(() -> {
            try {
                return NativeAnnouncement.ask(name, patience);
            } finally {
                ASKING.remove(name);
            }
        }, Threads.POOL));
    }

    /** An announcement is a stream port, a space and a worker's address. */
    private Route routeIn(String announcement) {
        String[] words = announcement.split(" ");
        try {
            return words.length != 2 ? null
                    : new Route(Workers.forClients().peer(words[1]), Integer.parseInt(words[0]), source);
        } catch (SelvedgeException failure) {
            throw new CompletionException(failure);
        }
    }

    private CompletableFuture<Route> dial() {
        String hostPort = Ports.hostPort(target.getAddress(), target.getPort());
        return cancellable(NativeTransfer.start(
                transfer -> transfer.dial(Workers.forClients(), hostPort),
                (peer, tag, length) -> new Route(peer, Greeting.PORT, source)));
    }

    private CompletableFuture<NativeStream> open(Route route, long inlineNanoseconds) {
        taken = route;
        try {
            return cancellable(NativeOpening.open(
                    Workers.forClients(), route.peer(), route.port(), inlineNanoseconds));
        } catch (SelvedgeException failure) {
            return CompletableFuture.failedFuture(failure);
        }
    }

    private <T> CompletableFuture<T> cancellable(CompletableFuture<T> next) {
        step = next;
        if (result.isDone()) {
            next.cancel(false);
        }
        return next;
    }

    /** The listener sees only a stream that has greeted, so one that comes too late does not greet. */
    private void greet(NativeStream stream) {
        Connection connection = new Connection(stream);
        try {
            if (!result.isDone()) {
                long id = IDS.incrementAndGet();
                connection.output.write(new Greeting(local, target.getAddress(), id).toBytes());
                if (taken.port() != Greeting.PORT) {
                    stream.urgent = Workers.clientsUrgent().new End(taken.peer(), id);
                }
            }
        } catch (IOException reset) {
            // As on TCP, the first read or write tells of it.
        }
        if (!result.complete(connection)) {
            stream.abort();
        }
    }

    private void fail(Throwable failure) {
        if (isListed) {
            result.completeExceptionally(new ConnectException(failure.getMessage()).initCause(failure));
        } else if (result.complete(null) && !hasGone()) {
            PlainSockets.explain(target, failure);
        }
    }

    /** A listener that closes during a connect is nothing to warn of. */
    private boolean hasGone() {
        return Ports.announcementsFor(target).stream().noneMatch(NativeAnnouncement::exists);
    }

    /** Gives up, and closes a connection that has been made but not taken. */
    void abandon() {
        if (!result.cancel(false) && !result.isCompletedExceptionally() && result.join() != null) {
            result.join().close(-1);
        }
    }
}
