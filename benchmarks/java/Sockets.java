import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;
import java.rmi.Remote;
import java.rmi.RemoteException;
import java.rmi.registry.LocateRegistry;
import java.rmi.server.UnicastRemoteObject;
import java.util.concurrent.CountDownLatch;

/**
 * Ordinary sockets and RMI: {@code socket-lat|socket-bw|rmi-lat LENGTH -p PORT [HOST]}. With a host
 * it is the client, which keeps the time and counts what it has received.
 */
public final class Sockets {
    public interface Echo extends Remote {
        /** A negative number ends the server. */
        long echo(long number) throws RemoteException;
    }

    private Sockets() {}

    public static void main(String[] arguments) throws Exception {
        boolean isRmi = arguments[0].equals("rmi-lat");
        boolean isFlood = arguments[0].equals("socket-bw");
        byte[] bytes = new byte[Integer.parseInt(arguments[1])];
        int port = Integer.parseInt(arguments[3]);
        if (isRmi && arguments.length > 4) {
            Echo echo = (Echo) LocateRegistry.getRegistry(arguments[4], port).lookup("echo");
            Stopwatch.report(2, () -> echo.echo(1));
            echo.echo(-1);
        } else if (isRmi) {
            serveRmi(port);
        } else if (arguments.length > 4) {
            try (Socket socket = new Socket(arguments[4], port)) {
                socket.setTcpNoDelay(!isFlood);
                OutputStream output = socket.getOutputStream();
                DataInputStream input = new DataInputStream(socket.getInputStream());
                Stopwatch.report(isFlood ? 1 : 2, () -> {
                    output.write(bytes, 0, isFlood ? 0 : bytes.length);
                    input.readFully(bytes);
                });
            }
        } else {
            serve(port, isFlood, bytes);
        }
    }

    private static void serve(int port, boolean isFlood, byte[] bytes) throws IOException {
        try (ServerSocket listener = new ServerSocket(port); Socket socket = listener.accept()) {
            socket.setTcpNoDelay(!isFlood);
            OutputStream output = socket.getOutputStream();
            DataInputStream input = new DataInputStream(socket.getInputStream());
            try {
                while (true) {
                    input.readFully(bytes, 0, isFlood ? 0 : bytes.length);
                    output.write(bytes);
                }
            } catch (IOException ended) {
                // The client has its figure, or fails for want of one.
            }
        }
    }

    private static void serveRmi(int port) throws Exception {
        System.setProperty("java.rmi.server.hostname", "127.0.0.1");
        CountDownLatch stop = new CountDownLatch(1);
        Echo echo = number -> {
            if (number < 0) {
                stop.countDown();
            }
            return number;
        };
        Remote stub = UnicastRemoteObject.exportObject(echo, 0);
        LocateRegistry.createRegistry(port).bind("echo", stub);
        stop.await();
        while (!UnicastRemoteObject.unexportObject(echo, false)) {
            Thread.sleep(10);
        }
    }
}
