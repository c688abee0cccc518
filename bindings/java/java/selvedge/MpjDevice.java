package selvedge;

import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import mpjbuf.Buffer;
import mpjbuf.NIOBuffer;
import mpjbuf.Type;
import mpjdev.Request;
import xdev.Device;
import xdev.ProcessID;
import xdev.XDevException;

/**
 * Selvedge as a device of MPJ Express. Programs reach it through package {@code mpi} alone.
 *
 * <p>It is public only so that {@code xdev.mxdev.MXDevice} can extend it, and may change in any
 * release.
 */
public class MpjDevice implements Device {
    /** The upper half of every rank's UUID. The lower half is the rank. */
    private static final long ID_PREFIX = 0x73656c7665646765L;
    private static final AtomicReference<NativeRank> JOINED_EARLY = new AtomicReference<>();

    private volatile NativeRank joined;

    /** MPJ Express makes one for each {@code MPI.Init}. */
    protected MpjDevice() {}

    /** Joins the job for the first {@code MPI.Init}, whose arguments begin with the rank. */
    static int joinEarly() throws SelvedgeException {
        NativeRank rank = new NativeRank();
        JOINED_EARLY.set(rank);
        return rank.own;
    }

    @Override
    public final synchronized ProcessID[] init(String[] arguments) {
        try {
            if (joined == null) {
                NativeRank early = JOINED_EARLY.getAndSet(null);
                joined = early == null ? new NativeRank() : early;
            }
        } catch (SelvedgeException failure) {
            throw new XDevException(failure);
        }
        return IntStream.range(0, joined.count)
                .mapToObj(rank -> new ProcessID(uuid(rank)))
                .toArray(ProcessID[]::new);
    }

    @Override
    public final ProcessID id() {
        return new ProcessID(uuid(joined().own));
    }

    @Override
    public final void finish() {
        joined().leave();
    }

    @Override
    public final int getSendOverhead() {
        return 0;
    }

    @Override
    public final int getRecvOverhead() {
        return 0;
    }

    @Override
    public final Request isend(Buffer buffer, ProcessID to, int tag, int context) {
        return MpjRequest.ofSend(joined(), start(buffer, to, tag, context, false), tag);
    }

    @Override
    public final void send(Buffer buffer, ProcessID to, int tag, int context) {
        long id = start(buffer, to, tag, context, false);
        if (id != NativeRank.DONE) {
            MpjRequest.ofSend(joined(), id, tag).iwait();
        }
    }

    @Override
    public final Request issend(Buffer buffer, ProcessID to, int tag, int context) {
        return MpjRequest.ofSend(joined(), start(buffer, to, tag, context, true), tag);
    }

    @Override
    public final void ssend(Buffer buffer, ProcessID to, int tag, int context) {
        issend(buffer, to, tag, context).iwait();
    }

    private long start(Buffer buffer, ProcessID to, int tag, int context, boolean isSynchronous) {
        NIOBuffer memory = (NIOBuffer) buffer.getStaticBuffer();
        Span section = Span.toSend(memory.getBuffer(), buffer.offset(), buffer.getSize());
        try {
            return joined().send(rank(to), context, tag, isSynchronous, section.direct(),
                    section.array(), section.offset(), section.length(), buffer.getDynamicBuffer());
        } catch (SelvedgeException failure) {
            throw new XDevException(failure);
        }
    }

    @Override
    public final mpjdev.Status recv(Buffer buffer, ProcessID from, int tag, int context) {
        return irecv(buffer, from, tag, context, new mpjdev.Status()).iwait();
    }

    @Override
    public final Request irecv(
            Buffer buffer, ProcessID from, int tag, int context, mpjdev.Status status) {
        return MpjRequest.receive(joined(), buffer, rank(from), tag, context, status);
    }

    @Override
    public final mpjdev.Status probe(ProcessID from, int tag, int context) {
        mpjdev.Status found;
        do {
            found = probe(from, tag, context, true);
        } while (found == null);
        return found;
    }

    @Override
    public final mpjdev.Status iprobe(ProcessID from, int tag, int context) {
        return probe(from, tag, context, false);
    }

    private mpjdev.Status probe(ProcessID from, int tag, int context, boolean waits) {
        int[] report = new int[NativeRank.REPORT_LENGTH];
        try {
            joined().probe(rank(from), context, tag, waits, report);
        } catch (SelvedgeException failure) {
            throw new XDevException(failure);
        }
        return report[NativeRank.IS_READY] == 0 ? null : describe(report, new mpjdev.Status());
    }

    @Override
    public final mpjdev.Status iprobe(ProcessID from, ProcessID to, int tag, int context) {
        throw new XDevException("only hybdev probes for another rank");
    }

    @Override
    public final mpjdev.Status iprobeAndFetch(
            ProcessID from, ProcessID to, int tag, int context, Buffer buffer) {
        throw new XDevException("only hybdev receives for another rank");
    }

    @Override
    public final Request peek() {
        throw new XDevException("this device has no peek; use mpi.Request.Waitany");
    }

    private NativeRank joined() {
        NativeRank rank = joined;
        if (rank == null) {
            throw new XDevException("call MPI.Init first");
        }
        return rank;
    }

    static mpjdev.Status describe(int[] report, mpjdev.Status status) {
        status.srcID = uuid(report[NativeRank.SOURCE]);
        status.tag = report[NativeRank.TAG];
        status.index = -1;
        int type = report[NativeRank.TYPE];
        status.type = type <= Type.UNDEFINED.getCode() ? Type.getType(type) : Type.UNDEFINED;
        status.numEls = report[NativeRank.ELEMENTS];
        return status;
    }

    static UUID uuid(int rank) {
        return new UUID(ID_PREFIX, rank);
    }

    private static int rank(ProcessID process) {
        UUID id = process.uuid();
        return id.equals(ANY_SRC.uuid()) ? ANY_SOURCE : (int) id.getLeastSignificantBits();
    }
}
