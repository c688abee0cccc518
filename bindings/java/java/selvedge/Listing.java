package selvedge;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The endpoints whose TCP ports speak Selvedge's protocol, and no other. */
final class Listing {
    static final String PROPERTY = "selvedge.endpoints";
    /** For the sockets that a program asked for by name. */
    static final Listing EVERYTHING = new Listing(null);

    private static final Pattern ENTRY =
            Pattern.compile("(\\[[^]]+]|[^:\\[\\]]+):(\\d{1,5})(?:-(\\d{1,5}))?");
    private static final int LAST_PORT = 65535;

    private record Entry(InetAddress host, int first, int last) {
        boolean hasPort(int port) {
            return first <= port && port <= last;
        }
    }

    /** Null for everything. */
    private final List<Entry> entries;

    private Listing(List<Entry> entries) {
        this.entries = entries;
    }

    /** Throws {@link IllegalArgumentException} with a message for the user. */
    static Listing parse(String text) {
        List<Entry> entries = new ArrayList<>();
        for (String word : text.replaceAll("\\s*([:-])\\s*(?=\\d)", "$1").split("[,\\s]+")) {
            if (!word.isEmpty()) {
                add(word, entries);
            }
        }
        return new Listing(entries);
    }

    private static void add(String word, List<Entry> entries) {
        Matcher parts = ENTRY.matcher(word);
        int first = parts.matches() ? Integer.parseInt(parts.group(2)) : 0;
        int last = first == 0 || parts.group(3) == null ? first : Integer.parseInt(parts.group(3));
        if (first == 0 || last < first || last > LAST_PORT) {
            throw new IllegalArgumentException(PROPERTY + " has '" + word + "'; give a list such as"
                    + " node1:1099,node2:5000-5010,[::1]:80, with ports from 1 to " + LAST_PORT);
        }
        try {
            for (InetAddress host : InetAddress.getAllByName(parts.group(1))) {
                entries.add(new Entry(host, first, last));
            }
        } catch (UnknownHostException unknown) {
            throw new IllegalArgumentException(PROPERTY + " has '" + word + "', whose host cannot be"
                    + " found; check the name, or give its address");
        }
    }

    boolean hasRemote(InetSocketAddress target) {
        return entries == null || entries.stream().anyMatch(
                entry -> entry.hasPort(target.getPort()) && entry.host().equals(target.getAddress()));
    }

    /** Whether a listener would get the clients of a listed endpoint. */
    boolean hasLocal(InetAddress bound, int port) {
        if (entries == null) {
            return true;
        }
        for (Entry entry : entries) {
            if (entry.hasPort(port) && (bound.equals(entry.host())
                    || bound.isAnyLocalAddress() && Ports.isOnThisHost(entry.host()))) {
                return true;
            }
        }
        return false;
    }
}
