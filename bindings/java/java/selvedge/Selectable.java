package selvedge;

import java.util.List;

/** A channel of the agent's own, as its selectors see it. */
interface Selectable {
    Sources sources();

    /** Its keys, which it has to {@link Key#touch} when its sources change. */
    List<Key> keys();
}
