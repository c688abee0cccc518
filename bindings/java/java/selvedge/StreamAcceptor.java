package selvedge;

import java.io.EOFException;
import java.io.IOException;
import java.net.InetAddress;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;

/** Where a server socket's streams come in. It has a worker of its own, which they outlast. */
final class StreamAcceptor {
    /** A stream, and who it is from. */
    record Incoming(NativeStream stream, Greeting greeting) {}

    /** A client greets at once, so one that takes this long is stopped, and holds up the others. */
    private static final int GREETING_SECONDS = 5;

    private final NativeEndpoint worker;
    private final NativeListener listener;
    private NativeAnnouncement announcement;

    StreamAcceptor() throws SelvedgeException {
        worker = new NativeEndpoint(Dialler.SETTINGS);
        listener = new NativeListener(worker, Greeting.PORT);
    }

    /** Takes the TCP port for Selvedge's own diallers, and gives its number. */
    int listen(InetAddress host, int port) throws SelvedgeException {
        boolean isDual = host.isAnyLocalAddress() && Ports.hasIpv6();
        return worker.listen(isDual ? "[::]:" + port : Ports.hostPort(host, port));
    }

    void announce(InetAddress host, int port) throws SelvedgeException {
        announcement = new NativeAnnouncement(Ports.announcementOf(host, port), worker.address());
    }

    /** Gives null for a stream whose client did not greet. */
    CompletableFuture<Incoming> next() {
        return NativeOpening.accept(listener, stream -> stream).thenCompose(stream ->
                hear(stream, ByteBuffer.allocate(Greeting.LENGTH)).handle((greeting, failure) -> {
                    if (failure == null) {
                        return new Incoming(stream, greeting);
                    }
                    stream.abort();
                    return null;
                }));
    }

    private static CompletableFuture<Greeting> hear(NativeStream stream, ByteBuffer heard) {
        return stream.readSome(heard).orTimeout(GREETING_SECONDS, TimeUnit.SECONDS).thenCompose(count -> {
            try {
                if (count < 0) {
                    throw new EOFException();
                }
                return heard.hasRemaining()
                        ? hear(stream, heard)
                        : CompletableFuture.completedFuture(Greeting.of(heard.flip()));
            } catch (IOException failure) {
                throw new CompletionException(failure);
            }
        });
    }

    /** The name and the port are free on return. */
    void close() {
        if (announcement != null) {
            announcement.release();
        }
        listener.release();
        try {
            worker.stopListening();
        } catch (SelvedgeException stopped) {
            // It has no port left to free.
        }
        worker.release();
    }
}
