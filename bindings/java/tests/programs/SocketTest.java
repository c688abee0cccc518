import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.io.InputStream;
import java.net.BindException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.net.StandardSocketOptions;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Future;
import javax.net.ServerSocketFactory;
import javax.net.SocketFactory;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;
import selvedge.SelvedgeServerSocketFactory;
import selvedge.SelvedgeSocketFactory;

/** One set of expectations for the JDK's sockets and ours. Under the agent, both are ours. */
@RunWith(Parameterized.class)
public final class SocketTest {
    private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

    @Rule public final Timeout timeout = Timeout.seconds(120);
    private final SocketFactory clients;
    private final ServerSocketFactory servers;
    private ServerSocket listener;
    private Socket client;
    private Socket server;

    @Parameterized.Parameters(name = "{0}")
    public static List<String> kinds() {
        return List.of("jdk", "selvedge");
    }

    public SocketTest(String kind) {
        boolean isOurs = kind.equals("selvedge");
        clients = isOurs ? new SelvedgeSocketFactory() : SocketFactory.getDefault();
        servers = isOurs ? new SelvedgeServerSocketFactory() : ServerSocketFactory.getDefault();
    }

    @Before
    public void connect() throws IOException {
        listener = servers.createServerSocket(0, 200, LOOPBACK);
        client = clients.createSocket(LOOPBACK, listener.getLocalPort());
        server = listener.accept();
    }

    @After
    public void close() throws IOException {
        client.close();
        server.close();
        listener.close();
    }

    @Test
    public void everyLengthArrivesBothWays() throws Exception {
        for (int length : new int[] {1, 255, 256, 257, 4096, 65_537, 5_000_000}) {
            byte[] sent = Support.noise(length + 3);
            Future<?> echo = Support.meanwhile(() -> {
                client.getOutputStream().write(sent, 2, length);
                return null;
            });
            byte[] got = new byte[length + 3];
            assertEquals(length, server.getInputStream().readNBytes(got, 1, length));
            echo.get();
            assertTrue(Arrays.equals(sent, 2, length + 2, got, 1, length + 1));
            assertEquals(0, got[0] | got[length + 1]);
            server.getOutputStream().write(0xfe);
            assertEquals(0xfe, client.getInputStream().read());
        }
    }

    @Test
    public void bothEndsAgreeOnTheAddresses() throws IOException {
        assertEquals(client.getLocalSocketAddress(), server.getRemoteSocketAddress());
        assertEquals(listener.getLocalSocketAddress(), client.getRemoteSocketAddress());
        assertEquals(listener.getLocalSocketAddress(), server.getLocalSocketAddress());
        assertTrue(client.getLocalPort() > 0 && server.isConnected() && server.isBound());
        InetAddress other = InetAddress.getByName("127.0.0.9");
        try (Socket bound = clients.createSocket(LOOPBACK, listener.getLocalPort(), other, 0);
                Socket accepted = listener.accept()) {
            assertEquals(new InetSocketAddress(other, bound.getLocalPort()), accepted.getRemoteSocketAddress());
        }
    }

    @Test
    public void aWildcardListenerTakesAnyLocalAddress() throws IOException {
        try (ServerSocket any = servers.createServerSocket(0);
                Socket near = clients.createSocket("127.0.0.7", any.getLocalPort());
                Socket accepted = any.accept()) {
            assertTrue(any.getInetAddress().isAnyLocalAddress());
            assertEquals(near.getRemoteSocketAddress(), accepted.getLocalSocketAddress());
        }
    }

    @Test
    public void aReadTimesOutAndTheSocketGoesOn() throws IOException {
        client.setSoTimeout(50);
        long start = System.nanoTime();
        Exception late = assertThrows(SocketTimeoutException.class, client.getInputStream()::read);
        assertTrue(System.nanoTime() - start >= 45_000_000);
        assertEquals("Read timed out", late.getMessage());
        client.setSoTimeout(0);
        server.getOutputStream().write(7);
        assertEquals(7, client.getInputStream().read());
    }

    @Test
    public void aTimeoutSetBeforeConnectingHolds() throws IOException {
        try (Socket early = clients.createSocket()) {
            early.setSoTimeout(20);
            early.connect(listener.getLocalSocketAddress(), 60_000);
            assertThrows(SocketTimeoutException.class, early.getInputStream()::read);
        }
    }

    @Test
    public void anAcceptTimesOutAndLosesNoClient() throws IOException {
        listener.setSoTimeout(20);
        assertEquals("Accept timed out", assertThrows(SocketTimeoutException.class, listener::accept).getMessage());
        listener.setSoTimeout(0);
        try (Socket late = clients.createSocket(LOOPBACK, listener.getLocalPort());
                Socket accepted = listener.accept()) {
            assertEquals(late.getLocalPort(), accepted.getPort());
            assertEquals(0, accepted.getSoTimeout());
        }
    }

    @Test
    public void halfCloseLeavesTheOtherWayOpen() throws IOException {
        client.getOutputStream().write(new byte[] {1, 2});
        client.shutdownOutput();
        assertArrayEquals(new byte[] {1, 2}, server.getInputStream().readAllBytes());
        assertEquals(-1, server.getInputStream().read());
        server.getOutputStream().write(3);
        assertEquals(3, client.getInputStream().read());
    }

    @Test
    public void aWriteAfterShutdownFails() throws IOException {
        var output = client.getOutputStream();
        client.shutdownOutput();
        assertThrows(SocketException.class, () -> output.write(1));
    }

    @Test
    public void shuttingTheInputEndsReadsAndSparesThePeer() throws Exception {
        InputStream input = server.getInputStream();
        server.shutdownInput();
        client.getOutputStream().write(1);
        client.getOutputStream().write(2);
        assertEquals(-1, input.read());
        assertEquals(0, input.available());
        Future<Integer> reader = Support.blocked(client.getInputStream()::read);
        client.shutdownInput();
        assertEquals(-1, (int) reader.get());
    }

    @Test
    public void availableCountsWhatHasArrived() throws IOException {
        InputStream input = server.getInputStream();
        assertEquals(0, input.available());
        client.getOutputStream().write(new byte[1000]);
        while (input.available() < 1000) {
            Thread.yield();
        }
        assertEquals(400, input.read(new byte[400]));
        assertEquals(100, input.skip(100));
        assertEquals(500, input.available());
        assertEquals(0, input.read(new byte[0]));
        assertThrows(IndexOutOfBoundsException.class, () -> input.read(new byte[4], 3, 2));
    }

    @Test
    public void closeDrainsToAReaderThatComesLater() throws Exception {
        byte[] sent = Support.noise(6_000_000);
        listener.close();
        Future<?> writer = Support.meanwhile(() -> {
            server.getOutputStream().write(sent);
            server.close();
            return null;
        });
        InputStream input = client.getInputStream();
        byte[] first = input.readNBytes(sent.length - 60_000);
        writer.get();
        assertArrayEquals(Arrays.copyOf(sent, first.length), first);
        assertArrayEquals(Arrays.copyOfRange(sent, first.length, sent.length), input.readAllBytes());
    }

    @Test
    public void aClientMayWriteAndCloseBeforeItIsAccepted() throws IOException {
        try (Socket hasty = clients.createSocket(LOOPBACK, listener.getLocalPort())) {
            hasty.getOutputStream().write(9);
        }
        try (Socket accepted = listener.accept()) {
            assertArrayEquals(new byte[] {9}, accepted.getInputStream().readAllBytes());
        }
    }

    @Test
    public void writesToAClosedPeerFailButForTheFirst() throws IOException {
        server.close();
        assertEquals(-1, client.getInputStream().read());
        client.getOutputStream().write(1);
        assertThrows(SocketException.class, () -> {
            while (true) {
                client.getOutputStream().write(1);
            }
        });
    }

    @Test
    public void anAbortiveCloseResetsEitherEnd() throws Exception {
        Future<?> reader = Support.blocked(server.getInputStream()::read);
        client.setSoLinger(true, 0);
        client.close();
        assertEquals("Connection reset", Support.failureOf(SocketException.class, reader).getMessage());
        try (Socket other = clients.createSocket(LOOPBACK, listener.getLocalPort())) {
            try (Socket accepted = listener.accept()) {
                accepted.setOption(StandardSocketOptions.SO_LINGER, 0);
                accepted.getOutputStream().write(Support.noise(1000));
            }
            assertReset(other);
            assertThrows(SocketException.class, () -> other.getOutputStream().write(1));
        }
    }

    @Test
    public void aClientThatIsNeverAcceptedIsReset() throws IOException {
        // An accept that has timed out goes on in the background, and takes the first.
        listener.setSoTimeout(1);
        assertThrows(SocketTimeoutException.class, listener::accept);
        try (Socket first = clients.createSocket(LOOPBACK, listener.getLocalPort());
                Socket second = clients.createSocket(LOOPBACK, listener.getLocalPort())) {
            listener.close();
            assertReset(first);
            assertReset(second);
        }
    }

    @Test
    public void aCloseWithUnreadInputEndsAfterWhatWasWritten() throws IOException {
        client.getOutputStream().write(1);
        while (server.getInputStream().available() == 0) {
            Thread.yield();
        }
        server.getOutputStream().write(2);
        server.close();
        assertArrayEquals(new byte[] {2}, client.getInputStream().readAllBytes());
    }

    private static void assertReset(Socket socket) throws IOException {
        Exception reset = assertThrows(SocketException.class, socket.getInputStream()::readAllBytes);
        assertEquals("Connection reset", reset.getMessage());
    }

    @Test
    public void closeWakesReadersWritersAndAcceptors() throws Exception {
        Future<?> reader = Support.blocked(client.getInputStream()::read);
        Future<?> writer = Support.blocked(() -> {
            client.getOutputStream().write(new byte[64 << 20]);
            return null;
        });
        Future<?> acceptor = Support.blocked(listener::accept);
        client.close();
        listener.close();
        for (Future<?> woken : List.of(reader, writer, acceptor)) {
            assertEquals("Socket closed", Support.failureOf(SocketException.class, woken).getMessage());
        }
    }

    @Test
    public void everyCallAfterCloseThrows() throws IOException {
        var input = client.getInputStream();
        var output = client.getOutputStream();
        input.close();
        assertTrue(client.isClosed());
        client.close();
        assertThrows(SocketException.class, input::read);
        assertThrows(SocketException.class, input::available);
        assertThrows(SocketException.class, () -> output.write(1));
        assertThrows(SocketException.class, client::shutdownOutput);
        assertThrows(SocketException.class, () -> client.setSoTimeout(1));
        listener.close();
        assertThrows(SocketException.class, listener::accept);
    }

    @Test
    public void anInterruptDisturbsNothing() throws IOException {
        Thread.currentThread().interrupt();
        try (Socket other = clients.createSocket(LOOPBACK, listener.getLocalPort());
                Socket accepted = listener.accept()) {
            other.getOutputStream().write(5);
            assertEquals(5, accepted.getInputStream().read());
        }
        assertTrue(Thread.interrupted());
    }

    @Test
    public void aPortIsHeldUntilItsListenerCloses() throws IOException {
        int port = listener.getLocalPort();
        assertThrows(BindException.class, () -> servers.createServerSocket(port, 1, LOOPBACK));
        listener.close();
        assertThrows(ConnectException.class, () -> clients.createSocket(LOOPBACK, port));
        client.getOutputStream().write(1);
        assertEquals(1, server.getInputStream().read());
        listener = servers.createServerSocket(port, 1, LOOPBACK);
        try (Socket again = clients.createSocket(LOOPBACK, port); Socket accepted = listener.accept()) {
            assertEquals(again.getLocalPort(), accepted.getPort());
        }
    }

    @Test
    public void misuseIsRefused() throws IOException {
        assertThrows(SocketException.class, () -> client.connect(listener.getLocalSocketAddress()));
        assertThrows(IllegalArgumentException.class, () -> client.setSoTimeout(-1));
        try (Socket idle = clients.createSocket(); ServerSocket unbound = servers.createServerSocket()) {
            assertThrows(SocketException.class, idle::getInputStream);
            assertThrows(SocketException.class, unbound::accept);
            var nowhere = InetSocketAddress.createUnresolved("nowhere.invalid", 1);
            assertThrows(UnknownHostException.class, () -> idle.connect(nowhere));
        }
    }

    @Test
    public void optionsAreKept() throws IOException {
        for (Socket socket : List.of(client, server)) {
            assertFalse(socket.getTcpNoDelay());
            assertEquals(-1, socket.getSoLinger());
            socket.setTcpNoDelay(true);
            socket.setSoLinger(true, 3);
            socket.setOption(StandardSocketOptions.SO_KEEPALIVE, true);
            assertTrue(socket.getOption(StandardSocketOptions.TCP_NODELAY) && socket.getKeepAlive());
            assertEquals(3, socket.getSoLinger());
            assertTrue(socket.getSendBufferSize() > 0);
        }
    }

    @Test
    public void severalThreadsAcceptEachClientOnce() throws Exception {
        List<Future<List<Integer>>> acceptors = new ArrayList<>();
        for (int thread = 0; thread < 4; thread++) {
            acceptors.add(Support.meanwhile(() -> {
                List<Integer> heard = new ArrayList<>();
                while (heard.size() < 25) {
                    try (Socket accepted = listener.accept()) {
                        heard.add(accepted.getInputStream().read());
                    }
                }
                return heard;
            }));
        }
        for (int number = 0; number < 100; number++) {
            try (Socket one = clients.createSocket(LOOPBACK, listener.getLocalPort())) {
                one.getOutputStream().write(number);
            }
        }
        Set<Integer> heard = new HashSet<>();
        for (Future<List<Integer>> acceptor : acceptors) {
            heard.addAll(acceptor.get());
        }
        assertEquals(100, heard.size());
    }
}
