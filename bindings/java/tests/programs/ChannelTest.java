import static java.nio.channels.SelectionKey.OP_ACCEPT;
import static java.nio.channels.SelectionKey.OP_CONNECT;
import static java.nio.channels.SelectionKey.OP_READ;
import static java.nio.channels.SelectionKey.OP_WRITE;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeTrue;

import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.AlreadyConnectedException;
import java.nio.channels.CancelledKeyException;
import java.nio.channels.Channels;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.DatagramChannel;
import java.nio.channels.FileChannel;
import java.nio.channels.IllegalBlockingModeException;
import java.nio.channels.NoConnectionPendingException;
import java.nio.channels.NotYetBoundException;
import java.nio.channels.NotYetConnectedException;
import java.nio.channels.Pipe;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;

/** One set of expectations for NIO's channels and selectors, with the agent and without. */
public final class ChannelTest {
    private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();
    private static final InetSocketAddress ANY_PORT = new InetSocketAddress(LOOPBACK, 0);
    /** More than the kernel or a link will queue. */
    private static final int FLOOD = 48 << 20;

    @Rule public final Timeout timeout = Timeout.seconds(120);
    @Rule public final TemporaryFolder folder = new TemporaryFolder();
    private final List<Closeable> opened = new ArrayList<>();
    private ServerSocketChannel listener;
    private SocketAddress address;
    private SocketChannel client;
    private SocketChannel server;
    private Selector selector;

    @Before
    public void connect() throws IOException {
        listener = own(ServerSocketChannel.open()).bind(ANY_PORT);
        address = listener.getLocalAddress();
        client = own(SocketChannel.open(address));
        server = own(listener.accept());
        selector = own(Selector.open());
    }

    @After
    public void close() throws IOException {
        for (Closeable each : opened) {
            each.close();
        }
    }

    private <T extends Closeable> T own(T resource) {
        opened.add(resource);
        return resource;
    }

    private SelectionKey register(SelectableChannel channel, int interest) throws IOException {
        return channel.configureBlocking(false).register(selector, interest);
    }

    /** Selects until the key is ready for all of {@code operations}. */
    private static void await(SelectionKey key, int operations) throws IOException {
        Set<SelectionKey> selected = key.selector().selectedKeys();
        do {
            selected.clear();
            key.selector().select();
        } while (!selected.contains(key) || (key.readyOps() & operations) != operations);
        selected.clear();
    }

    private static ByteBuffer bytes(int... values) {
        ByteBuffer buffer = ByteBuffer.allocate(values.length);
        Arrays.stream(values).forEach(value -> buffer.put((byte) value));
        return buffer.flip();
    }

    private static ByteBuffer take(SocketChannel channel, int length) throws IOException {
        ByteBuffer buffer = ByteBuffer.allocate(length);
        while (buffer.hasRemaining()) {
            assertTrue(channel.read(buffer) >= 0);
        }
        return buffer.flip();
    }

    private static int readOne(SocketChannel channel) throws IOException {
        return channel.read(ByteBuffer.allocate(1));
    }

    /** Writes without blocking until nothing more is taken, and gives the count. */
    private static int fill(SocketChannel channel) throws IOException {
        ByteBuffer chunk = ByteBuffer.allocateDirect(1 << 16);
        int total = 0;
        while (channel.write(chunk.clear()) > 0) {
            total += chunk.position();
        }
        return total;
    }

    /** Interrupts a job that has blocked, and gives its end. */
    private static <T> Future<T> interrupted(Callable<T> job) throws Exception {
        CompletableFuture<Thread> thread = new CompletableFuture<>();
        Future<T> task = Support.blocked(() -> {
            thread.complete(Thread.currentThread());
            try {
                return job.call();
            } finally {
                assertTrue(Thread.currentThread().isInterrupted());
            }
        });
        thread.get().interrupt();
        return task;
    }

    @Test
    public void aBlockingWriteSendsAllOfAnyBuffer() throws Exception {
        for (int length : new int[] {1, 257, 65_537, 5_000_000}) {
            ByteBuffer heap = ByteBuffer.wrap(Support.noise(length + 5)).slice(2, length + 3);
            ByteBuffer direct = ByteBuffer.allocateDirect(length + 3).put(heap.duplicate());
            for (ByteBuffer whole : List.of(heap, heap.asReadOnlyBuffer(), direct)) {
                ByteBuffer sent = whole.duplicate().limit(length + 1).position(1);
                Future<Integer> count = Support.meanwhile(() -> client.write(sent));
                assertEquals(heap.slice(1, length), take(server, length));
                assertEquals(length, (int) count.get());
                assertEquals(length + 1, sent.position());
            }
        }
    }

    @Test
    public void aReadKeepsWithinItsBuffer() throws Exception {
        for (ByteBuffer whole : List.of(ByteBuffer.allocate(5), ByteBuffer.allocateDirect(5))) {
            client.write(bytes(7, 8));
            assertEquals(1, server.read(whole.slice(1, 4).position(1).limit(2)));
            assertEquals(bytes(0, 0, 7, 0, 0), whole);
            assertEquals(0, server.read(ByteBuffer.allocate(0)));
            assertThrows(IllegalArgumentException.class, () -> server.read(whole.asReadOnlyBuffer()));
            assertEquals(bytes(8), take(server, 1));
        }
    }

    @Test
    public void gatherAndScatterUseOnlyTheBuffersNamed() throws Exception {
        ByteBuffer direct = ByteBuffer.allocateDirect(3).put(bytes(3, 4, 5)).flip();
        ByteBuffer[] sent = {bytes(9), bytes(1, 2), bytes(), direct, bytes(9)};
        assertEquals(5, client.write(sent, 1, 3));
        client.shutdownOutput();
        ByteBuffer[] got = {bytes(0), ByteBuffer.allocateDirect(1), bytes(), ByteBuffer.allocate(9)};
        while (server.read(got, 1, 3) >= 0) {
            assertEquals(0, got[0].position());
        }
        assertEquals(bytes(1), got[1].flip());
        assertEquals(bytes(2, 3, 4, 5), got[3].flip());
        assertThrows(IndexOutOfBoundsException.class, () -> server.read(got, 2, 3));
        assertThrows(IndexOutOfBoundsException.class, () -> server.write(sent, -1, 1));
    }

    @Test
    public void partialGatheringWritesKeepTheOrder() throws Exception {
        ByteBuffer all = ByteBuffer.wrap(Support.noise(12_000_000));
        ByteBuffer[] parts = new ByteBuffer[40];
        Arrays.setAll(parts, index -> all.slice(index * 300_000, 300_000));
        Future<ByteBuffer> got = Support.meanwhile(() -> take(server, all.capacity()));
        SelectionKey key = register(client, OP_WRITE);
        for (long left = all.capacity(); left > 0; left -= client.write(parts)) {
            await(key, OP_WRITE);
        }
        assertEquals(all, got.get());
    }

    @Test
    public void nothingWaitsInNonBlockingMode() throws Exception {
        listener.configureBlocking(false);
        assertNull(listener.accept());
        client.configureBlocking(false);
        assertEquals(0, readOne(client));
        int queued = fill(client);
        assertEquals(ByteBuffer.allocate(queued), take(server, queued));
    }

    @Test
    public void aChannelBlocksAgainOnceItsKeyIsCancelled() throws Exception {
        SelectionKey key = register(server, OP_READ);
        assertThrows(IllegalBlockingModeException.class, () -> server.configureBlocking(true));
        key.cancel();
        server.configureBlocking(true);
        Future<Integer> read = Support.blocked(() -> readOne(server));
        client.write(bytes(1));
        assertEquals(1, (int) read.get());
        assertEquals(0, selector.selectNow());
        assertFalse(server.isRegistered());
    }

    @Test
    public void aNonBlockingConnectIsFinishedThroughTheSelector() throws Exception {
        SelectionKey accepting = register(listener, OP_ACCEPT);
        SocketChannel second = own(SocketChannel.open());
        SelectionKey key = register(second, 0);
        if (!second.connect(address)) {
            assertTrue(second.isConnectionPending());
            assertFalse(second.socket().isConnected());
            await(key.interestOps(OP_CONNECT), OP_CONNECT);
        }
        assertTrue(second.finishConnect());
        key.interestOps(OP_READ);
        await(accepting, OP_ACCEPT);
        SocketChannel accepted = own(listener.accept());
        assertTrue(accepted.isBlocking());
        assertEquals(second.getLocalAddress(), accepted.getRemoteAddress());
        assertEquals(second.getRemoteAddress(), accepted.getLocalAddress());
        assertEquals(0, selector.selectNow());
        accepted.write(bytes(4));
        await(key, OP_READ);
        assertEquals(bytes(4), take(second, 1));
    }

    @Test
    public void aRefusedConnectClosesTheChannel() throws Exception {
        // Bound, so that nothing else can listen there.
        SocketAddress deaf = own(SocketChannel.open()).bind(ANY_PORT).getLocalAddress();
        assertThrows(ConnectException.class, () -> SocketChannel.open(deaf));
        SocketChannel second = own(SocketChannel.open());
        SelectionKey key = register(second, OP_CONNECT);
        assertThrows(ConnectException.class, () -> {
            second.connect(deaf);
            await(key, OP_CONNECT);
            second.finishConnect();
        });
        assertFalse(second.isOpen());
    }

    @Test
    public void closingAnUnfinishedConnectIsNoReset() throws Exception {
        SocketChannel second = own(SocketChannel.open());
        SelectionKey key = register(second, OP_CONNECT);
        if (!second.connect(address)) {
            await(key, OP_CONNECT);
        }
        second.close();
        selector.selectNow();
        assertEquals(-1, readOne(own(listener.accept())));
    }

    @Test
    public void anInterruptedThreadsConnectNeverReachesTheListener() throws Exception {
        SocketChannel doomed = own(SocketChannel.open());
        Thread.currentThread().interrupt();
        assertThrows(ClosedByInterruptException.class, () -> doomed.connect(address));
        assertTrue(Thread.interrupted());
        assertFalse(doomed.isOpen());
        own(SocketChannel.open(address)).write(bytes(1));
        assertEquals(1, readOne(own(listener.accept())));
    }

    @Test
    public void aBoundClientKeepsItsAddress() throws Exception {
        SocketChannel second = own(SocketChannel.open()).bind(ANY_PORT);
        SocketAddress local = second.getLocalAddress();
        assertTrue(second.connect(address));
        assertEquals(local, second.getLocalAddress());
        assertEquals(local, own(listener.accept()).getRemoteAddress());
    }

    @Test
    public void callsInTheWrongStateAreRefused() throws Exception {
        SocketChannel fresh = own(SocketChannel.open());
        assertThrows(NotYetConnectedException.class, () -> readOne(fresh));
        assertThrows(NotYetConnectedException.class, () -> fresh.write(bytes(1)));
        assertThrows(NotYetConnectedException.class, fresh::shutdownOutput);
        assertThrows(NoConnectionPendingException.class, fresh::finishConnect);
        assertThrows(NotYetBoundException.class, own(ServerSocketChannel.open())::accept);
        assertThrows(AlreadyConnectedException.class, () -> client.connect(address));
        assertThrows(IllegalBlockingModeException.class, () -> client.register(selector, OP_READ));
        assertThrows(IllegalArgumentException.class, () -> register(client, OP_ACCEPT));
        client.close();
        assertThrows(ClosedChannelException.class, () -> readOne(client));
        assertThrows(ClosedChannelException.class, client::getRemoteAddress);
    }

    @Test
    public void readinessLastsUntilTheBytesAreRead() throws Exception {
        SelectionKey key = register(server, OP_READ);
        assertEquals(0, selector.selectNow());
        client.write(bytes(1, 2));
        for (int value = 1; value <= 2; value++) {
            await(key, OP_READ);
            assertEquals(1, selector.selectNow());
            // A key that is still selected, with nothing new, is not counted.
            assertEquals(0, selector.selectNow());
            assertEquals(bytes(value), take(server, 1));
        }
        selector.selectedKeys().clear();
        assertEquals(0, selector.select(1));
    }

    @Test
    public void onlyWhatIsOfInterestIsReported() throws Exception {
        SelectionKey key = register(server, OP_READ);
        client.write(bytes(1));
        await(key, OP_READ);
        for (int interest : new int[] {0, OP_WRITE, OP_READ, OP_READ | OP_WRITE}) {
            key.interestOps(interest);
            List<Integer> ready = new ArrayList<>();
            selector.selectNow(each -> ready.add(each.readyOps()));
            assertEquals(interest == 0 ? List.of() : List.of(interest), ready);
        }
        assertEquals(OP_READ | OP_WRITE, key.interestOpsAnd(OP_READ));
        assertEquals(OP_READ, key.interestOpsOr(OP_WRITE));
        assertTrue(selector.selectedKeys().isEmpty());
    }

    @Test
    public void anActionCanWithdrawAnotherKeysInterest() throws Exception {
        List<SelectionKey> keys = List.of(register(client, OP_WRITE), register(server, OP_WRITE));
        assertEquals(1, selector.select(ready -> keys.forEach(key -> key.interestOps(0))));
    }

    @Test
    public void aFullChannelIsWritableOnceThePeerReads() throws Exception {
        SelectionKey key = register(client, OP_WRITE);
        int queued = 0;
        do {
            queued += fill(client);
            selector.selectedKeys().clear();
        } while (selector.selectNow() > 0);
        take(server, queued);
        await(key, OP_WRITE);
        assertEquals(1, client.write(bytes(1)));
    }

    @Test
    public void twoSelectorsWatchOneChannel() throws Exception {
        register(server, OP_READ);
        Selector other = own(Selector.open());
        server.register(other, OP_READ);
        Future<Integer> first = Support.blocked(selector::select);
        Future<Integer> second = Support.blocked(other::select);
        client.write(bytes(1));
        assertEquals(1, (int) first.get());
        assertEquals(1, (int) second.get());
    }

    @Test
    public void aWakeupEndsThisSelectionOrTheNext() throws Exception {
        register(server, OP_READ);
        selector.wakeup().wakeup();
        assertEquals(0, selector.select());
        selector.wakeup();
        assertEquals(0, selector.selectNow());
        Future<Integer> selection = Support.blocked(selector::select);
        selector.wakeup();
        assertEquals(0, (int) selection.get());
    }

    @Test
    public void closingASelectorWakesItAndCancelsItsKeys() throws Exception {
        SelectionKey key = register(server, OP_READ);
        Future<?> selection = Support.blocked(() -> {
            while (true) {
                selector.select();
            }
        });
        selector.close();
        Support.failureOf(ClosedSelectorException.class, selection);
        assertThrows(CancelledKeyException.class, key::interestOps);
        assertFalse(server.isRegistered());
        server.write(bytes(1));
        assertEquals(bytes(1), take(client, 1));
    }

    @Test
    public void aClosedChannelLeavesItsSelector() throws Exception {
        SelectionKey key = register(server, OP_READ | OP_WRITE);
        assertEquals(1, selector.select());
        server.close();
        assertFalse(key.isValid());
        assertEquals(0, selector.selectNow());
        assertEquals(Set.of(), selector.keys());
        assertEquals(Set.of(), selector.selectedKeys());
        assertEquals(-1, readOne(client));
    }

    @Test
    public void closingOneChannelLeavesTheSelectionWaiting() throws Exception {
        SocketChannel second = own(SocketChannel.open(address));
        register(own(listener.accept()), OP_READ);
        register(server, OP_READ);
        Future<Integer> selection = Support.blocked(selector::select);
        server.close();
        assertEquals(-1, readOne(client));
        Future<Integer> later = Support.blocked(selection::get);
        second.write(bytes(1));
        assertEquals(1, (int) later.get());
    }

    @Test
    public void anInterruptEndsASelectionAndClosesNothing() throws Exception {
        SelectionKey key = register(server, OP_READ);
        assertEquals(0, (int) interrupted(selector::select).get());
        assertTrue(key.isValid());
    }

    @Test
    public void anInterruptClosesABlockedChannel() throws Exception {
        SocketChannel writer = own(SocketChannel.open(address));
        own(listener.accept());
        Callable<?> flood = () -> {
            while (true) {
                writer.write(ByteBuffer.allocate(FLOOD));
            }
        };
        for (Callable<?> job : List.<Callable<?>>of(() -> readOne(server), listener::accept, flood)) {
            Support.failureOf(ClosedChannelException.class, interrupted(job));
        }
        assertFalse(server.isOpen() || listener.isOpen() || writer.isOpen());
        assertEquals(-1, readOne(client));
    }

    @Test
    public void aPendingInterruptClosesOnlyABlockingChannel() throws Exception {
        server.configureBlocking(false);
        Thread.currentThread().interrupt();
        assertEquals(1, server.write(bytes(1)));
        assertThrows(ClosedByInterruptException.class, () -> readOne(client));
        assertTrue(Thread.interrupted());
        assertTrue(server.isOpen());
    }

    @Test
    public void aChannelThatNobodyHoldsStaysConnected() throws Exception {
        SocketChannel second = own(SocketChannel.open(address));
        assertTrue(listener.accept().isConnected());
        System.gc();
        Future<Integer> read = Support.blocked(() -> readOne(second));
        second.close();
        Support.failureOf(ClosedChannelException.class, read);
    }

    @Test
    public void aCloseEndsABlockedCall() throws Exception {
        Future<?> read = Support.blocked(() -> readOne(server));
        Future<?> accept = Support.blocked(listener::accept);
        server.close();
        listener.close();
        // On a slow host the call may not have begun, and then its exception is the superclass.
        Support.failureOf(ClosedChannelException.class, read);
        Support.failureOf(ClosedChannelException.class, accept);
    }

    /** Until Java 19, the streams of {@code Channels} could not do this on the JDK's channels either. */
    @Test
    public void aChannelsStreamsReadAndWriteAtOnce() throws Exception {
        boolean isNew = Runtime.version().feature() >= 19;
        InputStream input = isNew ? Channels.newInputStream(client) : client.socket().getInputStream();
        OutputStream output = isNew ? Channels.newOutputStream(client) : client.socket().getOutputStream();
        byte[] sent = new byte[FLOOD];
        new Random(1).nextBytes(sent);
        Future<byte[]> echo = Support.blocked(() -> input.readNBytes(sent.length));
        Support.blocked(() -> server.socket().getInputStream().transferTo(server.socket().getOutputStream()));
        output.write(sent);
        assertTrue(Arrays.equals(sent, echo.get()));
    }

    @Test
    public void aClientThatHasConnectedIsThereToBeAccepted() throws Exception {
        listener.configureBlocking(false);
        for (int round = 0; round < 200; round++) {
            try (SocketChannel near = SocketChannel.open(address); SocketChannel far = listener.accept()) {
                assertEquals(near.getLocalAddress(), far.getRemoteAddress());
            }
        }
    }

    @Test
    public void halfACloseLeavesTheOtherDirection() throws Exception {
        SelectionKey key = register(server, OP_READ);
        client.write(bytes(1));
        client.shutdownOutput();
        assertThrows(ClosedChannelException.class, () -> client.write(bytes(2)));
        assertEquals(bytes(1), take(server, 1));
        for (int round = 0; round < 2; round++) {
            await(key, OP_READ);
            assertEquals(-1, readOne(server));
        }
        server.write(bytes(3));
        assertEquals(bytes(3), take(client, 1));
    }

    @Test
    public void shuttingInputDownEndsAReadAndASelection() throws Exception {
        Future<Integer> read = Support.blocked(() -> readOne(client));
        client.shutdownInput();
        assertEquals(-1, (int) read.get());
        for (int round = 0; round < 3; round++) {
            assertEquals(1, server.write(bytes(round)));
        }
        register(server, OP_READ);
        Future<Integer> selection = Support.blocked(selector::select);
        server.shutdownInput();
        assertEquals(1, (int) selection.get());
        assertEquals(-1, readOne(server));
    }

    @Test
    public void aLingerOfZeroResetsThePeer() throws Exception {
        SelectionKey key = register(server, OP_READ);
        client.setOption(StandardSocketOptions.SO_LINGER, 0).close();
        await(key, OP_READ);
        assertEquals("Connection reset",
                assertThrows(SocketException.class, () -> readOne(server)).getMessage());
    }

    @Test
    public void closingWithBytesUnreadResetsThePeer() throws Exception {
        client.write(bytes(1, 2));
        assertEquals(bytes(1), take(server, 1));
        server.close();
        assertEquals("Connection reset",
                assertThrows(SocketException.class, () -> readOne(client)).getMessage());
    }

    @Test
    public void aGatherMayNameOneBufferTwice() throws Exception {
        for (ByteBuffer buffer : List.of(bytes(1, 2), ByteBuffer.allocateDirect(2).put(bytes(1, 2)).flip())) {
            assertEquals(4, client.write(new ByteBuffer[] {buffer, buffer}));
            assertEquals(bytes(1, 2, 1, 2), take(server, 4));
        }
    }

    @Test
    public void aKeyIsNotSelectedForAnInterestThatWasWithdrawnDuringTheSelection() throws Exception {
        SelectionKey key = register(server, OP_READ);
        Future<Integer> selection = Support.blocked(selector::select);
        key.interestOps(0);
        client.write(bytes(1));
        Thread.sleep(100);
        selector.wakeup();
        assertEquals(0, (int) selection.get());
    }

    @Test
    public void optionsAreSharedWithTheAdaptor() throws Exception {
        for (SocketChannel channel : List.of(client, server, own(SocketChannel.open()))) {
            assertFalse(channel.getOption(StandardSocketOptions.TCP_NODELAY));
            channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
            assertTrue(channel.socket().getTcpNoDelay());
            channel.socket().setKeepAlive(true);
            assertTrue(channel.getOption(StandardSocketOptions.SO_KEEPALIVE));
            channel.socket().setSoLinger(true, 7);
            assertEquals(7, (int) channel.getOption(StandardSocketOptions.SO_LINGER));
            assertThrows(IllegalArgumentException.class,
                    () -> channel.setOption(StandardSocketOptions.SO_SNDBUF, -1));
            assertThrows(UnsupportedOperationException.class,
                    () -> channel.getOption(StandardSocketOptions.IP_MULTICAST_TTL));
        }
        listener.socket().setReuseAddress(false);
        assertFalse(listener.getOption(StandardSocketOptions.SO_REUSEADDR));
    }

    @Test
    public void theAdaptorsConnectAcceptAndTimeOut() throws Exception {
        ServerSocket front = listener.socket();
        front.setSoTimeout(1);
        assertThrows(SocketTimeoutException.class, front::accept);
        front.setSoTimeout(0);
        SocketChannel channel = own(SocketChannel.open());
        Socket near = channel.socket();
        near.connect(address, 100_000);
        Socket far = own(front.accept());
        assertSame(channel, near.getChannel());
        assertEquals(near.getLocalSocketAddress(), far.getRemoteSocketAddress());
        far.setSoTimeout(1);
        assertThrows(SocketTimeoutException.class, far.getInputStream()::read);
        far.setSoTimeout(0);
        near.getOutputStream().write(new byte[] {-2, 5, 6});
        assertEquals(0xfe, far.getInputStream().read());
        assertEquals(2, far.getInputStream().available());
        assertEquals(bytes(5, 6), take(far.getChannel(), 2));
        channel.configureBlocking(false);
        assertThrows(IllegalBlockingModeException.class, () -> near.getInputStream().read());
        near.close();
        assertFalse(channel.isOpen());
        assertEquals(-1, far.getInputStream().read());
    }

    @Test
    public void aChannelAndASocketAreTheEndsOfOneConnection() throws Exception {
        Socket caller = own(new Socket(LOOPBACK, listener.socket().getLocalPort()));
        talk(own(listener.accept()), caller);
        ServerSocket front = own(new ServerSocket(0, 1, LOOPBACK));
        talk(own(SocketChannel.open(front.getLocalSocketAddress())), own(front.accept()));
    }

    private static void talk(SocketChannel channel, Socket socket) throws IOException {
        assertEquals(channel.getLocalAddress(), socket.getRemoteSocketAddress());
        socket.getOutputStream().write(1);
        assertEquals(bytes(1), take(channel, 1));
        channel.write(bytes(2, 3));
        channel.close();
        assertArrayEquals(new byte[] {2, 3}, socket.getInputStream().readAllBytes());
    }

    @Test
    public void aClosedSocketHasOnlyItsPortLeft() throws Exception {
        Socket socket = new Socket(LOOPBACK, listener.socket().getLocalPort());
        int port = socket.getLocalPort();
        socket.close();
        assertEquals(new InetSocketAddress(port), socket.getLocalSocketAddress());
    }

    @Test
    @SuppressWarnings({"deprecation", "removal"})
    public void aSocketOfUdpsIgnoresTheListenerOnItsPort() throws Exception {
        assumeTrue(Runtime.version().feature() < 25);
        DatagramChannel datagrams = own(DatagramChannel.open()).bind(address);
        own(new Socket(LOOPBACK, listener.socket().getLocalPort(), false)).getOutputStream().write(5);
        ByteBuffer got = ByteBuffer.allocate(2);
        datagrams.receive(got);
        assertEquals(bytes(5), got.flip());
    }

    @Test
    public void anUrgentByteIsDroppedUnlessTheReaderWantsItInline() throws Exception {
        // It is sent before the accept, and so before the reader could have set the option.
        Socket early = own(new Socket(LOOPBACK, listener.socket().getLocalPort()));
        early.getOutputStream().write(1);
        early.sendUrgentData(2);
        early.getOutputStream().write(3);
        SocketChannel accepted = own(listener.accept());
        accepted.socket().setOOBInline(true);
        assertEquals(bytes(1, 2, 3), take(accepted, 3));
        for (int round = 0; round < 3; round++) {
            accepted.write(bytes(4, 5));
            accepted.socket().sendUrgentData(6);
            accepted.write(bytes(7));
            assertArrayEquals(new byte[] {4, 5, 7}, early.getInputStream().readNBytes(3));
        }
        client.socket().sendUrgentData(8);
        assertEquals(0, server.socket().getInputStream().available());
        client.shutdownOutput();
        assertEquals(-1, readOne(server));
    }

    @Test
    public void urgentDataFindsOutThatThePeerHasClosed() throws Exception {
        server.close();
        assertThrows(IOException.class, () -> {
            while (true) {
                client.socket().sendUrgentData(0);
            }
        });
    }

    @Test
    public void aFileIsTransferredToAChannelAndFromOne() throws Exception {
        byte[] content = Support.noise(3_000_000);
        Path original = Files.write(folder.newFile().toPath(), content);
        Path copy = folder.newFile().toPath();
        FileChannel source = own(FileChannel.open(original));
        FileChannel target = own(FileChannel.open(copy, StandardOpenOption.WRITE));
        SelectionKey key = register(client, OP_WRITE);
        Future<?> received = Support.meanwhile(() -> {
            for (long at = 0; at < content.length - 5; ) {
                at += target.transferFrom(server, at, content.length - 5 - at);
            }
            return null;
        });
        for (long at = 5; at < content.length; at += source.transferTo(at, Long.MAX_VALUE, client)) {
            await(key, OP_WRITE);
        }
        received.get();
        assertArrayEquals(Arrays.copyOfRange(content, 5, content.length), Files.readAllBytes(copy));
    }

    @Test
    public void oneSelectorServesEveryKindOfChannel() throws Exception {
        // The agent leaves such a listener on TCP.
        ServerSocketChannel shared = own(ServerSocketChannel.open());
        shared.setOption(StandardSocketOptions.SO_REUSEPORT, true).bind(ANY_PORT);
        SocketChannel plainClient = own(SocketChannel.open(shared.getLocalAddress()));
        SocketChannel plain = own(shared.accept());
        DatagramChannel datagrams = own(DatagramChannel.open()).bind(ANY_PORT);
        Pipe pipe = Pipe.open();
        own(pipe.sink());
        List<SelectableChannel> channels = List.of(server, plain, datagrams, own(pipe.source()));
        List<Callable<?>> writes = List.of(
                () -> client.write(bytes(1)),
                () -> plainClient.write(bytes(1)),
                () -> datagrams.send(bytes(1), datagrams.getLocalAddress()),
                () -> pipe.sink().write(bytes(1)));
        for (SelectableChannel channel : channels) {
            assertSame(channel, register(channel, OP_READ).channel());
        }
        for (int index = 0; index < channels.size(); index++) {
            SelectionKey key = channels.get(index).keyFor(selector);
            Future<Integer> selection = Support.blocked(selector::select);
            writes.get(index).call();
            assertEquals(1, (int) selection.get());
            assertEquals(Set.of(key), selector.selectedKeys());
            assertSame(selector, key.interestOps(0).selector());
            selector.selectedKeys().clear();
        }
        selector.keys().forEach(key -> key.interestOps(OP_READ));
        assertEquals(4, selector.selectNow());
        assertEquals(new HashSet<>(selector.keys()), selector.selectedKeys());
    }
}
