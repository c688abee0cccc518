import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;
import selvedge.AsyncListener;
import selvedge.AsyncStream;
import selvedge.Endpoint;
import selvedge.Peer;
import selvedge.SelvedgeServerSocket;
import selvedge.SelvedgeSocket;

/** Calls in any order, from several threads, through closes and collections. The JVM must live. */
public final class ChaosTest {
    private static final int ROUNDS = Integer.getInteger("rounds", 12);

    @Rule public final Timeout timeout = Timeout.seconds(60L + 5L * ROUNDS);
    private final List<CompletableFuture<?>> futures = new CopyOnWriteArrayList<>();
    private final AtomicInteger successes = new AtomicInteger();

    private interface Call {
        Object make(Random random) throws IOException;
    }

    private interface Action {
        void run() throws IOException;
    }

    private static Call rarely(Action action) {
        return random -> {
            if (random.nextInt(20) == 0) {
                action.run();
            }
            return null;
        };
    }

    /** Nothing else refers to it, and a long one is unmapped when it is collected. */
    private static ByteBuffer buffer(Random random) {
        int length = 1 << random.nextInt(20);
        return random.nextBoolean() ? ByteBuffer.allocateDirect(length) : ByteBuffer.allocate(length);
    }

    private void play(int seed, List<Call> calls) throws Exception {
        List<Future<?>> players = new ArrayList<>();
        for (int thread = 0; thread < 3; thread++) {
            Random random = new Random(seed * 3L + thread);
            players.add(Support.meanwhile(() -> {
                for (int step = 0; step < 150; step++) {
                    try {
                        if (calls.get(random.nextInt(calls.size())).make(random) instanceof CompletableFuture<?> it) {
                            futures.add(it);
                            it.thenRun(successes::incrementAndGet);
                        }
                    } catch (IOException | IllegalStateException refused) {
                        assertTrue(refused.toString(), !refused.toString().contains("panicked"));
                    }
                }
                return null;
            }));
        }
        System.gc();
        for (Future<?> player : players) {
            player.get();
        }
    }

    @Test
    public void everyFutureEndsOnceItsEndpointIsClosed() throws Exception {
        for (int seed = 0; seed < ROUNDS; seed++) {
            Endpoint one = Endpoint.open(Map.of("linger", "10ms"));
            Endpoint other = Endpoint.open(Map.of("linger", "10ms"));
            Peer peer = one.peer(other.address());
            AsyncListener listener = other.bind(1);
            AsyncStream client = one.openStream(peer, 1).get();
            AsyncStream server = listener.accept().get();
            play(seed, List.of(
                    random -> one.send(peer, random.nextInt(3), buffer(random)),
                    random -> other.receive(random.nextInt(3), buffer(random)),
                    random -> client.write(buffer(random)),
                    random -> server.read(buffer(random)),
                    random -> random.nextBoolean() ? one.openStream(peer, 1) : listener.accept(),
                    random -> random.nextBoolean() ? client.flush() : one.path(peer),
                    random -> futures.isEmpty() || futures.get(random.nextInt(futures.size())).cancel(true),
                    random -> List.of(rarely(one::close), rarely(other::close), rarely(client::close),
                            rarely(server::close), rarely(listener::close), rarely(client::shutdownOutput),
                            rarely(() -> one.closePeer(peer))).get(random.nextInt(7)).make(random)));
            one.close();
            other.close();
            for (CompletableFuture<?> future : futures) {
                String end = future.handle((value, failure) -> String.valueOf(failure)).get();
                assertTrue(end, end.equals("null") || end.matches(".*(Selvedge|Cancellation)Exception.*"));
                assertTrue(end, !end.contains("panicked"));
            }
            futures.clear();
        }
        assertTrue(successes.get() > ROUNDS);
    }

    @Test
    public void socketsSurviveBeingClosedUnderTheirUsers() throws Exception {
        for (int seed = 0; seed < ROUNDS; seed++) {
            SelvedgeServerSocket listener = new SelvedgeServerSocket(0, 0, InetAddress.getLoopbackAddress());
            SelvedgeSocket client = new SelvedgeSocket(listener.getInetAddress(), listener.getLocalPort());
            Socket server = listener.accept();
            server.setSoTimeout(1);
            listener.setSoTimeout(1);
            play(seed, List.of(
                    random -> {
                        client.getOutputStream().write(new byte[random.nextInt(2000)]);
                        return successes.incrementAndGet();
                    },
                    random -> server.getInputStream().read(new byte[random.nextInt(2000)]),
                    random -> random.nextBoolean() ? server.getInputStream().available() : client.path(),
                    random -> random.nextBoolean()
                            ? listener.accept()
                            : new SelvedgeSocket(listener.getInetAddress(), listener.getLocalPort()),
                    random -> List.of(rarely(client::close), rarely(server::close), rarely(listener::close),
                            rarely(server::shutdownInput), rarely(client::shutdownOutput))
                            .get(random.nextInt(5)).make(random)));
            listener.close();
        }
        assertTrue(successes.get() > ROUNDS);
    }
}
