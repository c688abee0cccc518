import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.channels.ReadPendingException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.IntFunction;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;
import selvedge.Address;
import selvedge.AsyncListener;
import selvedge.AsyncStream;
import selvedge.Counts;
import selvedge.Counts.Traffic;
import selvedge.Endpoint;
import selvedge.Metrics;
import selvedge.Path;
import selvedge.Peer;
import selvedge.SelvedgeException;
import selvedge.SelvedgeException.Kind;
import selvedge.Status;

public final class EndpointTest {
    private static final List<IntFunction<ByteBuffer>> KINDS =
            List.of(ByteBuffer::allocate, ByteBuffer::allocateDirect);

    @Rule public final Timeout timeout = Timeout.seconds(120);
    private Endpoint one;
    private Endpoint other;
    private Peer peer;

    @Before
    public void open() throws SelvedgeException {
        one = Endpoint.open(Map.of("linger", "100ms"));
        other = Endpoint.open(Map.of("linger", "100ms"));
        peer = one.peer(other.address());
    }

    @After
    public void close() {
        one.close();
        other.close();
    }

    private static Kind kindOf(Future<?> future) {
        return Support.failureOf(SelvedgeException.class, future).kind();
    }

    @Test
    public void metricsCountMessagesStreamsAndErrorsAndOutlastTheirPeer() throws Exception {
        one.send(peer, 1, ByteBuffer.allocate(11)).get();
        assertEquals(Kind.TRUNCATED, kindOf(other.receive(1, ByteBuffer.allocate(1))));
        try (AsyncListener listener = other.bind(0);
                AsyncStream stream = one.openStream(peer, listener.port()).get()) {
            stream.write(ByteBuffer.allocate(300)).get();
            Counts sent = one.metrics().peers().get(peer);
            assertEquals(List.of(1L, 11L, 1L, 300L, 0L), List.of(sent.sent(Traffic.TAGGED),
                    sent.bytesSent(Traffic.TAGGED), sent.streamsOpened(),
                    sent.bytesSent(Traffic.STREAM), sent.received(Traffic.TAGGED)));
        }
        Counts got = other.metrics().total();
        assertEquals(List.of(11L, 1L, 0L), List.of(got.bytesReceived(Traffic.TAGGED),
                got.errors(Kind.TRUNCATED), got.errors(Kind.TIMED_OUT)));

        one.closePeer(peer).get();
        Metrics after = one.metrics();
        assertEquals(Map.of(), after.peers());
        assertEquals(List.of(300L, 1L, 0L), List.of(after.total().bytesSent(Traffic.STREAM),
                after.peersArrived(), after.peersFailed()));
        String sample = "selvedge_bytes_total{worker=\"" + after.worker()
                + "\",kind=\"stream\",direction=\"sent\"} 300\n";
        assertTrue(one.prometheus().contains(sample));
        String all = Metrics.prometheusOfAll();
        assertTrue(all.contains(sample) && all.contains(other.metrics().worker()));
        one.close();
        assertFalse(Metrics.prometheusOfAll().contains(sample));
        assertEquals(Kind.CLOSED, assertThrows(SelvedgeException.class, one::metrics).kind());
    }

    @Test
    public void messagesArriveBetweenEveryKindOfBuffer() throws Exception {
        for (int length : new int[] {0, 8, 20_000, 3_000_000}) {
            for (IntFunction<ByteBuffer> source : KINDS) {
                for (IntFunction<ByteBuffer> destination : KINDS) {
                    byte[] noise = Support.noise(length);
                    ByteBuffer bytes = source.apply(length + 9).slice(2, length + 7).position(7);
                    ByteBuffer into = destination.apply(length + 20).slice(3, length + 9).position(5);
                    bytes = length == 8 ? bytes.put(7, noise).asReadOnlyBuffer() : bytes.put(7, noise);
                    CompletableFuture<Status> sent = one.send(peer, -length, bytes);
                    Status status = other.receive(-length, into).get();
                    assertEquals(length, sent.get().length());
                    assertEquals(other.peer(one.address()), status.peer());
                    assertEquals(-length, status.tag());
                    assertFalse(bytes.hasRemaining());
                    assertEquals(ByteBuffer.wrap(noise), into.flip().position(5));
                }
            }
        }
        String wanted = System.getenv("SELVEDGE_TRANSPORTS").equals("shm") ? "shm" : "uring|epoll|verbs";
        Path path = one.path(peer).orElseThrow();
        assertTrue(path.transport(), path.transport().matches(wanted));
        assertTrue(path.toString(), path.toString().contains(" by " + path.transport()));
    }

    /** Were it copied at the call, the receiver would get the bytes from before. */
    @Test
    public void aDirectBufferIsUsedInPlace() throws Exception {
        ByteBuffer bytes = ByteBuffer.allocateDirect(4 << 20);
        ByteBuffer into = ByteBuffer.allocateDirect(4 << 20);
        CompletableFuture<Status> sent = one.send(peer, 1, bytes);
        bytes.duplicate().put(3 << 20, (byte) 42);
        other.receive(1, into).get();
        sent.get();
        assertEquals(42, into.get(3 << 20));
    }

    @Test
    public void receivesMatchBySenderAndMask() throws Exception {
        one.send(peer, 0x1_07, ByteBuffer.allocate(1)).get();
        Peer itself = other.peer(other.address());
        CompletableFuture<Status> own = other.receive(itself, 0, -1, ByteBuffer.allocate(1));
        assertEquals(0x1_07, other.receive(null, 0x1_00, 0xff, ByteBuffer.allocate(1)).get().tag());
        other.send(itself, 5, ByteBuffer.allocate(0));
        assertEquals(itself, own.get().peer());
    }

    @Test
    public void aMessageThatDoesNotFitFillsJustTheRoom() throws Exception {
        for (IntFunction<ByteBuffer> kind : KINDS) {
            one.send(peer, 1, ByteBuffer.wrap(new byte[] {1, 2, 3, 4}));
            ByteBuffer into = kind.apply(4).limit(2);
            assertEquals(Kind.TRUNCATED, kindOf(other.receive(1, into)));
            assertEquals(0x01020000, into.clear().getInt());
        }
    }

    @Test
    public void aCancelledOrTimedOutReceiveLosesNoMessage() throws Exception {
        ByteBuffer into = ByteBuffer.allocateDirect(4);
        Support.failureOf(TimeoutException.class, other.receive(1, into).orTimeout(5, TimeUnit.MILLISECONDS));
        for (int number = 0; number < 500; number++) {
            CompletableFuture<Status> receive = other.receive(1, into.clear());
            one.send(peer, 1, ByteBuffer.allocate(4).putInt(0, number));
            boolean isCancelled = receive.cancel(false);
            assertTrue(receive.isDone() && isCancelled == receive.isCancelled());
            assertEquals(4, (isCancelled ? other.receive(1, into) : receive).get().length());
            assertEquals(number, into.getInt(0));
        }
    }

    @Test
    public void aCallbackMayWaitForAnotherFuture() throws Exception {
        CompletableFuture<Status> second = other.receive(1, ByteBuffer.allocate(0)).thenApply(first -> {
            CompletableFuture<Status> inner = other.receive(2, ByteBuffer.allocate(0));
            one.send(peer, 2, ByteBuffer.allocate(0));
            return inner.join();
        });
        one.send(peer, 1, ByteBuffer.allocate(0));
        assertEquals(2, second.get().tag());
    }

    @Test
    public void aDialledStreamCarriesMoreThanItsBuffer() throws Exception {
        Peer dialled = one.dial("127.0.0.1:" + other.listen("127.0.0.1:0")).get();
        for (IntFunction<ByteBuffer> kind : KINDS) {
            byte[] noise = Support.noise(5_000_000);
            try (AsyncListener listener = other.bind(0);
                    AsyncStream client = one.openStream(dialled, listener.port()).get();
                    AsyncStream server = listener.accept().get()) {
                ByteBuffer into = kind.apply(noise.length + 1);
                CompletableFuture<Integer> written = client.write(kind.apply(noise.length).put(0, noise));
                while (into.remaining() > 1) {
                    assertTrue(server.read(into).get() > 0);
                }
                assertEquals(noise.length, (int) written.get());
                client.flush().get();
                client.shutdownOutput();
                assertEquals(-1, (int) server.read(into).get());
                byte[] got = new byte[noise.length];
                into.flip().get(got);
                assertArrayEquals(noise, got);
                assertEquals(dialled, client.peer());
            }
        }
    }

    @Test
    public void closingFailsWhatWaits() throws Exception {
        AsyncListener listener = other.bind(80);
        AsyncStream client = one.openStream(peer, 80).get();
        AsyncStream server = listener.accept().get();
        Future<?> read = client.read(ByteBuffer.allocate(1));
        assertThrows(ReadPendingException.class, () -> client.read(ByteBuffer.allocate(1)));
        Future<?> write = client.write(ByteBuffer.allocate(8 << 20));
        client.close();
        assertEquals(Kind.CLOSED, kindOf(read));
        assertEquals(Kind.CLOSED, kindOf(write));
        Future<?> accept = listener.accept();
        listener.close();
        kindOf(accept);
        Future<?> receive = other.receive(1, ByteBuffer.allocateDirect(8));
        Future<?> directed = one.receive(peer, 1, 0, ByteBuffer.allocateDirect(8));
        server.close();
        other.close();
        assertEquals(Kind.CLOSED, kindOf(receive));
        assertEquals(Kind.PEER_CLOSED, kindOf(directed));
        assertEquals(Kind.CLOSED, kindOf(other.receive(1, ByteBuffer.allocate(8))));
    }

    @Test
    public void closePeerDeliversFirst() throws Exception {
        one.send(peer, 1, ByteBuffer.allocate(3));
        one.closePeer(peer).get();
        assertEquals(3, other.receive(1, ByteBuffer.allocate(3)).get().length());
        assertEquals(Kind.CLOSED, kindOf(one.send(peer, 1, ByteBuffer.allocate(3))));
    }

    @Test
    public void anAddressTravelsAsTextAndHidesItsSecret() throws Exception {
        String text = other.address().toText();
        assertEquals(other.address(), Address.parse(text));
        assertEquals(peer, one.peer(Address.parse(text)));
        assertFalse(other.address().toString().contains(text));
    }

    @Test
    public void badInputIsNamed() {
        SelvedgeException setting = assertThrows(SelvedgeException.class, () -> Endpoint.open(Map.of("Spin", "x")));
        assertEquals(Kind.INVALID_SETTING, setting.kind());
        assertEquals(Kind.INVALID_INPUT, assertThrows(SelvedgeException.class, () -> Address.parse("x")).kind());
        assertEquals(Kind.INVALID_INPUT, assertThrows(SelvedgeException.class, () -> one.bind(70_000)).kind());
        assertEquals(Kind.UNREACHABLE, kindOf(one.openStream(peer, 9)));
        assertThrows(IllegalArgumentException.class, () -> other.send(peer, 1, ByteBuffer.allocate(1)));
        ByteBuffer readOnly = ByteBuffer.allocateDirect(1).asReadOnlyBuffer();
        assertThrows(ReadOnlyBufferException.class, () -> one.receive(1, readOnly));
    }
}
