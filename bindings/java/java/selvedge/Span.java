package selvedge;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;

/** Part of a buffer, as the library takes it: one of {@code direct} and {@code array} is null. */
record Span(ByteBuffer direct, byte[] array, int offset, int length) {
    static final Span NONE = new Span(null, null, 0, 0);

    static Span toSend(ByteBuffer buffer) {
        return toSend(buffer, buffer.position(), buffer.remaining());
    }

    static Span toSend(ByteBuffer buffer, int start, int length) {
        if (buffer.isDirect()) {
            return new Span(buffer, null, start, length);
        } else if (buffer.hasArray()) {
            return new Span(null, buffer.array(), buffer.arrayOffset() + start, length);
        }
        byte[] copy = new byte[length];
        buffer.duplicate().clear().get(start, copy);
        return new Span(null, copy, 0, length);
    }

    static Span toFill(ByteBuffer buffer) {
        // It may be mapped without the right to write, and the library cannot tell.
        if (buffer.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        return toSend(buffer);
    }
}
