"""Selection of the feature attribution method by the type of the ensemble member."""

from functools import singledispatch

import numpy as np

from tabnova.analysis.feature_attribution import compute_integrated_gradients, compute_shapley_values
from tabnova.core.members.base import Member
from tabnova.core.members.trees import TreeModel, compute_feature_inputs
from tabnova.inference.network_member import NetworkMember, TorchBatch


@singledispatch
def compute_member_attributions(
    member: Member, batch: TorchBatch, baseline_features: np.ndarray, output_weights: np.ndarray
) -> np.ndarray:
    """Return each feature's contribution, [rows, features], to the member's outputs times `output_weights`.

    A new member type adds its method with `compute_member_attributions.register`.
    """
    raise ValueError(
        f"The ensemble member of type {member.type_name!r} has no feature attribution method. "
        "Fit the model without that member to explain it."
    )


@compute_member_attributions.register
def _attribute_network(
    member: NetworkMember, batch: TorchBatch, baseline_features: np.ndarray, output_weights: np.ndarray
) -> np.ndarray:
    return compute_integrated_gradients(batch.runner, batch.text_embeddings, baseline_features, output_weights)


@compute_member_attributions.register
def _attribute_trees(
    member: TreeModel, batch: TorchBatch, baseline_features: np.ndarray, output_weights: np.ndarray
) -> np.ndarray:
    return compute_shapley_values(member, compute_feature_inputs(member.linear_model, batch), output_weights)
