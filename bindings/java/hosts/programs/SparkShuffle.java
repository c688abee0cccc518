import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerJobEnd;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import scala.Tuple2;

/** Shuffles 256 MiB twice, with cold JVMs and then warm ones. It is given to spark-submit. */
public final class SparkShuffle {
    private static final int RECORDS = 16 << 10;
    private static final int LENGTH = 16 << 10;
    private static final int PARTITIONS = 8;

    private SparkShuffle() {}

    public static void main(String[] arguments) throws Exception {
        try (JavaSparkContext spark = new JavaSparkContext(new SparkConf())) {
            Fetches fetches = new Fetches();
            spark.sc().addSparkListener(fetches);
            StringBuilder answer = new StringBuilder();
            for (String name : List.of("first shuffle", "second shuffle")) {
                long start = System.nanoTime();
                answer.append(Long.toHexString(shuffle(spark)));
                Meter.reportTime(name, start);
                fetches.jobsEnded.acquire();
            }
            Meter.report(answer.toString(), fetches.remoteBytes.get());
        }
    }

    private static long shuffle(JavaSparkContext spark) {
        return spark.parallelize(IntStream.range(0, RECORDS).boxed().toList(), PARTITIONS)
                .mapToPair(key -> new Tuple2<>(key, Answer.sample(key, LENGTH)))
                .partitionBy(new HashPartitioner(PARTITIONS))
                .map(record -> (2L * record._1() + 1) * Arrays.hashCode(record._2()))
                .reduce(Long::sum);
    }

    /** Spark's own count of what one executor fetched from the other. */
    private static final class Fetches extends SparkListener {
        final AtomicLong remoteBytes = new AtomicLong();
        /** Events come in order, but later than the job's result. */
        final Semaphore jobsEnded = new Semaphore(0);

        @Override
        public void onTaskEnd(SparkListenerTaskEnd task) {
            remoteBytes.addAndGet(task.taskMetrics().shuffleReadMetrics().remoteBytesRead());
        }

        @Override
        public void onJobEnd(SparkListenerJobEnd job) {
            jobsEnded.release();
        }
    }
}
