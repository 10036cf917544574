"""The keys under which the network's tensors are stored.

The keys belong to the file formats, so they are spelled out here and do not follow renames of modules or attributes.
"""

from torch import Tensor, nn

from tabnova.network.encoder import TextEncoder
from tabnova.network.fusion import AttentionFusion, ConcatenationFusion, GatedFusion, SumFusion
from tabnova.network.layers import MLP, Attention, LayerNorm, Linear, TransformerBlock
from tabnova.network.model import Network, TableLayers

type _Children = dict[str, nn.Module | Tensor | None]


def get_stored_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of the network or one of its modules, by stored key."""
    tensors = _collect_tensors(module)
    stored_ids = {id(tensor) for tensor in tensors.values()}
    if unlisted := [name for name, tensor in module.state_dict(keep_vars=True).items() if id(tensor) not in stored_ids]:
        raise NotImplementedError(f"The tensors {unlisted} have no stored key. Add them to {__name__}.")
    return tensors


def assign_stored_tensors(module: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Make `tensors`, given by stored key, the module's parameters and buffers, in fp32.

    Raises a ValueError unless their keys and shapes are exactly those of the module.
    """
    expected = get_stored_tensors(module)
    if mismatched := sorted(expected.keys() ^ tensors.keys()):
        raise ValueError(f"the tensor {mismatched[0]} is {'missing' if mismatched[0] in expected else 'unexpected'}")
    for key, tensor in tensors.items():
        if tensor.shape != expected[key].shape:
            raise ValueError(f"the tensor {key} has shape {list(tensor.shape)}, not {list(expected[key].shape)}")
    names = {id(tensor): name for name, tensor in module.state_dict(keep_vars=True).items()}
    module.load_state_dict({names[id(expected[key])]: tensor.float() for key, tensor in tensors.items()}, assign=True)


def _collect_tensors(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    tensors = {}
    for key, child in _get_children(module).items():
        if isinstance(child, Tensor):
            tensors[prefix + key] = child
        elif child is not None:
            tensors |= _collect_tensors(child, f"{prefix}{key}.")
    return tensors


def _get_children(module: nn.Module) -> _Children:
    match module:
        case Network():
            return {
                "text_mean": module.text_mean,
                "encoder": module.encoder,
                "text_norm": module.text_norm,
                "numeric": module.numeric,
                "fusion": module.fusion,
                "interaction": module.interaction,
                "final_norm": module.final_norm,
                "class_head": module.class_head,
                "value_head": module.value_head,
                "spread_head": module.quantile_head,
                "histogram_head": module.histogram_head,
                "similarity_head": module.similarity_head,
                "table": module.table_layers,
            }
        case TextEncoder():
            return {
                "words": module.word_embeddings,
                "positions": module.position_embeddings,
                "segments": module.token_type_embeddings,
                "norm": module.norm,
                "layers": module.layers,
            }
        case TableLayers():
            return {
                "feature_offsets": module.feature_offsets,
                "numeric": module.numeric_weight,
                "target_offsets": module.target_offsets,
                "direct": module.linear_skip_weight,
                "direct_bias": module.linear_skip_bias,
                "direct_spread": module.scale_skip_weight,
                "direct_scale": module.skip_multiplier,
            }
        case AttentionFusion():
            return {"block": module.block}
        case GatedFusion():
            return {"gate": module.gate}
        case ConcatenationFusion():
            return {"mlp": module.mlp}
        case SumFusion():
            return {"text_norm": module.text_norm, "number_norm": module.number_norm}
    return _get_layer_children(module)


def _get_layer_children(module: nn.Module) -> _Children:
    match module:
        case nn.ModuleList():
            return {str(index): layer for index, layer in enumerate(module)}
        case TransformerBlock():
            return {
                "attention": module.attention,
                "attention_norm": module.attention_norm,
                "mlp": module.mlp,
                "mlp_norm": module.mlp_norm,
            }
        case Attention():
            return {"query": module.query, "key": module.key, "value": module.value, "out": module.out}
        case MLP():
            return {"up": module.up, "down": module.down}
        case Linear() | LayerNorm():
            return {"weight": module.weight, "bias": module.bias}
    return {}
