package selvedge;

import java.nio.ByteBuffer;
import java.util.concurrent.locks.ReentrantLock;
import mpjbuf.Buffer;
import mpjbuf.NIOBuffer;
import mpjdev.Request;
import xdev.XDevException;

/** A send or a receive of the MPJ device's. */
final class MpjRequest extends Request {
    private final ReentrantLock lock = new ReentrantLock();
    private final NativeRank rank;
    private final long id;
    private final mpjdev.Status status;
    /** Null for a send. */
    private final Buffer destination;
    /** Stands in for a destination that is on the heap, and otherwise null. */
    private final ByteBuffer stage;
    private boolean isFinished;
    private boolean hasRunHandlers;
    private SelvedgeException failure;

    private MpjRequest(
            NativeRank rank, long id, mpjdev.Status status, Buffer destination, ByteBuffer stage) {
        this.rank = rank;
        this.id = id;
        this.status = status;
        this.destination = destination;
        this.stage = stage;
        isFinished = id == NativeRank.DONE;
    }

    static MpjRequest ofSend(NativeRank rank, long id, int tag) {
        mpjdev.Status status = new mpjdev.Status(MpjDevice.uuid(rank.own), tag, -1);
        return new MpjRequest(rank, id, status, null, null);
    }

    static MpjRequest receive(
            NativeRank rank, Buffer buffer, int from, int tag, int context, mpjdev.Status status) {
        ByteBuffer memory = memoryOf(buffer);
        if (memory.isReadOnly()) {
            throw new XDevException("cannot receive into a read-only buffer");
        }
        int capacity = memory.capacity() - buffer.offset();
        ByteBuffer stage = memory.isDirect() ? null : ByteBuffer.allocateDirect(capacity);
        try {
            long id = stage == null
                    ? rank.receive(from, context, tag, memory, buffer.offset(), capacity)
                    : rank.receive(from, context, tag, stage, 0, capacity);
            return new MpjRequest(rank, id, status, buffer, stage);
        } catch (SelvedgeException failure) {
            throw new XDevException(failure);
        }
    }

    private static ByteBuffer memoryOf(Buffer buffer) {
        return ((NIOBuffer) buffer.getStaticBuffer()).getBuffer();
    }

    @Override
    public mpjdev.Status iwait() {
        lock.lock();
        try {
            collect(true);
            // They unpack the buffer and give it back to its pool, so they must run just once.
            if (!hasRunHandlers) {
                hasRunHandlers = true;
                complete(status);
            }
            return status;
        } finally {
            lock.unlock();
        }
    }

    @Override
    public mpjdev.Status itest() {
        if (!lock.tryLock()) {
            return null;
        }
        try {
            collect(false);
            return isFinished ? status : null;
        } finally {
            lock.unlock();
        }
    }

    private void collect(boolean waits) {
        if (!isFinished && failure == null) {
            try {
                int[] report = new int[NativeRank.REPORT_LENGTH];
                byte[] objects = rank.collect(id, waits, report);
                isFinished = report[NativeRank.IS_READY] != 0;
                if (isFinished && destination != null) {
                    deliver(report, objects);
                }
            } catch (SelvedgeException thrown) {
                failure = thrown;
            }
        }
        if (failure != null) {
            throw new XDevException(failure);
        }
    }

    private void deliver(int[] report, byte[] objects) {
        int length = report[NativeRank.LENGTH];
        if (stage != null) {
            memoryOf(destination).clear().put(destination.offset(), stage, 0, length);
        }
        destination.setSize(length);
        destination.setDynamicBuffer(objects);
        MpjDevice.describe(report, status);
    }

    /** Only a receive that no message has matched, and that no thread waits for, is cancelled. */
    @Override
    public boolean cancel() {
        if (!lock.tryLock()) {
            return false;
        }
        try {
            boolean isCancelled = !isFinished && rank.cancel(id);
            isFinished |= isCancelled;
            hasRunHandlers |= isCancelled;
            return isCancelled;
        } catch (SelvedgeException thrown) {
            throw new XDevException(thrown);
        } finally {
            lock.unlock();
        }
    }

    @Override
    public void free() {}

    @Override
    public boolean isnull() {
        return false;
    }
}
