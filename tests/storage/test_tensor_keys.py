import pytest
import torch

from tabnova.network.config import NetworkConfig
from tabnova.network.layers import Linear
from tabnova.network.model import Network
from tabnova.storage.tensor_keys import assign_stored_tensors, get_stored_tensors


def make_network(**options):
    return Network(NetworkConfig(vocab_size=10, hidden_size=12, encoder_intermediate_size=8, **options))


@pytest.mark.parametrize("fusion", ["attention", "gated", "concatenation", "multiplication", "sum"])
def test_tensors_round_trip_by_stored_key(fusion):
    network = make_network(fusion=fusion)
    shapes = {key: tensor.shape for key, tensor in get_stored_tensors(network).items()}
    expected = {key: torch.full(shape, float(index)) for index, (key, shape) in enumerate(shapes.items())}
    assign_stored_tensors(network, expected)
    assert len(expected) == len(network.state_dict())
    torch.testing.assert_close(get_stored_tensors(network), expected)


def test_tensor_without_a_stored_key_is_not_dropped_silently():
    network = make_network()
    network.new_head = Linear(2, 2)
    with pytest.raises(NotImplementedError, match=r"new_head\.weight.*no stored key"):
        get_stored_tensors(network)
