import java.util.function.LongSupplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The timed part of a run of benchmarks/nio, whose client counts the bytes that it has checked. */
final class Window {
    static final long WARM_UP_MILLISECONDS = Long.getLong("warm.up.ms", 3000);
    static final long TIMED_MILLISECONDS = Long.getLong("timed.ms", 1000);

    private static final Pattern RECEIVED = Pattern.compile(
            "(?m)^selvedge_bytes_total\\{.*kind=\"stream\",direction=\"received\"} (\\d+)$");

    private Window() {}

    /** Sleeps while other threads work, and prints the line that benchmarks/nio reads. */
    static void report(LongSupplier checkedBytes, LongSupplier serverNanoseconds) throws Exception {
        long busy = -serverNanoseconds.getAsLong();
        long bytes = -checkedBytes.getAsLong();
        long elapsed = -System.nanoTime();
        Thread.sleep(TIMED_MILLISECONDS);
        long total = checkedBytes.getAsLong();
        elapsed += System.nanoTime();
        busy += serverNanoseconds.getAsLong();
        System.out.println("bytes=" + (bytes + total) + " elapsed=" + elapsed + " busy=" + busy
                + " total=" + total + " carried=" + carriedBySelvedge());
    }

    /** A failure on any thread must spoil the run. */
    static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    /** By reflection, so that the program also runs without the jar. */
    private static long carriedBySelvedge() throws ReflectiveOperationException {
        try {
            Object page = Class.forName("selvedge.Metrics").getMethod("prometheusOfAll").invoke(null);
            Matcher series = RECEIVED.matcher(page.toString());
            return series.results().mapToLong(it -> Long.parseLong(it.group(1))).sum();
        } catch (ClassNotFoundException noAgent) {
            return 0;
        }
    }
}
