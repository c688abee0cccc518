package selvedge;

import java.nio.channels.SelectableChannel;

/**
 * What a selector has to watch for a channel just now. Any of the three may be null, and {@code
 * ready} has the operations that are ready whatever those say.
 */
record Sources(SelectableChannel plain, NativeStream stream, NativeAcceptor acceptor, int ready) {}
