"""Tensors as the package's own buffers."""

import pytest
import selvedge
import torch


def test_a_tensor_that_is_given_other_data_keeps_its_old_memory_for_the_operation(pair):
    tensor = torch.arange(1 << 23)
    send = pair.to_b.send_async(tensor)
    tensor.data = torch.zeros(1)
    received = torch.empty(1 << 23, dtype=torch.int64)
    pair.b.receive_into(received)
    send.wait()
    assert torch.equal(received, torch.arange(1 << 23))


def test_a_lazily_negated_tensor_is_refused(pair):
    with pytest.raises(selvedge.InvalidInput, match="resolve_neg"):
        pair.to_b.send(torch.full((1,), 1 + 2j).conj().imag)
