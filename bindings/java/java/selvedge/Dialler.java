package selvedge;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.SocketTimeoutException;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Opens one socket's stream. All of a process's client sockets share a worker. */
final class Dialler {
    /** At exit, a reader that has fallen behind gets about as long as the kernel would give it. */
    static final Map<String, String> SETTINGS = Map.of("linger", "1min");
    /** A listener that takes longer to give its address is stopped, or swamped. */
    private static final long ASKING_NANOSECONDS = TimeUnit.SECONDS.toNanos(2);
    private static NativeEndpoint shared;

    private CompletableFuture<?> step;
    private boolean isAborted;

    private static synchronized NativeEndpoint worker() throws SelvedgeException {
        if (shared == null) {
            shared = new NativeEndpoint(SETTINGS);
        }
        return shared;
    }

    /** Null unless a listener on this host has announced itself there. */
    NativeStream openAnnounced(InetSocketAddress target, Deadline deadline) throws IOException {
        if (Ports.isOnThisHost(target.getAddress())) {
            for (String name : Ports.announcementsFor(target)) {
                long patience = Math.min(deadline.nanosecondsLeft(), ASKING_NANOSECONDS);
                String address = NativeAnnouncement.ask(name, patience);
                if (!address.isEmpty()) {
                    return open(worker().peer(address), deadline);
                }
            }
        }
        return null;
    }

    NativeStream dial(InetSocketAddress target, Deadline deadline) throws IOException {
        String hostPort = Ports.hostPort(target.getAddress(), target.getPort());
        NativeEndpoint worker = worker();
        CompletableFuture<Long> dialled = NativeTransfer.start(
                transfer -> transfer.dial(worker, hostPort), (peer, tag, length) -> peer);
        return open(await(dialled, deadline), deadline);
    }

    private NativeStream open(long peer, Deadline deadline) throws IOException {
        return await(NativeOpening.open(worker(), peer, Greeting.PORT, stream -> stream), deadline);
    }

    private <T> T await(CompletableFuture<T> future, Deadline deadline) throws IOException {
        synchronized (this) {
            step = future;
            if (isAborted) {
                future.cancel(false);
            }
        }
        try {
            return deadline.await(future);
        } catch (SocketTimeoutException timeout) {
            if (future.cancel(false) || future.isCompletedExceptionally()) {
                throw timeout;
            }
            return future.join();
        } catch (CancellationException aborted) {
            throw Connection.closed();
        } catch (SelvedgeException failure) {
            throw (IOException) new ConnectException(failure.getMessage()).initCause(failure);
        }
    }

    /** The socket has been closed. */
    synchronized void abort() {
        isAborted = true;
        if (step != null) {
            step.cancel(false);
        }
    }
}
