import java.io.EOFException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.AsynchronousServerSocketChannel;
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
 * Blocks thousands of virtual threads in accepts, connects and reads: {@code socket|channel PORT
 * [SERVER_PID]}. With a pid it is the client. Both JVMs have one carrier, so a call that pins it hangs
 * the run: nothing releases any thread until all have parked.
 */
public final class VirtualThreads {
    private static final InetAddress HOST = InetAddress.getLoopbackAddress();
    private static final int THREADS = 2000;
    private static final int LENGTH = 8192;

    /** A socket or a channel, by its own calls. */
    private record End(Socket socket) {
        byte[] read() throws IOException {
            if (socket.getChannel() == null) {
                return socket.getInputStream().readNBytes(LENGTH);
            }
            ByteBuffer bytes = ByteBuffer.allocate(LENGTH);
            while (bytes.hasRemaining()) {
                if (socket.getChannel().read(bytes) < 0) {
                    throw new EOFException();
                }
            }
            return bytes.array();
        }

        void write(byte[] bytes) throws IOException {
            if (socket.getChannel() == null) {
                socket.getOutputStream().write(bytes);
            } else {
                socket.getChannel().write(ByteBuffer.wrap(bytes));
            }
        }
    }

    private record Task<T>(Thread thread, FutureTask<T> result) {}

    private VirtualThreads() {}

    public static void main(String[] arguments) throws Exception {
        boolean isChannel = arguments[0].equals("channel");
        InetSocketAddress server = new InetSocketAddress(HOST, Integer.parseInt(arguments[1]));
        if (arguments.length == 2) {
            serve(isChannel, server);
        } else {
            connectToFullBacklog(isChannel);
            ask(isChannel, arguments[2], server);
        }
    }

    private static void serve(boolean isChannel, InetSocketAddress address) throws Exception {
        try (ServerSocket listener = isChannel ? ServerSocketChannel.open().socket() : new ServerSocket()) {
            listener.bind(address, THREADS);
            List<Task<Void>> echoes = startAndPark(() -> {
                End end = new End(isChannel ? listener.getChannel().accept().socket() : listener.accept());
                end.write(end.read());
                end.socket().close();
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
        BlockingQueue<End> connected = new LinkedBlockingQueue<>();
        // A connect that needs a word from the server has to wait.
        signal("STOP", pid);
        List<Task<byte[]>> readers = startAndPark(() -> {
            End end = connect(isChannel, server);
            connected.add(end);
            byte[] echo = end.read();
            end.socket().close();
            return echo;
        });
        signal("CONT", pid);
        List<End> all = new ArrayList<>();
        while (all.size() < THREADS) {
            all.add(connected.take());
        }
        awaitParked(readers);
        byte[] request = Answer.sample(0, LENGTH);
        for (End end : all) {
            end.write(request);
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
            for (Task<End> task : startAndPark(() -> connect(isChannel, address))) {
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

    private static End connect(boolean isChannel, InetSocketAddress server) throws IOException {
        return new End(isChannel ? SocketChannel.open(server).socket()
                : new Socket(server.getAddress(), server.getPort()));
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
