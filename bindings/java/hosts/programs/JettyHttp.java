import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Request;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.server.handler.AbstractHandler;
import org.eclipse.jetty.server.handler.HandlerList;
import org.eclipse.jetty.server.handler.ResourceHandler;

/** Jetty, and the JDK's HttpClient: {@code FOLDER [PORT]}. With a port it is the client. */
public final class JettyHttp {
    private static final byte[] FILE = Answer.sample(-1, 4 << 20);
    private static final int WAVES = 8;
    private static final int AT_ONCE = 20;

    private record Call(CompletableFuture<HttpResponse<byte[]>> response, byte[] expected) {}

    private JettyHttp() {}

    public static void main(String[] arguments) throws Exception {
        if (arguments.length == 1) {
            serve(Path.of(arguments[0]));
        } else {
            ask(URI.create("http://127.0.0.1:" + arguments[1]));
        }
    }

    private static void serve(Path folder) throws Exception {
        Files.write(folder.resolve("file"), FILE);
        ResourceHandler files = new ResourceHandler();
        files.setResourceBase(folder.toRealPath().toString());
        Server server = new Server();
        ServerConnector connector = new ServerConnector(server);
        server.addConnector(connector);
        server.setHandler(new HandlerList(files, new Echo()));
        server.start();
        System.out.println("port=" + connector.getLocalPort());
    }

    private static void ask(URI server) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        HttpRequest get = HttpRequest.newBuilder(server.resolve("/file")).build();
        Answer answer = new Answer();
        long posted = 0;
        for (int wave = 0; wave < WAVES; wave++) {
            List<Call> calls = new ArrayList<>();
            calls.add(new Call(client.sendAsync(get, BodyHandlers.ofByteArray()), FILE));
            for (int index = 0; index < AT_ONCE; index++) {
                byte[] body = Answer.sample(wave * AT_ONCE + index, (1 << index) + wave);
                HttpRequest post = HttpRequest.newBuilder(server.resolve(index % 4 == 3 ? "/last" : "/echo"))
                        .POST(BodyPublishers.ofByteArray(body)).build();
                calls.add(new Call(client.sendAsync(post, BodyHandlers.ofByteArray()), body));
                posted += body.length;
            }
            for (Call call : calls) {
                answer.add(call.response().get().body(), call.expected());
            }
        }
        Meter.report(answer.finish(), answer.length() + posted);
    }

    private static final class Echo extends AbstractHandler {
        @Override
        public void handle(String target, Request base, HttpServletRequest request,
                HttpServletResponse response) throws IOException {
            byte[] body = request.getInputStream().readAllBytes();
            if (target.equals("/last")) {
                // The body then ends with Jetty's half-close, and the client has to connect again.
                response.setHeader("Connection", "close");
            }
            response.getOutputStream().write(body);
            base.setHandled(true);
        }
    }
}
