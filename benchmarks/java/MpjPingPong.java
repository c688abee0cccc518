import mpi.MPI;

/** Two ranks pass a message of the given length to and fro, until its first byte says to stop. */
public final class MpjPingPong {
    private MpjPingPong() {}

    public static void main(String[] arguments) throws Exception {
        byte[] bytes = new byte[Integer.parseInt(MPI.Init(arguments)[0])];
        if (MPI.COMM_WORLD.Rank() == 0) {
            Stopwatch.report(2, () -> rally(bytes));
            bytes[0] = 1;
            rally(bytes);
        } else {
            while (bytes[0] == 0) {
                MPI.COMM_WORLD.Recv(bytes, 0, bytes.length, MPI.BYTE, 0, 0);
                MPI.COMM_WORLD.Send(bytes, 0, bytes.length, MPI.BYTE, 0, 0);
            }
        }
        MPI.Finalize();
    }

    private static void rally(byte[] bytes) {
        MPI.COMM_WORLD.Send(bytes, 0, bytes.length, MPI.BYTE, 1, 0);
        MPI.COMM_WORLD.Recv(bytes, 0, bytes.length, MPI.BYTE, 1, 0);
    }
}
