import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.channel.socket.nio.NioSocketChannel;
import java.io.EOFException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/**
 * Netty on NIO, with one event loop: {@code echo|flood|many|paced|idle [PORT SERVER_PID]}. With a
 * port it is the client.
 */
public final class NettyPair {
    private static final InetAddress HOST = InetAddress.getLoopbackAddress();
    private static final EventLoopGroup LOOP = new NioEventLoopGroup(1);
    private static final int MANY = 1000;
    private static final long PACE_NANOSECONDS = 1_000_000;
    /** Lets spinning and compiling adjust to a new load. */
    private static final long SETTLE_MILLISECONDS = 1000;

    private NettyPair() {}

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> Window.fail(failure));
        String test = arguments[0];
        if (arguments.length == 1) {
            serve(test.equals("flood") ? Flood.Server::new : Echo.Server::new);
            return;
        }
        int port = Integer.parseInt(arguments[1]);
        AtomicLong checked = new AtomicLong();
        List<Runnable> requests = new ArrayList<>();
        if (test.equals("flood")) {
            connect(port, new Flood.Client(checked));
        } else {
            for (int index = 0; index < (test.equals("many") ? MANY : 1); index++) {
                Echo.Client client = new Echo.Client(index, checked);
                Channel channel = connect(port, client);
                requests.add(() -> LOOP.execute(() -> client.ask(channel)));
            }
        }
        requests.forEach(Runnable::run);
        Thread.sleep(Window.WARM_UP_MILLISECONDS);
        boolean isIdle = test.equals("idle");
        if (isIdle || test.equals("paced")) {
            Echo.Client.isClosedLoop = false;
            if (!isIdle) {
                new Thread(() -> pace(requests.get(0))).start();
            }
            Thread.sleep(SETTLE_MILLISECONDS);
        }
        Window.report(checked::get, new ProcessorTime(
                arguments[2], isIdle ? ProcessorTime.HOUSEKEEPING : ProcessorTime.COMPILERS));
        Runtime.getRuntime().halt(0);
    }

    private static void serve(Supplier<ChannelHandler> handlers) throws InterruptedException {
        Channel listener = new ServerBootstrap().group(LOOP).channel(NioServerSocketChannel.class)
                .childHandler(new ChannelInitializer<Channel>() {
                    @Override
                    protected void initChannel(Channel channel) {
                        channel.pipeline().addLast(handlers.get());
                    }
                }).bind(HOST, 0).sync().channel();
        System.out.println("port=" + ((InetSocketAddress) listener.localAddress()).getPort());
    }

    private static Channel connect(int port, ChannelHandler handler) throws InterruptedException {
        Channel channel = new Bootstrap().group(LOOP).channel(NioSocketChannel.class)
                .handler(handler).connect(HOST, port).sync().channel();
        channel.closeFuture().addListener(closed -> Window.fail(new EOFException("it closed")));
        channel.pipeline().addLast(new ChannelInboundHandlerAdapter() {
            @Override
            public void exceptionCaught(ChannelHandlerContext context, Throwable failure) {
                Window.fail(failure);
            }
        });
        return channel;
    }

    /** On a thread of its own, because the event loop's timers round to milliseconds. */
    private static void pace(Runnable request) {
        for (long due = System.nanoTime(); ; due += PACE_NANOSECONDS) {
            while (due - System.nanoTime() > 0) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            request.run();
        }
    }
}
