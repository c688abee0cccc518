package selvedge;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.nio.ByteBuffer;

/**
 * A socket's first bytes on its stream: the addresses that TCP would have told the listener, and an
 * id that names the connection for {@link UrgentData}.
 */
record Greeting(InetSocketAddress client, InetAddress server, long id) {
    /** The stream port of a listed endpoint's worker. */
    static final int PORT = 1;
    static final int LENGTH = 43;
    private static final byte VERSION = 2;
    private static final int IP_LENGTH = 16;

    byte[] toBytes() {
        ByteBuffer bytes = ByteBuffer.allocate(LENGTH).put(VERSION).putShort((short) client.getPort());
        return put(put(bytes, client.getAddress()), server).putLong(id).array();
    }

    private static ByteBuffer put(ByteBuffer bytes, InetAddress address) {
        byte[] ip = address.getAddress();
        return (ip.length == IP_LENGTH ? bytes : bytes.putLong(0).putInt(0xffff)).put(ip);
    }

    static Greeting of(ByteBuffer bytes) throws IOException {
        if (bytes.get() != VERSION) {
            throw new ProtocolException("a client's greeting has an unknown version");
        }
        int port = Short.toUnsignedInt(bytes.getShort());
        return new Greeting(new InetSocketAddress(address(bytes), port), address(bytes), bytes.getLong());
    }

    private static InetAddress address(ByteBuffer bytes) throws IOException {
        byte[] ip = new byte[IP_LENGTH];
        bytes.get(ip);
        return InetAddress.getByAddress(ip);
    }
}
