package selvedge;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.stream.Stream;

/** Starts one rank of an MPJ program, with the three arguments that {@code MPI.Init} takes off. */
final class MpjMain {
    private MpjMain() {}

    public static void main(String[] arguments) throws Throwable {
        if (arguments.length == 0) {
            throw refuse("name the program's main class, and then its arguments");
        }
        MethodHandle main = findMain(arguments[0]);
        String rank;
        try {
            rank = Integer.toString(MpjDevice.joinEarly());
        } catch (SelvedgeException failure) {
            throw refuse(failure.getMessage());
        }
        Stream<String> own = Arrays.stream(arguments).skip(1);
        main.invokeExact(Stream.concat(Stream.of(rank, "selvedge", "mxdev"), own).toArray(String[]::new));
    }

    private static MethodHandle findMain(String name) {
        try {
            Class<?> program = Class.forName(name, false, ClassLoader.getSystemClassLoader());
            Method main = program.getMethod("main", String[].class);
            if (!Modifier.isStatic(main.getModifiers()) || main.getReturnType() != void.class) {
                throw new NoSuchMethodException();
            }
            main.setAccessible(true);
            return MethodHandles.lookup().unreflect(main);
        } catch (ClassNotFoundException | NoClassDefFoundError missing) {
            throw refuse("cannot load the class " + name + " (" + missing + "); give its whole name"
                    + " without .class, and its folder or jar after -cp");
        } catch (NoSuchMethodException | IllegalAccessException missing) {
            throw refuse(name + " has no public static void main(String[]); name a class that has");
        }
    }

    private static Error refuse(String text) {
        System.err.println("selvedge: " + text);
        System.exit(1);
        return new AssertionError(text);
    }
}
