package selvedge;

import java.nio.channels.SelectableChannel;
import java.util.List;

/** A channel of the agent's own, as its selectors see it. */
interface Selectable {
    /**
     * What stands for the channel now. Any of the three may be null, and {@code ready} has the
     * operations that are ready whatever those say.
     */
    record Sources(SelectableChannel plain, NativeStream stream, NativeAcceptor acceptor, int ready) {}

    Sources sources();

    /** Its keys, which it has to {@link Key#touch} when its sources change. */
    List<Key> keys();
}
