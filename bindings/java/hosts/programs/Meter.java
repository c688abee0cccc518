import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Adds up the bytes that Selvedge has received in all of a run's JVMs. Each server has this class
 * as a second agent, which locks a file until it has been asked for its count, or has died.
 */
public final class Meter {
    private static final Path FOLDER = Path.of(System.getProperty("meter.folder"));
    private static final Path REQUEST = FOLDER.resolve("request");
    private static final Pattern RECEIVED = Pattern.compile(
            "(?m)^selvedge_bytes_total\\{.*kind=\"stream\",direction=\"received\"} (\\d+)$");

    private Meter() {}

    public static void premain(String options) throws IOException {
        FileChannel file = open(Files.createTempFile(FOLDER, "", ".count"));
        file.lock();
        Thread thread = new Thread(() -> answerWhenAsked(file), "meter");
        thread.setDaemon(true);
        thread.start();
    }

    /** Prints the lines that run-hosts reads. {@code payload} is the least that must have moved. */
    static void report(String answer, long payload) throws Exception {
        long carried = receivedHere();
        Files.createFile(REQUEST);
        try (DirectoryStream<Path> counts = Files.newDirectoryStream(FOLDER, "*.count")) {
            for (Path count : counts) {
                try (FileChannel file = open(count)) {
                    file.lock();
                    ByteBuffer bytes = ByteBuffer.allocate(Long.BYTES);
                    file.read(bytes);
                    carried += bytes.getLong(0);
                }
            }
        }
        System.out.println("answer=" + answer + "\npayload=" + payload + "\ncarried=" + carried);
    }

    static void reportTime(String what, long startNanoseconds) {
        System.out.println("time=" + what + " " + (System.nanoTime() - startNanoseconds) / 1e9);
    }

    private static void answerWhenAsked(FileChannel file) {
        try (file) {
            while (!Files.exists(REQUEST)) {
                Thread.sleep(100);
            }
            file.write(ByteBuffer.allocate(Long.BYTES).putLong(0, receivedHere()));
        } catch (IOException | InterruptedException | ReflectiveOperationException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private static FileChannel open(Path count) throws IOException {
        return FileChannel.open(count, StandardOpenOption.READ, StandardOpenOption.WRITE);
    }

    /** By reflection, so that the programs also run without the jar. */
    private static long receivedHere() throws ReflectiveOperationException {
        try {
            Object page = Class.forName("selvedge.Metrics").getMethod("prometheusOfAll").invoke(null);
            Matcher series = RECEIVED.matcher(page.toString());
            return series.results().mapToLong(it -> Long.parseLong(it.group(1))).sum();
        } catch (ClassNotFoundException noAgent) {
            return 0;
        }
    }
}
