package selvedge;

import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;

/** What an endpoint had done at one moment. No count ever goes down. */
public final class Metrics {
    private final String worker;
    private final Counts total;
    private final Map<Peer, Counts> peers = new LinkedHashMap<>();

    /** The library gives a line for the worker, and one for each peer. Each starts with its subject. */
    Metrics(NativeEndpoint owner, String described) {
        String[] lines = described.split("\n");
        String[] first = lines[0].split(" ");
        worker = first[0];
        total = new Counts(first);
        for (int line = 1; line < lines.length; line++) {
            String[] words = lines[line].split(" ");
            peers.put(new Peer(owner, Long.parseUnsignedLong(words[0])), new Counts(words));
        }
    }

    /**
     * {@return the metrics of all this JVM's open endpoints, as one page of Prometheus's text format}
     * That includes those behind sockets and the agent.
     */
    public static String prometheusOfAll() {
        return NativeEndpoint.prometheusOfAll();
    }

    /** {@return the identity by which its peers' errors name the endpoint} */
    public String worker() {
        return worker;
    }

    /** {@return the time since the endpoint was opened} */
    public Duration uptime() {
        return Duration.ofNanos(total.get("uptime"));
    }

    /** {@return the sums over every peer that it has had} */
    public Counts total() {
        return total;
    }

    /** {@return the peers that it has or wants a link with} */
    public Map<Peer, Counts> peers() {
        return Collections.unmodifiableMap(peers);
    }

    /** {@return how many links have come up, whichever side dialled} */
    public long peersArrived() {
        return total.get("peers_arrived");
    }

    /** {@return how many peers have died or could not be reached} */
    public long peersFailed() {
        return total.get("peers_failed");
    }

    /** {@return the counts, for people} */
    @Override
    public String toString() {
        return "Worker " + worker + " " + total + " " + peers;
    }
}
