package selvedge;

import java.io.IOException;

/** Why an operation failed. Its message names the cause and, where there is one, the remedy. */
public final class SelvedgeException extends IOException {
    private static final long serialVersionUID = 1;

    /** The class of a failure, for programs to act on. Later releases may add more. */
    public enum Kind {
        /** The message was longer than the buffer, which has its first bytes. */
        TRUNCATED,
        /** The operation was ended early. The message says whether it may have taken effect. */
        CANCELLED,
        /** A time limit passed. */
        TIMED_OUT,
        /** The sender cancelled the message after this receive had matched it. */
        WITHDRAWN,
        /** The endpoint, link, listener or stream was closed on this side. */
        CLOSED,
        /** The peer closed the link or the stream in good order. */
        PEER_CLOSED,
        /** The peer died, could no longer be reached, or broke the protocol. */
        PEER_FAILED,
        /** No link could be made, or nothing listens on the port. */
        UNREACHABLE,
        /** The peer answered, but turned this side away. */
        REFUSED,
        /** An argument cannot be used. */
        INVALID_INPUT,
        /** A setting has a value that cannot be used. */
        INVALID_SETTING,
        /** Memory could not be allocated. */
        OUT_OF_MEMORY,
        /** The operating system refused something else that was needed. */
        SYSTEM,
        /** A fault in the library. */
        INTERNAL,
        /** The peer aborted the stream, or never accepted it. */
        RESET
    }

    private final Kind kind;

    SelvedgeException(Kind kind, String message) {
        super(message);
        this.kind = kind;
    }

    /** The library calls this one. */
    SelvedgeException(String kind, String message) {
        this(Kind.valueOf(kind), message);
    }

    /** {@return the class of the failure} */
    public Kind kind() {
        return kind;
    }
}
