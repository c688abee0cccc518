import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
import selvedge


class Tensor:
    """Has DLPack, and no buffer protocol."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self):
        return self.values.__dlpack__()


class DeviceTensor(OldTensor):
    def __dlpack__(self):
        capsule = super().__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        cuda = 2
        ctypes.c_int32.from_address(tensor + 8).value = cuda
        return capsule


MAKERS = {
    "bytearray": lambda: bytearray(16),
    "array": lambda: array.array("i", [0] * 4),
    "mmap": lambda: mmap.mmap(-1, 16),
    "ctypes": lambda: (ctypes.c_double * 2)(),
    "matrix": lambda: np.zeros((2, 2), np.float32),
    "no axes": lambda: np.zeros((), np.complex128),
    "records": lambda: np.zeros(2, [("Odd", "i4"), ("b", "f4")]),
    "dlpack": lambda: Tensor(np.zeros((4, 1, 2), np.int16)),
    "old dlpack": lambda: OldTensor(np.zeros(16, np.uint8)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_any_buffer_is_filled_in_place_and_sent(pair, make):
    buffer = make()
    pair.to_b.send(bytes(range(16)))
    pair.b.receive_into(buffer)
    pair.to_a.send(buffer)
    assert pair.a.receive().data == bytes(range(16))


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda it: it[:, ::2], lambda it: it[:0]])
def test_a_strided_array_is_sent_in_its_logical_order(pair, view):
    values = view(np.arange(12).reshape(3, 4))
    pair.to_b.send(values)
    assert pair.b.receive().data == values.tobytes()


def frozen():
    values = np.zeros(4)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("buffer", "cause"),
    [
        (bytes(32), "read-only"),
        (frozen(), "read-only"),
        (Tensor(frozen()), "read-only"),
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros((2, 2), order="F"), "not contiguous"),
        (Tensor(np.zeros(8)[::2]), "not contiguous"),
        (np.zeros(4, object), "Python objects"),
        (np.zeros(4, [("a", "i4"), ("b", object)]), "Python objects"),
        (DeviceTensor(np.zeros(4)), "on a device"),
        ("text", "not a buffer"),
        ([bytearray(4), 5], "not a buffer"),
    ],
)
def test_a_buffer_that_cannot_be_filled_is_refused_and_the_message_kept(pair, buffer, cause):
    pair.to_b.send(b"kept")
    with pytest.raises((selvedge.InvalidInput, TypeError), match=cause):
        pair.b.receive_into(buffer)
    assert pair.b.receive().data == b"kept"


@pytest.mark.parametrize("wrap", [lambda it: it, Tensor])
def test_a_dropped_send_keeps_its_buffer_until_it_has_ended(pair, wrap):
    values = np.arange(1 << 20)
    alive = weakref.ref(values)
    pair.to_b.send_async(wrap(values))
    del values
    gc.collect()
    assert alive() is not None
    assert pair.b.receive().data == np.arange(1 << 20).tobytes()
    pair.to_b.flush()
    pair.a.probe()
    assert alive() is None


def test_a_buffer_cannot_move_while_in_use_and_is_free_straight_after(pair):
    buffer = bytearray(1 << 21)
    for start in (pair.to_b.send_async, pair.to_b.receive_into_async):
        operation = start(buffer)
        with pytest.raises(BufferError):
            buffer.append(0)
        operation.cancel()
        buffer.append(0)
