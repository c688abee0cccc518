package selvedge;

import java.io.IOException;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.net.SocketException;
import java.util.List;

/** How TCP's addresses are written for the library, and in the names of announcements. */
final class Ports {
    private static final String PREFIX = "selvedge-java/";
    private static final String ANY = "*";
    private static final String ANY_IPV4 = "0.0.0.0";

    private Ports() {}

    /** Java's wildcard takes both kinds of address, if the JVM has both. */
    static boolean hasIpv6() {
        try {
            return NetworkInterface.getByInetAddress(InetAddress.getByName("::1")) != null;
        } catch (IOException error) {
            return false;
        }
    }

    static String hostPort(InetAddress address, int port) {
        String host = address.getHostAddress();
        return (address instanceof Inet4Address ? host : "[" + host + "]") + ":" + port;
    }

    static boolean isOnThisHost(InetAddress address) {
        try {
            return address.isLoopbackAddress() || NetworkInterface.getByInetAddress(address) != null;
        } catch (SocketException unknown) {
            return false;
        }
    }

    /** As the JDK has it, a connect to the wildcard is one to this host's own name. */
    static InetSocketAddress withoutWildcard(InetSocketAddress target) throws IOException {
        boolean isWildcard = !target.isUnresolved() && target.getAddress().isAnyLocalAddress();
        return isWildcard ? new InetSocketAddress(InetAddress.getLocalHost(), target.getPort()) : target;
    }

    /** From Java 25, a channel takes it for loopback. */
    static InetSocketAddress withoutWildcardForChannel(InetSocketAddress target) throws IOException {
        InetAddress host = target.getAddress();
        if (Runtime.version().feature() < 25 || !host.isAnyLocalAddress()) {
            return withoutWildcard(target);
        }
        return new InetSocketAddress(host instanceof Inet4Address ? "127.0.0.1" : "::1", target.getPort());
    }

    static String announcementOf(InetAddress bound, int port, boolean isDual) {
        String wildcard = isDual ? ANY : ANY_IPV4;
        return PREFIX + (bound.isAnyLocalAddress() ? wildcard + ":" + port : hostPort(bound, port));
    }

    /** The names that the listener at an address of this host's may have announced. */
    static List<String> announcementsFor(InetSocketAddress target) {
        String exact = PREFIX + hostPort(target.getAddress(), target.getPort());
        String port = ":" + target.getPort();
        return target.getAddress() instanceof Inet4Address
                ? List.of(exact, PREFIX + ANY + port, PREFIX + ANY_IPV4 + port)
                : List.of(exact, PREFIX + ANY + port);
    }
}
