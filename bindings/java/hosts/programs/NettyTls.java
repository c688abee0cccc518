import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.SimpleChannelInboundHandler;
import io.netty.channel.epoll.Epoll;
import io.netty.channel.epoll.EpollEventLoopGroup;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.handler.ssl.SslHandler;
import io.netty.handler.stream.ChunkedStream;
import io.netty.handler.stream.ChunkedWriteHandler;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;

/**
 * An echo through Netty's TLS: {@code nio|best [CONNECTIONS LENGTH] PORT}. With a length it is the
 * client. {@code best} takes native epoll where it is available, as most frameworks do.
 */
public final class NettyTls {
    private static final InetAddress HOST = InetAddress.getLoopbackAddress();

    private NettyTls() {}

    public static void main(String[] arguments) throws Exception {
        boolean isNative = arguments[0].equals("best") && Epoll.isAvailable();
        EventLoopGroup loops = isNative ? new EpollEventLoopGroup(2) : new NioEventLoopGroup(2);
        if (arguments.length == 2) {
            Channel listener = new ServerBootstrap().group(loops)
                    .channel(isNative ? EpollServerSocketChannel.class : NioServerSocketChannel.class)
                    .childHandler(behindTls(false, Echo::new))
                    .bind(HOST, Integer.parseInt(arguments[1])).sync().channel();
            System.out.println("port=" + ((InetSocketAddress) listener.localAddress()).getPort());
            return;
        }
        try {
            Bootstrap dialler = new Bootstrap().group(loops)
                    .channel(isNative ? EpollSocketChannel.class : NioSocketChannel.class)
                    .remoteAddress(HOST, Integer.parseInt(arguments[3]));
            ask(dialler, Integer.parseInt(arguments[1]), Integer.parseInt(arguments[2]));
        } finally {
            loops.shutdownGracefully(0, 0, TimeUnit.SECONDS).sync();
        }
    }

    private static void ask(Bootstrap dialler, int connections, int length) throws Exception {
        List<Exchange> exchanges = new ArrayList<>();
        for (int index = 0; index < connections; index++) {
            Exchange exchange = new Exchange(Answer.sample(index, length));
            dialler.clone().handler(behindTls(true, () -> exchange)).connect().sync();
            exchanges.add(exchange);
        }
        Answer answer = new Answer();
        for (Exchange exchange : exchanges) {
            answer.add(exchange.echo.get(), exchange.request);
        }
        Meter.report(answer.finish(), 2 * answer.length());
    }

    /** The key, and the trust in it, come from the {@code javax.net.ssl} properties. */
    private static ChannelHandler behindTls(boolean isClient, Supplier<ChannelHandler> handlers)
            throws Exception {
        SSLContext context = SSLContext.getDefault();
        return new ChannelInitializer<Channel>() {
            @Override
            protected void initChannel(Channel channel) {
                SSLEngine engine = context.createSSLEngine();
                engine.setUseClientMode(isClient);
                SslHandler tls = new SslHandler(engine);
                // An emulated machine can take longer than the default.
                tls.setHandshakeTimeoutMillis(0);
                channel.pipeline().addLast(tls, new ChunkedWriteHandler(), handlers.get());
            }
        };
    }

    /** Stops reading while it cannot write, so that interest in both comes and goes. */
    private static final class Echo extends ChannelInboundHandlerAdapter {
        @Override
        public void channelRead(ChannelHandlerContext context, Object bytes) {
            context.writeAndFlush(bytes);
        }

        @Override
        public void channelWritabilityChanged(ChannelHandlerContext context) {
            context.channel().config().setAutoRead(context.channel().isWritable());
        }
    }

    private static final class Exchange extends SimpleChannelInboundHandler<ByteBuf> {
        final byte[] request;
        /** Done once the connection has closed. */
        final CompletableFuture<byte[]> echo = new CompletableFuture<>();
        private final ByteArrayOutputStream received = new ByteArrayOutputStream();

        Exchange(byte[] request) {
            this.request = request;
        }

        @Override
        public void channelActive(ChannelHandlerContext context) {
            context.writeAndFlush(new ChunkedStream(new ByteArrayInputStream(request)));
        }

        @Override
        protected void channelRead0(ChannelHandlerContext context, ByteBuf bytes) {
            received.writeBytes(ByteBufUtil.getBytes(bytes));
            if (received.size() >= request.length) {
                context.close();
            }
        }

        @Override
        public void channelInactive(ChannelHandlerContext context) {
            echo.complete(received.toByteArray());
        }

        @Override
        public void exceptionCaught(ChannelHandlerContext context, Throwable failure) {
            echo.completeExceptionally(failure);
        }
    }
}
