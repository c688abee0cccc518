import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.junit.Assert;

final class Support {
    private Support() {}

    static byte[] noise(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }

    static <T> Future<T> meanwhile(Callable<T> job) {
        FutureTask<T> task = new FutureTask<>(job);
        Thread thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        return task;
    }

    /** Starts a job that is going to block, and gives it time to. */
    static <T> Future<T> blocked(Callable<T> job) throws InterruptedException {
        Future<T> task = meanwhile(job);
        Thread.sleep(100);
        Assert.assertFalse(task.isDone());
        return task;
    }

    static <T extends Throwable> T failureOf(Class<T> type, Future<?> future) {
        return type.cast(Assert.assertThrows(ExecutionException.class, future::get).getCause());
    }
}
