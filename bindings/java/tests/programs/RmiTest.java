import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.rmi.Remote;
import java.rmi.RemoteException;
import java.rmi.server.RemoteServer;
import java.rmi.server.ServerNotActiveException;
import java.rmi.server.UnicastRemoteObject;
import org.junit.Test;
import selvedge.SelvedgeRmiSocketFactory;

public final class RmiTest {
    public interface Mirror extends Remote {
        String reflect(String text) throws RemoteException, ServerNotActiveException;
    }

    @Test(timeout = 120_000)
    public void theFactoryCarriesCalls() throws Exception {
        System.setProperty("java.rmi.server.hostname", "127.0.0.1");
        Mirror mirror = text -> text + " from " + RemoteServer.getClientHost();
        SelvedgeRmiSocketFactory factory = new SelvedgeRmiSocketFactory();
        Mirror stub = (Mirror) UnicastRemoteObject.exportObject(mirror, 0, factory, factory);
        assertEquals("hello from 127.0.0.1", stub.reflect("hello"));
        assertTrue(stub.toString().contains("SelvedgeRmiSocketFactory"));
        assertTrue(UnicastRemoteObject.unexportObject(mirror, true));
    }
}
