package selvedge;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * Sends tagged messages and opens streams, on a progress thread of its own.
 *
 * <p>An operation uses a buffer's remaining bytes and moves its position past them. Leave the buffer
 * alone until the future is done. A direct buffer is used in place, and any other is copied.
 * Meanwhile its arena cannot be closed, and its cleaner is put off. As with the JDK's channels,
 * nothing guards against {@code Unsafe.freeMemory}. A confined scope of Java 17's incubator API is
 * not held open either.
 *
 * <p>Futures fail with a {@link SelvedgeException}. {@code cancel} and {@code orTimeout} on the
 * future that a method gave end its operation, and hand the buffer back. If the operation ended
 * first, its own result stands, so a receive never loses a message that way. A call on a closed
 * object fails, and cannot crash the JVM.
 *
 * <p>Under a security manager, {@code open} needs {@code SocketPermission "*",
 * "connect,listen,accept"}.
 */
public final class Endpoint implements AutoCloseable {
    private final NativeEndpoint worker;
    private final Address address;

    private Endpoint(NativeEndpoint worker) throws SelvedgeException {
        this.worker = worker;
        address = new Address(worker.address());
    }

    /**
     * {@return an endpoint with the environment's settings}
     *
     * @throws SelvedgeException if a setting is bad, or the system refuses what it needs
     */
    public static Endpoint open() throws SelvedgeException {
        return open(Map.of());
    }

    /**
     * {@return an endpoint with settings of the program's own, which the environment overrides}
     *
     * @param settings the names of {@code SELVEDGE_*} variables, with or without that prefix
     * @throws SelvedgeException if a setting is bad, or the system refuses what it needs
     */
    public static Endpoint open(Map<String, String> settings) throws SelvedgeException {
        Privilege.checkAnySocket();
        return new Endpoint(new NativeEndpoint(settings));
    }

    /** {@return what a peer needs in order to reach this endpoint, which includes a secret} */
    public Address address() {
        return address;
    }

    /**
     * {@return the peer at an address, whose link is made on first use}
     *
     * @param address another endpoint's, or this one's
     * @throws SelvedgeException if the endpoint is closed
     */
    public Peer peer(Address address) throws SelvedgeException {
        return new Peer(worker, worker.peer(address.toText()));
    }

    /**
     * Lets peers {@link #dial} this endpoint. Those on other hosts need its {@code SELVEDGE_KEY}.
     *
     * @param hostPort such as {@code 0.0.0.0:7000}; port 0 takes a free one
     * @return the TCP port
     * @throws SelvedgeException if that cannot be bound
     */
    public int listen(String hostPort) throws SelvedgeException {
        return worker.listen(Objects.requireNonNull(hostPort));
    }

    /**
     * {@return the peer that listens at a port, once there is a link}
     *
     * @param hostPort such as {@code node1:7000}
     */
    public CompletableFuture<Peer> dial(String hostPort) {
        Objects.requireNonNull(hostPort);
        return NativeTransfer.start(transfer -> transfer.dial(worker, hostPort),
                (peer, tag, length) -> new Peer(worker, peer));
    }

    /**
     * Sends a message. A long one is done only once a receive has it.
     *
     * @param to the receiver
     * @param tag what receives match it by
     * @param bytes the message
     * @return what was sent
     */
    public CompletableFuture<Status> send(Peer to, long tag, ByteBuffer bytes) {
        long peer = to.bitsFor(worker);
        Span span = Span.toSend(bytes);
        return NativeTransfer.start(
                transfer -> transfer.send(
                        worker, peer, tag, span.direct(), span.array(), span.offset(), span.length()),
                bytes, Span.NONE, advancing(bytes));
    }

    /**
     * Receives the oldest message with a tag, from any peer.
     *
     * @param tag the tag
     * @param buffer where the message goes
     * @return what was received
     */
    public CompletableFuture<Status> receive(long tag, ByteBuffer buffer) {
        return receive(null, tag, 0, buffer);
    }

    /**
     * Receives the oldest message that matches. Receives match in the order of their calls.
     *
     * @param from the sender, or null for any; the receive fails if this peer closes or dies
     * @param tag the tag
     * @param ignored the tag's bits to leave out of the comparison
     * @param buffer where the message goes
     * @return what was received
     */
    public CompletableFuture<Status> receive(Peer from, long tag, long ignored, ByteBuffer buffer) {
        long peer = from == null ? 0 : from.bitsFor(worker);
        Span span = Span.toFill(buffer);
        return NativeTransfer.start(
                transfer -> transfer.receive(worker, from == null, peer, tag, ignored,
                        span.direct(), span.array(), span.offset(), span.length()),
                buffer, span, advancing(buffer));
    }

    private NativeTransfer.Ending<Status> advancing(ByteBuffer buffer) {
        return (peer, tag, length) -> {
            buffer.position(buffer.position() + length);
            return new Status(new Peer(worker, peer), tag, length);
        };
    }

    /**
     * {@return a listener for the streams that peers open to a port}
     *
     * @param port one of this endpoint's own, which are not TCP's; 0 takes a free one
     * @throws SelvedgeException if the port is taken
     */
    public AsyncListener bind(int port) throws SelvedgeException {
        return new AsyncListener(worker, new NativeListener(worker, port));
    }

    /**
     * {@return a stream to a peer's listener}
     *
     * @param to the peer
     * @param port the listener's
     */
    public CompletableFuture<AsyncStream> openStream(Peer to, int port) {
        return NativeOpening.open(
                worker, to.bitsFor(worker), port, stream -> new AsyncStream(worker, stream));
    }

    /**
     * {@return how a peer is reached and why, once it has had a link}
     *
     * @param peer the peer
     * @throws SelvedgeException if the endpoint is closed
     */
    public Optional<Path> path(Peer peer) throws SelvedgeException {
        return Optional.ofNullable(worker.path(peer.bitsFor(worker))).map(Path::new);
    }

    /**
     * {@return what this endpoint has done so far, in all and with each present peer}
     *
     * @throws SelvedgeException if the endpoint is closed
     */
    public Metrics metrics() throws SelvedgeException {
        return new Metrics(worker, worker.metrics());
    }

    /**
     * {@return the same in Prometheus's text format} {@link Metrics#prometheusOfAll} covers the JVM.
     *
     * @throws SelvedgeException if the endpoint is closed
     */
    public String prometheus() throws SelvedgeException {
        return worker.prometheus();
    }

    /**
     * Delivers what was sent to a peer, and ends the link with its streams.
     *
     * @param peer the peer
     * @return done once the peer has it all
     */
    public CompletableFuture<Void> closePeer(Peer peer) {
        long bits = peer.bitsFor(worker);
        return NativeTransfer.start(
                transfer -> transfer.closePeer(worker, bits), (other, tag, length) -> null);
    }

    /** Waits up to {@code SELVEDGE_LINGER} for what was sent, and then ends every operation. */
    @Override
    public void close() {
        worker.stop();
    }
}
