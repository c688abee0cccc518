/** Repeats a step, first to let the JIT settle and then against the clock. */
final class Stopwatch {
    private static final long WARM_UP_NANOSECONDS = 2_500_000_000L;
    private static final long TIMED_NANOSECONDS = 500_000_000L;
    private static final int STEPS_BETWEEN_LOOKS = 16;

    interface Step {
        void take() throws Exception;
    }

    private Stopwatch() {}

    /** Prints the line that benchmarks/compare reads. */
    static void report(int messagesPerStep, Step step) throws Exception {
        repeat(step, WARM_UP_NANOSECONDS);
        long start = System.nanoTime();
        long steps = repeat(step, TIMED_NANOSECONDS);
        double seconds = (System.nanoTime() - start) / 1e9;
        System.out.println("messages=" + steps * messagesPerStep + " seconds=" + seconds);
    }

    private static long repeat(Step step, long nanoseconds) throws Exception {
        long steps = 0;
        for (long start = System.nanoTime(); System.nanoTime() - start < nanoseconds; ) {
            for (int index = 0; index < STEPS_BETWEEN_LOOKS; index++, steps++) {
                step.take();
            }
        }
        return steps;
    }
}
