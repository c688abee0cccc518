package selvedge;

/** Describes a message that was sent or received. */
public final class Status {
    private final Peer peer;
    private final long tag;
    private final int length;

    Status(Peer peer, long tag, int length) {
        this.peer = peer;
        this.tag = tag;
        this.length = length;
    }

    /** {@return the other end} */
    public Peer peer() {
        return peer;
    }

    /** {@return the tag as it was sent, ignored bits included} */
    public long tag() {
        return tag;
    }

    /** {@return the number of bytes} */
    public int length() {
        return length;
    }

    @Override
    public String toString() {
        return length + " bytes with tag " + tag + ", " + peer;
    }
}
