import java.rmi.Remote;
import java.rmi.RemoteException;
import java.rmi.registry.LocateRegistry;
import java.rmi.server.UnicastRemoteObject;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * An ordinary RMI service and its client, which know nothing of Selvedge. With the agent on both
 * they talk through shared memory, and with it on one or neither, through TCP.
 *
 * <pre>
 * java -javaagent:selvedge.jar Counters.java serve 1099
 * java -javaagent:selvedge.jar Counters.java count 1099 apples
 * </pre>
 */
public final class Counters {
    /** The remote interface. */
    public interface Service extends Remote {
        long increment(String name) throws RemoteException;
    }

    private static final int CALLS = 1000;
    private static final Map<String, Long> COUNTS = new ConcurrentHashMap<>();
    private static final Service SERVICE = name -> COUNTS.merge(name, 1L, Long::sum);

    private Counters() {}

    public static void main(String[] arguments) throws Exception {
        int port = Integer.parseInt(arguments[1]);
        if (arguments[0].equals("serve")) {
            System.setProperty("java.rmi.server.hostname", "127.0.0.1");
            Remote stub = UnicastRemoteObject.exportObject(SERVICE, 0);
            LocateRegistry.createRegistry(port).bind("counters", stub);
            System.out.println("serving");
        } else {
            Service service = (Service) LocateRegistry.getRegistry("127.0.0.1", port).lookup("counters");
            long count = 0;
            for (int call = 0; call < CALLS; call++) {
                count = service.increment(arguments[2]);
            }
            System.out.println(arguments[2] + ": " + count);
        }
    }
}
