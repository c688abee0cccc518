package selvedge;

import java.io.IOException;
import java.net.SocketException;
import java.nio.channels.AlreadyBoundException;
import java.nio.channels.AlreadyConnectedException;
import java.nio.channels.NotYetBoundException;
import java.nio.channels.NotYetConnectedException;
import java.nio.channels.UnresolvedAddressException;
import java.nio.channels.UnsupportedAddressTypeException;

/** Where a channel throws an unchecked exception, its socket throws a checked one. */
final class Adaptors {
    /** A call on a channel. */
    interface Call<T> {
        T make() throws IOException;
    }

    private Adaptors() {}

    static <T> T call(Call<T> call) throws IOException {
        try {
            return call.make();
        } catch (NotYetConnectedException failure) {
            throw because("Socket is not connected", failure);
        } catch (AlreadyConnectedException failure) {
            throw because("Already connected", failure);
        } catch (NotYetBoundException failure) {
            throw because("Socket is not bound yet", failure);
        } catch (AlreadyBoundException failure) {
            throw because("Already bound", failure);
        } catch (UnsupportedAddressTypeException failure) {
            throw because("Unsupported address type", failure);
        } catch (UnresolvedAddressException failure) {
            throw because("Unresolved address", failure);
        }
    }

    private static IOException because(String text, RuntimeException cause) {
        return (IOException) new SocketException(text).initCause(cause);
    }
}
