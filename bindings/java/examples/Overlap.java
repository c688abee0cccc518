import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import selvedge.Endpoint;
import selvedge.Peer;
import selvedge.Status;

/**
 * Times a transfer that is waited for before computing, against one that goes on meanwhile.
 *
 * <pre>java -cp selvedge.jar Overlap.java [MEBIBYTES]</pre>
 */
public final class Overlap {
    private static final int ROUNDS = 21;

    private Overlap() {}

    public static void main(String[] arguments) throws Exception {
        int size = (arguments.length > 0 ? Integer.parseInt(arguments[0]) : 32) << 20;
        ByteBuffer out = ByteBuffer.allocateDirect(size);
        ByteBuffer in = ByteBuffer.allocateDirect(size);
        try (Endpoint sender = Endpoint.open(); Endpoint receiver = Endpoint.open()) {
            Peer peer = sender.peer(receiver.address());
            Runnable nothing = () -> {};
            Round round = (during, after) -> {
                long start = System.nanoTime();
                out.clear().putLong(size - Long.BYTES, start);
                CompletableFuture<Status> received = receiver.receive(0, in.clear());
                CompletableFuture<Status> sent = sender.send(peer, 0, out);
                during.run();
                CompletableFuture.allOf(sent, received).join();
                after.run();
                if (in.getLong(size - Long.BYTES) != start) {
                    throw new IllegalStateException("the wrong message arrived");
                }
                return System.nanoTime() - start;
            };

            long transfer = median(round, nothing, nothing);
            long steps = stepsThatTake(transfer);
            Runnable work = () -> compute(steps);
            System.out.println(sender.path(peer).orElseThrow());
            System.out.printf("transfer alone %8.2f ms%n", transfer / 1e6);
            System.out.printf("synchronous    %8.2f ms%n", median(round, nothing, work) / 1e6);
            System.out.printf("overlapped     %8.2f ms%n", median(round, work, nothing) / 1e6);
        }
    }

    private interface Round {
        long nanoseconds(Runnable during, Runnable after);
    }

    private static long median(Round round, Runnable during, Runnable after) {
        long[] times = new long[ROUNDS];
        Arrays.setAll(times, index -> round.nanoseconds(during, after));
        Arrays.sort(times);
        return times[ROUNDS / 2];
    }

    private static long stepsThatTake(long nanoseconds) {
        long steps = 20_000_000;
        compute(steps);
        long start = System.nanoTime();
        compute(steps);
        return steps * nanoseconds / (System.nanoTime() - start);
    }

    private static volatile long result;

    private static void compute(long steps) {
        long state = result | 1;
        for (long step = 0; step < steps; step++) {
            state ^= state << 13;
            state ^= state >>> 7;
        }
        result = state;
    }
}
