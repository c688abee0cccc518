import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.channels.AsynchronousServerSocketChannel;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Blocks thousands of virtual threads in accepts, connects and reads: {@code socket|channel [PID
 * PORT]}. With a port it is the client. Both JVMs have one carrier, so a call that pins it hangs
 * the run: nothing releases any thread until all have parked.
 */
public final class VirtualThreads {
    private static final InetAddress HOST = InetAddress.getLoopbackAddress();
    private static final int THREADS = 2000;
    private static final int LENGTH = 1024;

    private record Ends(Closeable socket, InputStream input, OutputStream output) {
        static Ends of(Socket socket) throws IOException {
            return new Ends(socket, socket.getInputStream(), socket.getOutputStream());
        }

        static Ends of(SocketChannel channel) {
            return new Ends(channel, Channels.newInputStream(channel), Channels.newOutputStream(channel));
        }
    }

    private record Task<T>(Thread thread, FutureTask<T> result) {}

    private VirtualThreads() {}

    public static void main(String[] arguments) throws Exception {
        boolean isChannel = arguments[0].equals("channel");
        if (arguments.length == 1) {
            serve(isChannel);
        } else {
            connectToFullBacklog(isChannel);
            ask(isChannel, arguments[1], new InetSocketAddress(HOST, Integer.parseInt(arguments[2])));
        }
    }

    private static void serve(boolean isChannel) throws Exception {
        try (ServerSocket listener = isChannel ? ServerSocketChannel.open().socket() : new ServerSocket()) {
            listener.bind(new InetSocketAddress(HOST, 0), THREADS);
            List<Task<Void>> echoes = startAndPark(() -> {
                Ends ends = isChannel ? Ends.of(listener.getChannel().accept()) : Ends.of(listener.accept());
                ends.output().write(ends.input().readNBytes(LENGTH));
                ends.socket().close();
                return null;
            });
            System.out.println("port=" + listener.getLocalPort());
            for (Task<Void> echo : echoes) {
                echo.result().get();
            }
            // Meter reads the listener's counts, so it stays open.
            Thread.currentThread().join();
        }
    }

    private static void ask(boolean isChannel, String pid, InetSocketAddress server) throws Exception {
        BlockingQueue<Ends> connected = new LinkedBlockingQueue<>();
        // A connect that needs a word from the server has to wait.
        signal("STOP", pid);
        List<Task<byte[]>> readers = startAndPark(() -> {
            Ends ends = connect(isChannel, server);
            connected.add(ends);
            byte[] echo = ends.input().readNBytes(LENGTH);
            ends.socket().close();
            return echo;
        });
        signal("CONT", pid);
        List<Ends> all = new ArrayList<>();
        while (all.size() < THREADS) {
            all.add(connected.take());
        }
        awaitParked(readers);
        byte[] request = Answer.sample(0, LENGTH);
        for (Ends ends : all) {
            ends.output().write(request);
        }
        Answer answer = new Answer();
        for (Task<byte[]> reader : readers) {
            answer.add(reader.result().get(), request);
        }
        Meter.report(answer.finish(), 2 * answer.length());
    }

    /** The listener is one that the agent leaves alone, so these wait in plain TCP's connect. */
    private static void connectToFullBacklog(boolean isChannel) throws Exception {
        try (var listener = AsynchronousServerSocketChannel.open()) {
            listener.bind(new InetSocketAddress(HOST, 0), 1);
            InetSocketAddress address = (InetSocketAddress) listener.getLocalAddress();
            int interrupted = 0;
            for (Task<Ends> task : startAndPark(() -> connect(isChannel, address))) {
                task.thread().interrupt();
                try {
                    task.result().get().socket().close();
                } catch (ExecutionException failure) {
                    if (!(failure.getCause() instanceof IOException) || !task.thread().isInterrupted()) {
                        throw failure;
                    }
                    interrupted++;
                }
            }
            if (interrupted < THREADS / 2) {
                throw new IllegalStateException("only " + interrupted + " connects had to wait");
            }
        }
    }

    private static Ends connect(boolean isChannel, InetSocketAddress server) throws IOException {
        return isChannel ? Ends.of(SocketChannel.open(server))
                : Ends.of(new Socket(server.getAddress(), server.getPort()));
    }

    private static <T> List<Task<T>> startAndPark(Callable<T> work) throws InterruptedException {
        List<Task<T>> tasks = new ArrayList<>();
        for (int index = 0; index < THREADS; index++) {
            FutureTask<T> result = new FutureTask<>(work);
            tasks.add(new Task<>(Thread.startVirtualThread(result), result));
        }
        awaitParked(tasks);
        return tasks;
    }

    private static void awaitParked(List<? extends Task<?>> tasks) throws InterruptedException {
        for (Task<?> task : tasks) {
            while (task.thread().getState() == Thread.State.RUNNABLE) {
                Thread.sleep(1);
            }
        }
        // A thread that parks while pinned also looks as if it waits, but this one could not run.
        Thread.startVirtualThread(() -> {}).join();
    }

    private static void signal(String name, String pid) throws IOException, InterruptedException {
        if (new ProcessBuilder("sh", "-c", "kill -s $0 $1", name, pid).start().waitFor() != 0) {
            throw new IOException("cannot send SIG" + name + " to the server");
        }
    }
}
