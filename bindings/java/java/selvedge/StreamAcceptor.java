package selvedge;

import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;

/** Where the streams of a server socket or a server channel come in. */
final class StreamAcceptor {
    /** A connection, and who it is from. */
    record Incoming(Connection connection, Greeting greeting) {}

    private final Workers.Place place;
    private final boolean isListed;
    private NativeAnnouncement announcement;
    private int port;

    private StreamAcceptor(Workers.Place place, boolean isListed) {
        this.place = place;
        this.isListed = isListed;
    }

    /** Takes the TCP port for Selvedge's own diallers. A dual wildcard takes IPv4 and IPv6. */
    static StreamAcceptor listed(InetAddress host, int wanted, boolean isDual) throws IOException {
        StreamAcceptor acceptor = null;
        try {
            acceptor = new StreamAcceptor(Workers.ownPlace(), true);
            boolean takesBoth = isDual && host.isAnyLocalAddress();
            acceptor.port = acceptor.place.worker().listen(
                    takesBoth ? "[::]:" + wanted : Ports.hostPort(host, wanted));
        } catch (SelvedgeException failure) {
            if (acceptor != null) {
                acceptor.close();
            }
            throw (IOException) new BindException(failure.getMessage()).initCause(failure);
        }
        try {
            acceptor.announce(host, isDual);
        } catch (SelvedgeException taken) {
            // Clients on this host dial the port instead, and still get shared memory.
        }
        return acceptor;
    }

    /** For this host's clients of a port that is the JDK's. Null if they have to stay on TCP. */
    static StreamAcceptor beside(InetAddress host, int port, boolean isDual) {
        StreamAcceptor acceptor = null;
        try {
            acceptor = new StreamAcceptor(Workers.sharedPlace(), false);
            acceptor.port = port;
            acceptor.announce(host, isDual);
            return acceptor;
        } catch (SelvedgeException failure) {
            if (acceptor != null) {
                acceptor.close();
            }
            PlainSockets.explain(new InetSocketAddress(host, port), failure);
            return null;
        }
    }

    private void announce(InetAddress host, boolean isDual) throws SelvedgeException {
        String where = place.acceptor().port + " " + place.worker().address();
        announcement = new NativeAnnouncement(Ports.announcementOf(host, port, isDual), where);
    }

    /** The TCP port. */
    int port() {
        return port;
    }

    NativeAcceptor source() {
        return place.acceptor();
    }

    /** Null if nobody has come. It never waits. */
    Incoming take() throws SelvedgeException {
        while (true) {
            NativeStream stream = new NativeStream();
            byte[] greeting = place.acceptor().take(stream);
            if (greeting == null) {
                return null;
            }
            try {
                Greeting heard = Greeting.of(ByteBuffer.wrap(greeting));
                if (place.urgent() != null) {
                    stream.urgent = place.urgent().new End(stream.peer(), heard.id());
                }
                return new Incoming(new Connection(stream), heard);
            } catch (IOException stranger) {
                stream.abort();
            }
        }
    }

    /** The name and the port are free on return. Streams that were accepted go on. */
    void close() {
        if (announcement != null) {
            announcement.release();
        }
        place.acceptor().release();
        if (isListed) {
            try {
                place.worker().stopListening();
            } catch (SelvedgeException stopped) {
                // It has no port left to free.
            }
            place.worker().release();
        }
    }
}
