import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.util.Arrays;

/** An ordinary server that speaks first and exits without its last close, and its client. */
public final class Talk {
    private static final int LENGTH = 3_000_000;

    private Talk() {}

    public static void main(String[] arguments) throws Exception {
        int port = Integer.parseInt(arguments[1]);
        if (arguments[0].equals("serve")) {
            ServerSocket listener = new ServerSocket(port, 5, InetAddress.getByName(arguments[2]));
            System.out.println(listener.getLocalPort());
            for (int left = Integer.parseInt(arguments[3]); left > 0; left--) {
                Socket socket = listener.accept();
                socket.getOutputStream().write("hello\n".getBytes());
                String name = new BufferedReader(new InputStreamReader(socket.getInputStream())).readLine();
                if (name.equals("die")) {
                    new ProcessBuilder("sh", "-c", "kill -9 $PPID").start().waitFor();
                }
                socket.getOutputStream().write(Support.noise(LENGTH));
                if (left > 1) {
                    socket.close();
                }
            }
            return;
        }
        try (Socket socket = new Socket(arguments[2], port)) {
            System.out.print(new String(socket.getInputStream().readNBytes(6)));
            socket.getOutputStream().write((arguments[3] + "\n").getBytes());
            Thread.sleep(200);
            System.out.println(Arrays.equals(Support.noise(LENGTH), socket.getInputStream().readAllBytes()));
        } catch (SocketException failure) {
            System.out.println(failure.getMessage());
        }
    }
}
