package selvedge;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

/**
 * The future of an operation, which is polled whenever the library says that it is worth it.
 *
 * <p>Completing it from outside, as a cancellation or a timeout does, first withdraws the operation.
 * If that comes too late, the operation's own result stands, so that nothing is lost.
 */
final class Pending<T> extends CompletableFuture<T> {
    /** The operation. Its methods are called one at a time. */
    interface Work<T> {
        /** Says whether it is over. If not, the library will hand back {@code futureId}. */
        boolean advance(long futureId) throws SelvedgeException;

        /** Ends it, and says whether that was in time for it to have no result. */
        default boolean withdraw() throws SelvedgeException {
            return true;
        }

        T result() throws SelvedgeException;

        /** Called once, however it ended. */
        default void end() {}
    }

    /** Begins an operation. */
    interface Start<T> {
        Work<T> begin() throws SelvedgeException;
    }

    private final long futureId = Wakes.newId();
    private final Object lock = new Object();
    /** Null once it is over. */
    private Work<T> work;
    /** Gives the future its result. It may run more than once. */
    private Runnable ending = () -> {};

    private Pending(Work<T> work) {
        this.work = work;
    }

    static <T> CompletableFuture<T> start(Start<T> start) {
        try {
            return start(start.begin());
        } catch (SelvedgeException refusal) {
            return failedFuture(refusal);
        }
    }

    static <T> Pending<T> start(Work<T> work) {
        Pending<T> pending = new Pending<>(work);
        Wakes.add(pending.futureId, () -> pending.advance(Threads.POOL));
        pending.advance(Runnable::run);
        return pending;
    }

    /** True a moment before {@link #isDone} is. */
    boolean isOver() {
        synchronized (lock) {
            return work == null;
        }
    }

    private void advance(Executor executor) {
        synchronized (lock) {
            try {
                if (work == null || !work.advance(futureId)) {
                    return;
                }
                succeed();
            } catch (SelvedgeException | RuntimeException failure) {
                end(() -> super.completeExceptionally(failure));
            }
        }
        executor.execute(ending);
    }

    private void succeed() throws SelvedgeException {
        T result = work.result();
        end(() -> super.complete(result));
    }

    private void end(Runnable how) {
        ending = how;
        Wakes.remove(futureId);
        work.end();
        work = null;
    }

    /** Says whether {@code how} was in time. Either way the future is done on return. */
    private boolean preempt(Runnable how) {
        synchronized (lock) {
            try {
                if (work != null && work.withdraw()) {
                    end(how);
                } else if (work != null) {
                    succeed();
                }
            } catch (SelvedgeException | RuntimeException failure) {
                end(() -> super.completeExceptionally(failure));
            }
        }
        ending.run();
        return ending == how;
    }

    @Override
    public boolean cancel(boolean mayInterrupt) {
        return preempt(() -> super.cancel(mayInterrupt)) || isCancelled();
    }

    @Override
    public boolean complete(T value) {
        return preempt(() -> super.complete(value));
    }

    @Override
    public boolean completeExceptionally(Throwable failure) {
        Objects.requireNonNull(failure);
        return preempt(() -> super.completeExceptionally(failure));
    }
}
