package selvedge;

import java.io.IOException;
import java.net.ProtocolFamily;
import java.net.StandardProtocolFamily;
import java.nio.channels.Channel;
import java.nio.channels.DatagramChannel;
import java.nio.channels.Pipe;
import java.nio.channels.SelectableChannel;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.AbstractSelector;
import java.nio.channels.spi.SelectorProvider;

/** Makes NIO's channels and selectors under the agent. It is public only for the JDK to load. */
public final class ChannelProvider extends SelectorProvider {
    private static final String PROPERTY = "java.nio.channels.spi.SelectorProvider";
    private static final SelectorProvider JDK = PlainChannels.JDK;
    private static volatile Listing installing;

    private final Listing listing = installing;

    /** The JDK calls this. */
    public ChannelProvider() {
        if (listing == null) {
            throw new IllegalStateException("give -javaagent:selvedge.jar in place of -D" + PROPERTY);
        }
    }

    /** Says whether it has become the JVM's provider. One that the program has chosen stays. */
    static boolean install(Listing listing) {
        String chosen = System.getProperty(PROPERTY);
        if (chosen == null) {
            installing = listing;
            System.setProperty(PROPERTY, ChannelProvider.class.getName());
        }
        try {
            return chosen == null && SelectorProvider.provider() instanceof ChannelProvider;
        } finally {
            // Programs pass their properties on to other JVMs, which may have no agent.
            if (chosen == null) {
                System.clearProperty(PROPERTY);
            }
        }
    }

    @Override
    public AbstractSelector openSelector() throws IOException {
        return new ChannelSelector(this);
    }

    @Override
    public SocketChannel openSocketChannel() throws IOException {
        return new ClientChannel(this, listing, JDK.openSocketChannel(), null);
    }

    @Override
    public SocketChannel openSocketChannel(ProtocolFamily family) throws IOException {
        SocketChannel plain = JDK.openSocketChannel(family);
        return family == StandardProtocolFamily.UNIX
                ? adopt(plain) : new ClientChannel(this, listing, plain, family);
    }

    @Override
    public ServerSocketChannel openServerSocketChannel() throws IOException {
        return new ServerChannel(this, listing, adopt(JDK.openServerSocketChannel()), null);
    }

    @Override
    public ServerSocketChannel openServerSocketChannel(ProtocolFamily family) throws IOException {
        ServerSocketChannel plain = adopt(JDK.openServerSocketChannel(family));
        return family == StandardProtocolFamily.UNIX
                ? plain : new ServerChannel(this, listing, plain, family);
    }

    @Override
    public DatagramChannel openDatagramChannel() throws IOException {
        return adopt(JDK.openDatagramChannel());
    }

    @Override
    public DatagramChannel openDatagramChannel(ProtocolFamily family) throws IOException {
        return adopt(JDK.openDatagramChannel(family));
    }

    @Override
    public Pipe openPipe() throws IOException {
        Pipe pipe = JDK.openPipe();
        adopt(pipe.source());
        adopt(pipe.sink());
        return pipe;
    }

    @Override
    public Channel inheritedChannel() throws IOException {
        Channel channel = JDK.inheritedChannel();
        return channel instanceof SelectableChannel selectable ? adopt(selectable) : channel;
    }

    private <C extends SelectableChannel> C adopt(C channel) throws IOException {
        return PlainChannels.adopt(this, channel);
    }
}
