import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.function.LongSupplier;
import java.util.regex.Pattern;

/** The nanoseconds that another JVM's threads have run. {@code ProcessHandle} has only ticks. */
final class ProcessorTime implements LongSupplier {
    static final Pattern COMPILERS = Pattern.compile("C[12] Compiler|Sweeper");
    /** These wake in a JVM that does nothing at all. */
    static final Pattern HOUSEKEEPING = Pattern.compile(
            COMPILERS + "|VM |G1 |GC |Service Thread|Monitor Deflat|Common-Cleaner");

    private final Path threads;
    private final Pattern leftOut;
    /** By thread, so that one which ends keeps its share. */
    private final Map<Path, Long> seen = new HashMap<>();

    ProcessorTime(String pid, Pattern leftOut) {
        threads = Path.of("/proc", pid, "task");
        this.leftOut = leftOut;
    }

    @Override
    public long getAsLong() {
        try (DirectoryStream<Path> all = Files.newDirectoryStream(threads)) {
            for (Path thread : all) {
                read(thread);
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        long sum = seen.values().stream().mapToLong(Long::longValue).sum();
        if (sum == 0) {
            throw new IllegalStateException("this kernel has no schedstat for threads");
        }
        return sum;
    }

    private void read(Path thread) throws IOException {
        try {
            if (!leftOut.matcher(Files.readString(thread.resolve("comm"))).lookingAt()) {
                String times = Files.readString(thread.resolve("schedstat"));
                seen.put(thread, Long.parseLong(times.split(" ")[0]));
            }
        } catch (NoSuchFileException ended) {
            // Its last reading stands.
        }
    }
}
