package selvedge;

import java.nio.ByteBuffer;

/** Keeps a direct buffer's memory from being freed while an operation uses it. */
interface Lease {
    Lease NONE = () -> {};

    /** Throws {@link IllegalStateException} if the memory has been freed already. */
    static Lease on(ByteBuffer buffer) {
        if (buffer == null || !buffer.isDirect()) {
            return NONE;
        }
        Lease ofArena = ArenaLease.on(buffer);
        return ofArena == NONE ? CleanerLease.on(buffer) : ofArena;
    }

    /** Called once, on any thread. */
    void end();
}
