import java.util.Arrays;
import mpi.Intracomm;
import mpi.MPI;

/**
 * An ordinary MPJ Express program, which knows nothing of Selvedge. Heat spreads along a ring, of
 * which each rank has a piece.
 *
 * <pre>selvedge mpj -n 4 -cp CLASSES Heat [STEPS]</pre>
 */
public final class Heat {
    private static final int CELLS = 1000;
    private static final int LEFTWARD = 1;
    private static final int RIGHTWARD = 2;

    private Heat() {}

    public static void main(String[] launchArguments) {
        String[] arguments = MPI.Init(launchArguments);
        int steps = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 1000;
        Intracomm world = MPI.COMM_WORLD;
        int left = (world.Rank() + world.Size() - 1) % world.Size();
        int right = (world.Rank() + 1) % world.Size();

        // The first and the last are copies of the neighbours' cells.
        double[] cells = new double[CELLS + 2];
        cells[1] = world.Rank() == 0 ? 1000 : 0;
        for (int step = 0; step < steps; step++) {
            world.Sendrecv(cells, 1, 1, MPI.DOUBLE, left, LEFTWARD,
                    cells, CELLS + 1, 1, MPI.DOUBLE, right, LEFTWARD);
            world.Sendrecv(cells, CELLS, 1, MPI.DOUBLE, right, RIGHTWARD,
                    cells, 0, 1, MPI.DOUBLE, left, RIGHTWARD);
            double[] before = cells.clone();
            for (int cell = 1; cell <= CELLS; cell++) {
                cells[cell] = (before[cell - 1] + 2 * before[cell] + before[cell + 1]) / 4;
            }
        }

        double[] own = {Arrays.stream(cells, 1, CELLS + 1).sum()};
        double[] total = new double[1];
        world.Reduce(own, 0, total, 0, 1, MPI.DOUBLE, MPI.SUM, 0);
        if (world.Rank() == 0) {
            System.out.printf("%d ranks hold %.0f of heat, and rank 0 has %.0f%n",
                    world.Size(), total[0], own[0]);
        }
        MPI.Finalize();
    }
}
