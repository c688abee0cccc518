package selvedge;

/** A Unix socket that gives a worker's address to this user's other processes. */
final class NativeAnnouncement extends NativeObject {
    NativeAnnouncement(String name, String address) throws SelvedgeException {
        make(name, address);
    }

    /** The address that is announced under a name, or an empty string if none comes in time. */
    static native String ask(String name, long nanoseconds);

    /** Whether one of this user's has the name. It never waits. */
    static native boolean exists(String name);

    private native void make(String name, String address) throws SelvedgeException;
}
