package selvedge;

/** How a peer is reached, and why. */
public final class Path {
    private final String transport;
    private final String text;

    /** The library gives the transport's name, a space, and the text. */
    Path(String described) {
        int space = described.indexOf(' ');
        transport = described.substring(0, space);
        text = described.substring(space + 1);
    }

    /**
     * {@return the transport on this side} It is {@code shm}, {@code verbs}, {@code uring},
     * {@code epoll} or {@code local}. Later releases may add others.
     */
    public String transport() {
        return transport;
    }

    /** {@return one line for people, with the reason for each better way that is not used} */
    @Override
    public String toString() {
        return text;
    }
}
