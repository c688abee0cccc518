import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.util.concurrent.Future;
import selvedge.AsyncListener;
import selvedge.AsyncStream;
import selvedge.Endpoint;
import selvedge.Peer;

/** Frees direct buffers that operations are using. It names the JDK's means only by reflection. */
public final class Freeing {
    /** Long enough for freeing to unmap it. */
    private static final int LENGTH = 64 << 20;

    private Freeing() {}

    public static void main(String[] arguments) throws Exception {
        try (Endpoint here = Endpoint.open(); AsyncListener listener = here.bind(1)) {
            Peer self = here.peer(here.address());
            AsyncStream writer = here.openStream(self, 1).get();
            AsyncStream reader = listener.accept().get();
            ByteBuffer[] buffers =
                    {ByteBuffer.allocateDirect(LENGTH), ByteBuffer.allocateDirect(LENGTH)};
            ByteBuffer sent = ByteBuffer.allocateDirect(LENGTH);
            long before = directBytes();
            Future<?> receive = here.receive(1, buffers[0].slice(LENGTH / 2, 100));
            Future<?> read = reader.read(buffers[1]);
            Future<?> send = here.send(self, 2, sent);
            clean(buffers[0], buffers[1], sent);
            assertEquals(before, directBytes());
            here.send(self, 1, ByteBuffer.allocate(100)).get();
            writer.write(ByteBuffer.allocate(100)).get();
            assertEquals(LENGTH, here.receive(2, ByteBuffer.allocate(LENGTH)).get().length());
            for (Future<?> operation : new Future<?>[] {receive, read, send}) {
                operation.get();
            }
            assertEquals(before - 3L * LENGTH, directBytes());
            assertThrows(IllegalStateException.class, () -> here.send(self, 1, sent.clear()));
            System.out.println("cleaners wait");

            Arena arena = Arena.shared();
            receive = here.receive(3, arena.buffer());
            assertThrows(IllegalStateException.class, arena.scope()::close);
            here.send(self, 3, ByteBuffer.allocate(100)).get();
            receive.get();
            arena.scope().close();
            assertThrows(IllegalStateException.class, () -> here.receive(3, arena.buffer()));
            System.out.println("arenas stay open");
        }
    }

    private static long directBytes() {
        return ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
                .mapToLong(BufferPoolMXBean::getTotalCapacity)
                .sum();
    }

    private static void clean(ByteBuffer... buffers) throws ReflectiveOperationException {
        Class<?> unsafe = Class.forName("sun.misc.Unsafe");
        Field instance = unsafe.getDeclaredField("theUnsafe");
        instance.setAccessible(true);
        for (ByteBuffer buffer : buffers) {
            unsafe.getMethod("invokeCleaner", ByteBuffer.class).invoke(instance.get(null), buffer);
        }
    }

    private record Arena(AutoCloseable scope, ByteBuffer buffer) {
        static Arena shared() throws ReflectiveOperationException {
            boolean isIncubating = Runtime.version().feature() == 17;
            String home = isIncubating ? "jdk.incubator.foreign." : "java.lang.foreign.";
            Class<?> scopes = Class.forName(home + (isIncubating ? "ResourceScope" : "Arena"));
            Class<?> segments = Class.forName(home + "MemorySegment");
            Object scope = scopes.getMethod(isIncubating ? "newSharedScope" : "ofShared").invoke(null);
            Object segment = isIncubating
                    ? segments.getMethod("allocateNative", long.class, scopes).invoke(null, LENGTH, scope)
                    : scopes.getMethod("allocate", long.class).invoke(scope, LENGTH);
            return new Arena(
                    (AutoCloseable) scope, (ByteBuffer) segments.getMethod("asByteBuffer").invoke(segment));
        }
    }
}
