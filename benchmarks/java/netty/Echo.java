import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.handler.codec.ByteToMessageDecoder;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;

/** Requests of 8 bytes, each a number that must come back in its turn. */
final class Echo {
    private Echo() {}

    static final class Server extends ChannelInboundHandlerAdapter {
        @Override
        public void channelRead(ChannelHandlerContext context, Object bytes) {
            context.writeAndFlush(bytes, context.voidPromise());
        }
    }

    static final class Client extends ByteToMessageDecoder {
        /** Whether each reply starts the next request. */
        static volatile boolean isClosedLoop = true;

        private final AtomicLong checked;
        private long sent;
        private long expected;

        /** Each connection has numbers of its own, so that a reply on the wrong one shows. */
        Client(int connection, AtomicLong checked) {
            this.checked = checked;
            sent = (long) connection << Integer.SIZE;
            expected = sent;
        }

        /** Call on the channel's event loop. */
        void ask(Channel channel) {
            ByteBuf request = channel.alloc().directBuffer(Long.BYTES).writeLong(sent++);
            channel.writeAndFlush(request, channel.voidPromise());
        }

        @Override
        protected void decode(ChannelHandlerContext context, ByteBuf bytes, List<Object> unused) {
            while (bytes.readableBytes() >= Long.BYTES) {
                if (bytes.readLong() != expected++) {
                    throw new IllegalStateException("a reply differs from its request");
                }
                checked.addAndGet(Long.BYTES);
                if (isClosedLoop) {
                    ask(context.channel());
                }
            }
        }
    }
}
