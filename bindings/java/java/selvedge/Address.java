package selvedge;

import java.util.Objects;

/** What a peer needs in order to reach an endpoint. It includes a secret. */
public final class Address {
    private final String text;

    Address(String text) {
        this.text = text;
    }

    /**
     * {@return the address that some text stands for}
     *
     * @param text what {@link #toText} gave
     * @throws SelvedgeException if that is not an address
     */
    public static Address parse(String text) throws SelvedgeException {
        return new Address(NativeEndpoint.parseAddress(Objects.requireNonNull(text)));
    }

    /** {@return the address with its secret, to hand to peers and to keep out of logs} */
    public String toText() {
        return text;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Address address && address.text.equals(text);
    }

    @Override
    public int hashCode() {
        return text.hashCode();
    }

    /** {@return text that does not show the secret} */
    @Override
    public String toString() {
        return "Address(..)";
    }
}
