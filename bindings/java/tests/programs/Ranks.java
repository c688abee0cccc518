import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import mpi.Datatype;
import mpi.Intracomm;
import mpi.MPI;
import mpi.MPIException;
import mpi.Request;
import mpi.Status;

/** MPJ scenarios. Each runs between an Init and a Finalize of its own, on a ring of any size. */
public final class Ranks {
    private static final List<String> SCENARIOS = List.of(
            "everyModeAtEveryLength",
            "shortSendsNeedNoReceive",
            "aSynchronousSendWaitsForItsReceive",
            "probesAndWildcardsSeeALongMessage",
            "objectsAndDerivedTypesArriveInAnyOrder",
            "aMessageThatDoesNotFitThrowsAndHarmsNothing",
            "threadsShareTheDevice",
            "transfersGoOnWhileTheSenderComputes",
            "finalizeEndsAnotherThreadsWait");

    private static Intracomm world;
    private static int next;
    private static int previous;
    private static Path folder;

    private Ranks() {}

    public static void main(String[] arguments) throws Exception {
        folder = Files.createDirectories(Path.of(arguments[3]));
        for (String name : arguments.length > 4 ? List.of(arguments[4]) : SCENARIOS) {
            MPI.Init(arguments);
            world = MPI.COMM_WORLD;
            assertEquals(arguments[0], Integer.toString(world.Rank()));
            next = (world.Rank() + 1) % world.Size();
            previous = (world.Rank() + world.Size() - 1) % world.Size();
            Ranks.class.getDeclaredMethod(name).invoke(null);
            MPI.Finalize();
        }
        assertThrows(RuntimeException.class, world::Barrier);
        System.out.print("this rank passed\n");
    }

    private static void expect(int length, int tag) {
        byte[] got = new byte[length];
        assertEquals(length, world.Recv(got, 0, length, MPI.BYTE, previous, tag).Get_count(MPI.BYTE));
        assertArrayEquals(Support.noise(length), got);
    }

    static void everyModeAtEveryLength() {
        MPI.Buffer_attach(ByteBuffer.allocate(8 << 20));
        for (int length : new int[] {1, 16_376, 16_377, 131_064, 131_065, 3_000_000}) {
            byte[] noise = Support.noise(length);
            Request[] sends = {
                world.Isend(noise, 0, length, MPI.BYTE, next, 1),
                world.Issend(noise, 0, length, MPI.BYTE, next, 2),
                world.Irsend(noise, 0, length, MPI.BYTE, next, Integer.MAX_VALUE),
            };
            for (int tag : new int[] {Integer.MAX_VALUE, 2, 1}) {
                expect(length, tag);
            }
            Request.Waitall(sends);
        }
        world.Bsend(Support.noise(500_000), 0, 500_000, MPI.BYTE, next, 3);
        expect(500_000, 3);
    }

    static void shortSendsNeedNoReceive() {
        for (int length : new int[] {8, 20_000, 131_000}) {
            world.Send(Support.noise(length), 0, length, MPI.BYTE, next, 1);
            world.Send(new Object[] {Support.noise(length / 2)}, 0, 1, MPI.OBJECT, next, 2);
            world.Send(Support.noise(length), 0, length, MPI.BYTE, world.Rank(), 3);
            expect(length, 1);
            world.Recv(new Object[1], 0, 1, MPI.OBJECT, previous, 2);
            world.Recv(new byte[length], 0, length, MPI.BYTE, world.Rank(), 3);
        }
    }

    static void aSynchronousSendWaitsForItsReceive() {
        Request send = world.Issend(Support.noise(4), 0, 4, MPI.BYTE, next, 1);
        world.Probe(previous, 1);
        world.Barrier();
        assertNull(send.Test());
        world.Barrier();
        expect(4, 1);
        send.Wait();
    }

    static void probesAndWildcardsSeeALongMessage() {
        assertNull(world.Iprobe(MPI.ANY_SOURCE, MPI.ANY_TAG));
        world.Barrier();
        Request send = world.Isend(new double[300_001], 0, 300_001, MPI.DOUBLE, next, 77);
        Status found = world.Probe(MPI.ANY_SOURCE, MPI.ANY_TAG);
        assertEquals(List.of(previous, 77, 300_001), List.of(found.source, found.tag, found.Get_count(MPI.DOUBLE)));
        Status got = world.Irecv(new double[400_000], 0, 400_000, MPI.DOUBLE, MPI.ANY_SOURCE, MPI.ANY_TAG).Wait();
        assertEquals(List.of(previous, 77, 300_001), List.of(got.source, got.tag, got.Get_count(MPI.DOUBLE)));
        send.Wait();
    }

    static void objectsAndDerivedTypesArriveInAnyOrder() {
        Request[] sends = {
            world.Isend(new Object[] {Support.noise(2_000_000)}, 0, 1, MPI.OBJECT, next, 1),
            world.Isend(new Object[] {"second"}, 0, 1, MPI.OBJECT, next, 2),
            world.Isend(new int[] {1, 2, 3, 4, 5}, 0, 1, column(), next, 3),
        };
        Object[] objects = new Object[2];
        int[] numbers = new int[3];
        world.Recv(numbers, 0, 3, MPI.INT, previous, 3);
        world.Recv(objects, 1, 1, MPI.OBJECT, previous, 2);
        world.Recv(objects, 0, 1, MPI.OBJECT, previous, 1);
        assertArrayEquals(new Object[] {Support.noise(2_000_000), "second"}, objects);
        assertArrayEquals(new int[] {1, 3, 5}, numbers);
        Request.Waitall(sends);
    }

    private static Datatype column() {
        Datatype column = Datatype.Vector(3, 1, 2, MPI.INT);
        column.Commit();
        return column;
    }

    static void aMessageThatDoesNotFitThrowsAndHarmsNothing() {
        Request send = world.Isend(new byte[1 << 20], 0, 1 << 20, MPI.BYTE, next, 1);
        Request receive = world.Irecv(new byte[8], 0, 8, MPI.BYTE, previous, 1);
        assertTrue(assertThrows(RuntimeException.class, receive::Wait).toString().contains("was cut"));
        send.Wait();
        Request unwanted = world.Irecv(new byte[8], 0, 8, MPI.BYTE, previous, 2);
        unwanted.Cancel();
        assertTrue(unwanted.Is_null());
        world.Barrier();
        world.Send(Support.noise(8), 0, 8, MPI.BYTE, next, 2);
        expect(8, 2);
    }

    static void threadsShareTheDevice() throws Exception {
        List<Future<?>> threads = new ArrayList<>();
        for (int thread = 0; thread < 6; thread++) {
            int tag = thread;
            threads.add(Support.meanwhile(() -> {
                for (int round = 0; round < 300; round++) {
                    int length = round % 50 == 0 ? 300_000 : round + 1;
                    Request send = world.Issend(Support.noise(length), 0, length, MPI.BYTE, next, tag);
                    if (tag % 2 == 0) {
                        world.Probe(previous, tag);
                    }
                    expect(length, tag);
                    send.Wait();
                }
                return null;
            }));
        }
        for (Future<?> thread : threads) {
            thread.get();
        }
    }

    /** The sender makes no call until the receiver has said, by other means, that it has it all. */
    static void transfersGoOnWhileTheSenderComputes() throws Exception {
        Path done = folder.resolve("received");
        if (world.Rank() == 0) {
            Request send = world.Isend(Support.noise(20_000_000), 0, 20_000_000, MPI.BYTE, next, 1);
            while (!Files.exists(done)) {
                Thread.sleep(5);
            }
            send.Wait();
        } else if (world.Rank() == 1) {
            expect(20_000_000, 1);
            Files.createFile(done);
        }
    }

    static void finalizeEndsAnotherThreadsWait() throws Exception {
        Intracomm former = world;
        Future<?> waiter = Support.blocked(() -> former.Probe(MPI.ANY_SOURCE, 1));
        MPI.Finalize();
        assertTrue(Support.failureOf(MPIException.class, waiter).toString().contains("Finalize"));
        MPI.Init(new String[] {"0", "", "mxdev"});
    }

    /** Rank 0 waits for a rank that is alive, but that will never send. */
    static void aDeadRankRaisesOnTheOthers() throws Exception {
        if (world.Rank() == 2) {
            world.Recv(new byte[1], 0, 1, MPI.BYTE, 0, 1);
            world.Recv(new byte[1], 0, 1, MPI.BYTE, 1, 1);
            new ProcessBuilder("sh", "-c", "kill -9 $PPID").start().waitFor();
        }
        Request receive = world.Irecv(new byte[1], 0, 1, MPI.BYTE, world.Rank() == 0 ? 1 : MPI.ANY_SOURCE, 2);
        world.Send(new byte[1], 0, 1, MPI.BYTE, 2, 1);
        String raised = assertThrows(RuntimeException.class, receive::Wait).getCause().getMessage();
        assertThrows(RuntimeException.class, world::Barrier);
        System.out.print("raised: " + raised + "\n");
        Files.createFile(folder.resolve("raised-" + world.Rank()));
        while (!Files.exists(folder.resolve("raised-" + (1 - world.Rank())))) {
            Thread.sleep(5);
        }
        System.exit(0);
    }
}
