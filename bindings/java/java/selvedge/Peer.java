package selvedge;

/** Another endpoint, as one endpoint knows it. It stands for one link, and ends with that. */
public final class Peer {
    private final NativeEndpoint owner;
    private final long bits;

    Peer(NativeEndpoint owner, long bits) {
        this.owner = owner;
        this.bits = bits;
    }

    long bitsFor(NativeEndpoint user) {
        if (user != owner) {
            throw new IllegalArgumentException(
                    "the peer belongs to another endpoint; get one from this endpoint's peer or dial");
        }
        return bits;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Peer peer && peer.owner == owner && peer.bits == bits;
    }

    @Override
    public int hashCode() {
        return Long.hashCode(bits);
    }

    @Override
    public String toString() {
        return "Peer " + Long.toHexString(bits);
    }
}
