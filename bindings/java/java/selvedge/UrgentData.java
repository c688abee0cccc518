package selvedge;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.NavigableSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentSkipListSet;

/**
 * TCP's urgent data, for the connections of one worker.
 *
 * <p>An urgent byte travels in its stream like any other. First its sender tells the peer's worker
 * the byte's offset, in a message, and waits for the answer. The reader then knows to drop it, unless
 * {@code SO_OOBINLINE} is set. So a connection that has no urgent data only counts its bytes.
 */
final class UrgentData {
    /** The tag of a notice, which has a connection's id and an offset. An answer's tag is that id. */
    private static final long NOTICE = 0;
    /** In place of an offset: the connection has ended, and its marks are of no more use. */
    private static final long FORGET = -1;
    private static final int NOTICE_LENGTH = 2 * Long.BYTES;

    /** Gives the reading socket's {@code SO_OOBINLINE}. */
    interface Inline {
        boolean isOn() throws IOException;
    }

    private record Name(long peer, long id) {}

    private final NativeEndpoint worker;
    /** The offsets of urgent bytes that have not been read. Their connection may await its accept. */
    private final Map<Name, NavigableSet<Long>> marks = new ConcurrentHashMap<>();

    /** The worker lasts for good from then on. */
    UrgentData(NativeEndpoint worker) {
        this.worker = worker;
        listen();
    }

    private void listen() {
        byte[] notice = new byte[NOTICE_LENGTH];
        receive(true, 0, NOTICE, notice).thenAcceptAsync(peer -> {
            listen();
            ByteBuffer fields = ByteBuffer.wrap(notice);
            Name name = new Name(peer, fields.getLong());
            long offset = fields.getLong();
            if (offset == FORGET) {
                marks.remove(name);
            } else {
                marks.computeIfAbsent(name, absent -> new ConcurrentSkipListSet<>()).add(offset);
                send(peer, name.id(), new byte[0]);
            }
        }, Threads.POOL);
    }

    /** Gives the sender. */
    private CompletableFuture<Long> receive(boolean isFromAny, long from, long tag, byte[] room) {
        return NativeTransfer.start(
                transfer -> transfer.receive(worker, isFromAny, from, tag, 0, null, room, 0, room.length),
                null, new Span(null, room, 0, room.length), (peer, ownTag, length) -> peer);
    }

    private void send(long to, long tag, byte[] bytes) {
        NativeTransfer.start(transfer -> transfer.send(worker, to, tag, null, bytes, 0, bytes.length),
                (peer, ownTag, length) -> peer);
    }

    /** One end of a connection. Offsets count from the end of the greeting. */
    final class End {
        private final Name name;
        private volatile Inline inline = () -> false;
        private volatile CompletableFuture<?> answer;
        private volatile boolean isClosed;
        /** Guarded by the connection's lock for writing, as {@link #read} is by that for reading. */
        private long written;
        private long read;

        /** The id is not 0, and the client's worker has given it to no other connection. */
        End(long peer, long id) {
            name = new Name(peer, id);
        }

        void follow(Inline option) {
            inline = option;
        }

        void noteWritten(long count) {
            written += count;
        }

        /** On return the peer knows that the next byte is urgent. */
        void announce() throws IOException {
            answer = receive(false, name.peer(), name.id(), new byte[0]);
            if (isClosed) {
                answer.cancel(false);
            }
            tell(written);
            Deadline.NONE.await(answer);
        }

        /** For when that byte cannot be written, since the peer may have closed before the notice. */
        void retract() {
            tell(FORGET);
        }

        private void tell(long offset) {
            send(name.peer(), NOTICE, ByteBuffer.allocate(NOTICE_LENGTH).putLong(name.id()).putLong(offset).array());
        }

        /** Drops the urgent ones of the bytes just read, which end at the position. Gives how many stay. */
        int sift(ByteBuffer buffer, int count) {
            read += count;
            NavigableSet<Long> own = marks.isEmpty() ? null : marks.get(name);
            if (own == null || own.lower(read) == null) {
                return count;
            }
            NavigableSet<Long> due = own.headSet(read, false);
            int start = buffer.position() - count;
            if (!isInline()) {
                buffer.position(start);
                for (int at = 0; at < count; at++) {
                    if (!due.contains(read - count + at)) {
                        buffer.put(buffer.get(start + at));
                    }
                }
            }
            due.clear();
            return buffer.position() - start;
        }

        /** How many of the next {@code count} bytes a read would give. */
        int readable(int count) {
            NavigableSet<Long> own = marks.isEmpty() ? null : marks.get(name);
            return own == null || isInline() ? count : count - own.headSet(read + count).size();
        }

        private boolean isInline() {
            try {
                return inline.isOn();
            } catch (IOException closed) {
                return false;
            }
        }

        void close() {
            isClosed = true;
            if (!marks.isEmpty()) {
                marks.remove(name);
            }
            if (answer != null) {
                answer.cancel(false);
            }
        }
    }
}
