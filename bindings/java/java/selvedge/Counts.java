package selvedge;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** What an endpoint has done with one peer, or with all. Bytes are payload. */
public final class Counts {
    /** A kind of operation. Later releases may add more. */
    public enum Traffic {
        /** Tagged messages. */
        TAGGED,
        /** Active messages that want no reply. */
        ACTIVE,
        /** Those that want one. */
        CALL,
        /** The answers to calls, refusals included. */
        REPLY,
        /** The program's writes to streams, and its reads from them. */
        STREAM,
        /** Puts. */
        PUT,
        /** Gets. */
        GET,
        /** Atomics. */
        ATOMIC,
        /** Lists of puts or gets. */
        LIST,
        /** The messages that collectives are made of. */
        COLLECTIVE
    }

    private final Map<String, Long> counts = new LinkedHashMap<>();

    /** After the first word come names and numbers in turn. What is left out is zero. */
    Counts(String[] words) {
        for (int at = 1; at < words.length; at += 2) {
            counts.put(words[at], Long.parseUnsignedLong(words[at + 1]));
        }
    }

    long get(String name) {
        return counts.getOrDefault(name, 0L);
    }

    private long get(String group, Enum<?> kind) {
        return get(group + "." + kind.name().toLowerCase(Locale.ROOT));
    }

    /**
     * {@return how many operations this side began}
     *
     * @param kind which operations
     */
    public long sent(Traffic kind) {
        return get("sent", kind);
    }

    /**
     * {@return how many the peer began}
     *
     * @param kind which operations
     */
    public long received(Traffic kind) {
        return get("received", kind);
    }

    /**
     * {@return the bytes that went to the peer}
     *
     * @param kind which operations
     */
    public long bytesSent(Traffic kind) {
        return get("bytes_sent", kind);
    }

    /**
     * {@return the bytes that came from it}
     *
     * @param kind which operations
     */
    public long bytesReceived(Traffic kind) {
        return get("bytes_received", kind);
    }

    /**
     * {@return how many operations failed}
     *
     * @param kind their error's
     */
    public long errors(SelvedgeException.Kind kind) {
        return get("errors", kind);
    }

    /** {@return how many streams this side opened} */
    public long streamsOpened() {
        return get("streams_opened");
    }

    /** {@return how many streams the peer opened} */
    public long streamsAccepted() {
        return get("streams_accepted");
    }

    /** {@return how often sending stopped for lack of credit} */
    public long creditStalls() {
        return get("credit_stalls");
    }

    /** {@return for how long it stopped in all} */
    public Duration creditWait() {
        return Duration.ofNanos(get("credit_wait"));
    }

    /** {@return how many short messages went by rendezvous, since the peer had no more credit} */
    public long sentWithoutCredit() {
        return get("sent_without_credit");
    }

    /** {@return how many messages arrived before any receive wanted them} */
    public long unexpected() {
        return get("unexpected");
    }

    /** {@return how often a link went on after losing a lane or a queue pair} */
    public long failovers() {
        return get("failovers");
    }

    /** {@return those that are not zero, for people} */
    @Override
    public String toString() {
        return counts.toString();
    }
}
