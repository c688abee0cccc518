import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.SimpleChannelInboundHandler;
import java.nio.ByteBuffer;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;

/** An endless stream in writes of 64 KiB, whose receiver compares every byte. */
final class Flood {
    private static final int WRITE = 64 << 10;
    /** No divisor of a write, so that one which is lost or repeated shows. */
    private static final int PERIOD = WRITE + 192;
    /** Two periods, so that a write can start anywhere in the first. */
    private static final ByteBuffer PATTERN = ByteBuffer.allocateDirect(2 * PERIOD);

    static {
        byte[] period = new byte[PERIOD];
        new Random(1).nextBytes(period);
        PATTERN.put(period).put(period).flip();
    }

    private Flood() {}

    static final class Server extends ChannelInboundHandlerAdapter {
        private final ByteBuf source = Unpooled.wrappedBuffer(PATTERN);
        private int offset;

        @Override
        public void channelActive(ChannelHandlerContext context) {
            channelWritabilityChanged(context);
        }

        @Override
        public void channelWritabilityChanged(ChannelHandlerContext context) {
            if (context.channel().isWritable()) {
                // As a task, because this event comes from inside a flush.
                context.executor().execute(() -> fill(context));
            }
        }

        private void fill(ChannelHandlerContext context) {
            while (context.channel().isWritable()) {
                context.write(source.retainedSlice(offset, WRITE), context.voidPromise());
                offset = (offset + WRITE) % PERIOD;
            }
            context.flush();
        }
    }

    static final class Client extends SimpleChannelInboundHandler<ByteBuf> {
        private final AtomicLong checked;

        Client(AtomicLong checked) {
            this.checked = checked;
        }

        @Override
        protected void channelRead0(ChannelHandlerContext context, ByteBuf bytes) {
            int length = bytes.readableBytes();
            ByteBuffer expected = PATTERN.slice((int) (checked.get() % PERIOD), length);
            if (bytes.nioBuffer().mismatch(expected) >= 0) {
                throw new IllegalStateException("wrong bytes after " + checked);
            }
            checked.addAndGet(length);
        }
    }
}
