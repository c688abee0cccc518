import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.Callable;

/** Under a policy that allows only port 7000, and clients from 127.0.0.1, says what it may do. */
public final class Guarded {
    private Guarded() {}

    @SuppressWarnings("removal")
    public static void main(String[] arguments) throws IOException {
        if (System.getSecurityManager() == null) {
            System.setSecurityManager(new SecurityManager());
        }
        InetAddress near = InetAddress.getByName("127.0.0.1");
        try (ServerSocket listener = new ServerSocket(7000, 5, near)) {
            attempt("talk", () -> {
                try (Socket client = new Socket(near, 7000); Socket server = listener.accept()) {
                    client.getOutputStream().write(7);
                    return server.getInputStream().read();
                }
            });
            attempt("listen", () -> new ServerSocket(7001, 5, near));
            attempt("connect", () -> new Socket(near, 7001));
            try (Socket stranger = new Socket(near, 7000, InetAddress.getByName("127.0.0.9"), 0)) {
                attempt("accept", listener::accept);
                attempt("stranger", () -> stranger.getInputStream().read());
            }
            attempt("endpoint", selvedge.Endpoint::open);
            attempt("property", () -> System.getProperty("user.home"));
        }
    }

    private static void attempt(String name, Callable<?> action) {
        try {
            System.out.print(name + " " + action.call() + ", ");
        } catch (SecurityException denied) {
            System.out.print(name + " denied, ");
        } catch (Exception failure) {
            throw new AssertionError(failure);
        }
    }
}
