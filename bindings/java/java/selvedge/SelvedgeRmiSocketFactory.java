package selvedge;

import java.io.IOException;
import java.io.Serializable;
import java.net.ServerSocket;
import java.net.Socket;
import java.rmi.server.RMISocketFactory;

/**
 * Puts RMI on Selvedge. Give it as both factories of an export or a registry, or to {@link
 * RMISocketFactory#setSocketFactory}. All are equal, so that RMI shares their connections.
 */
public final class SelvedgeRmiSocketFactory extends RMISocketFactory implements Serializable {
    private static final long serialVersionUID = 1;

    /** It has no state. */
    public SelvedgeRmiSocketFactory() {}

    @Override
    public Socket createSocket(String host, int port) throws IOException {
        return new SelvedgeSocket(host, port);
    }

    @Override
    public ServerSocket createServerSocket(int port) throws IOException {
        return new SelvedgeServerSocket(port);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof SelvedgeRmiSocketFactory;
    }

    @Override
    public int hashCode() {
        return SelvedgeRmiSocketFactory.class.getName().hashCode();
    }
}
