import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

/**
 * Writes to an ensemble, kills its leader half way, and reads all back from each survivor: {@code
 * PID:PORT...}.
 */
public final class ZooKeeperFailover {
    private static final int NODES = 2000;
    private static final int LENGTH = 4096;
    private static final int SESSION_MILLISECONDS = 30_000;

    private record Member(long pid, int port) {}

    private ZooKeeperFailover() {}

    public static void main(String[] arguments) throws Exception {
        List<Member> members = new ArrayList<>();
        for (String word : arguments) {
            String[] parts = word.split(":");
            members.add(new Member(Long.parseLong(parts[0]), Integer.parseInt(parts[1])));
        }
        Member leader = awaitLeader(members);
        // Through the leader, so that the client's own connection dies with it.
        ZooKeeper writer = connect(List.of(leader));
        create(writer, 0, 1);
        long start = System.nanoTime();
        create(writer, 1, NODES / 2);
        Meter.reportTime("writes", start);

        members.remove(leader);
        start = System.nanoTime();
        ProcessHandle.of(leader.pid()).orElseThrow().destroyForcibly();
        while (writer.getState().isConnected()) {
            Thread.sleep(1);
        }
        writer.updateServerList(addresses(members));
        create(writer, NODES / 2, NODES / 2 + 1);
        Meter.reportTime("failover", start);
        start = System.nanoTime();
        create(writer, NODES / 2 + 1, NODES);
        Meter.reportTime("later writes", start);
        writer.close();

        Answer answer = new Answer();
        start = System.nanoTime();
        for (Member survivor : members) {
            readAll(survivor, answer);
        }
        Meter.reportTime("reads", start);
        // Each survivor received every node, and sent it here.
        Meter.report(answer.finish(), 2 * answer.length());
    }

    private static void create(ZooKeeper client, int first, int end) throws Exception {
        for (int node = first; node < end; node++) {
            String path = "/" + node;
            byte[] data = Answer.sample(node, LENGTH);
            retry(() -> {
                try {
                    return client.create(path, data, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
                } catch (KeeperException.NodeExistsException replyWasLost) {
                    return path;
                }
            });
        }
    }

    private static void readAll(Member member, Answer answer) throws Exception {
        ZooKeeper client = connect(List.of(member));
        CompletableFuture<Integer> synced = new CompletableFuture<>();
        client.sync("/", (code, path, context) -> synced.complete(code), null);
        if (synced.get() != KeeperException.Code.OK.intValue()) {
            throw KeeperException.create(KeeperException.Code.get(synced.get()));
        }
        for (int node = 0; node < NODES; node++) {
            answer.add(client.getData("/" + node, false, null), Answer.sample(node, LENGTH));
        }
        client.close();
    }

    private static void retry(Callable<?> request) throws Exception {
        while (true) {
            try {
                request.call();
                return;
            } catch (KeeperException.ConnectionLossException election) {
                // The client is connecting again, and holds the next try until then.
            }
        }
    }

    private static ZooKeeper connect(List<Member> members) throws Exception {
        ZooKeeper client = new ZooKeeper(addresses(members), SESSION_MILLISECONDS, event -> {});
        retry(() -> client.exists("/", false));
        return client;
    }

    private static String addresses(List<Member> members) {
        return members.stream().map(it -> "127.0.0.1:" + it.port()).collect(Collectors.joining(","));
    }

    /** Also waits for all the others to follow. */
    private static Member awaitLeader(List<Member> members) throws InterruptedException {
        while (true) {
            List<Member> others = new ArrayList<>(members);
            others.removeIf(member -> status(member).contains("Mode: follower"));
            if (others.size() == 1 && status(others.get(0)).contains("Mode: leader")) {
                return others.get(0);
            }
            Thread.sleep(100);
        }
    }

    private static String status(Member member) {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), member.port())) {
            socket.getOutputStream().write("srvr".getBytes(StandardCharsets.US_ASCII));
            return new String(socket.getInputStream().readAllBytes(), StandardCharsets.US_ASCII);
        } catch (IOException starting) {
            return "";
        }
    }
}
