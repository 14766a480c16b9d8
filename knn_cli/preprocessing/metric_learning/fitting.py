"""Fit an embedding to labelled rows. The same rows and columns, in any order, give the same embedding."""

from typing import NamedTuple

import numpy as np

from knn_cli.errors import DataError
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.metric_learning.canonical import canonicalize_features
from knn_cli.preprocessing.metric_learning.embedding import LearnedEmbedding
from knn_cli.preprocessing.metric_learning.inputs import InputEncoder, InputEncoding
from knn_cli.preprocessing.metric_learning.network import Network
from knn_cli.preprocessing.metric_learning.training import (
    MAX_VALIDATION_ROWS,
    MEMBER_COUNT,
    NetworkTrainingData,
    train_ensemble,
    train_fixed_rounds,
)
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext, limit_blas_threads

# A large table is sampled down to MAX_SAMPLE_CELLS, within these limits on the row count.
MIN_SAMPLE_ROWS = 4_000
MAX_SAMPLE_ROWS = 100_000
MAX_SAMPLE_CELLS = 1 << 23
MAX_EMBEDDING_DIMENSIONS = 48
MAX_PROJECTION_ROWS = 3000
MIN_SPLIT_UNITS = 4
EARLY_STOPPING_FRACTION = 0.2  # of temporal rows, the latest ones that select the round count


class _EncodedSample(NamedTuple):
    """Training data, with the transform that made its inputs: `(raw_inputs - centres) * factors`."""

    data: NetworkTrainingData
    encoding: InputEncoding
    centres: Array  # shape (dense_input_count,)
    dense_factors: Array  # shape (dense_input_count,)
    sparse_factors: Array  # shape (sparse_input_count,)


def fit_embedding(
    preprocessor: Preprocessor, dataset: Dataset, seed: int, context: ExecutionContext
) -> LearnedEmbedding:
    schema, canonical_dataset = canonicalize_features(preprocessor, dataset)
    dimension_count = len(schema.feature_index_by_dimension)
    sample_size = int(np.clip(MAX_SAMPLE_CELLS // dimension_count, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    sampled_indices = get_shuffled_indices(canonical_dataset, int(seed), schema.is_temporal)[:sample_size]
    sample = canonical_dataset.take(sampled_indices)
    holdout_members = np.full(len(dataset), -1, np.int8)
    holdout_members[sampled_indices] = _assign_holdout_members(sample)
    holdout_masks = [holdout_members[sampled_indices] == index for index in range(MEMBER_COUNT)]
    round_count = None
    if schema.is_temporal:
        round_count = _select_round_count(preprocessor, dataset.take(sampled_indices), seed, context)
    data, encoding, centres, dense_factors, sparse_factors = _encode_sample(
        preprocessor, schema, sample, len(sample), seed
    )
    dense_features = data.feature_indices

    max_rounds = round_count or data.max_rounds
    with context.track_progress("Learning the distance", max_rounds) as advance, limit_blas_threads():
        if round_count:
            networks = train_fixed_rounds(data, holdout_masks, round_count, context, advance)
        else:
            networks, _ = train_ensemble(data, holdout_masks, context, advance)
        # The centring and the factors are folded into the weights, so that the embedding takes the raw inputs.
        gated_weights = [network.get_gated_weights(dense_features) * dense_factors[:, None] for network in networks]
        input_weights = np.stack(gated_weights, axis=1)
        bias = np.stack([network.bias for network in networks])
        bias -= np.einsum("i,imh->mh", centres, input_weights[..., : bias.shape[1]])
        return LearnedEmbedding(
            input_encoding=encoding,
            input_weights=input_weights,
            bias=bias,
            output_weights=np.stack([network.output_weights for network in networks]),
            sparse_weights=np.stack([network.sparse_weights * sparse_factors[:, None] for network in networks], axis=1),
            projection=_fit_projection(networks, data),
            holdout_members=holdout_members,
            has_plain_fallback=True,
        )


def _select_round_count(
    preprocessor: Preprocessor, sample: Dataset, seed: int, context: ExecutionContext
) -> int | None:
    """Return the round count at which a fit to the earlier rows best predicts the latest ones.

    `sample` must be shuffled. The result is None if its times allow no such split.
    """
    assert sample.times is not None
    times = sample.times[~np.isnan(sample.times)]
    if not len(times) or times.min() == times.max():
        return None
    cutoff = np.quantile(times, 1 - EARLY_STOPPING_FRACTION, method="lower")
    cutoff = min(cutoff, times[times < times.max()].max())
    earlier_indices = np.flatnonzero(sample.times <= cutoff)
    if len(earlier_indices) < MIN_SPLIT_UNITS:
        return None
    later_indices = np.flatnonzero(sample.times > cutoff)[:MAX_VALIDATION_ROWS]
    preprocessor = Preprocessor.fit(preprocessor.schema, sample.take(earlier_indices), preprocessor.weights)
    schema, sample = canonicalize_features(preprocessor, sample.take(np.append(earlier_indices, later_indices)))
    data = _encode_sample(preprocessor, schema, sample, len(earlier_indices), seed).data
    is_later = np.arange(len(sample)) >= len(earlier_indices)
    with context.track_progress("Validating the distance", data.max_rounds) as advance, limit_blas_threads():
        _, round_count = train_ensemble(data, [is_later] * MEMBER_COUNT, context, advance)
    return round_count


def _encode_sample(
    preprocessor: Preprocessor, schema: Schema, sample: Dataset, fitted_row_count: int, seed: int
) -> _EncodedSample:
    """Encode all rows of a canonical `sample`, by a transform that is fitted to the first `fitted_row_count`."""
    sparse_names = [feature.name for feature in preprocessor.schema.sparse_features]
    transforms_by_name = dict(zip(sparse_names, preprocessor.transforms))
    transforms = tuple(transforms_by_name[feature.name] for feature in schema.sparse_features)
    encoding = InputEncoding.fit(schema, sample.take(slice(fitted_row_count)), transforms)
    dense_features, sparse_features = encoding.feature_indices
    feature_weights = _get_relative_weights(preprocessor, encoding.feature_names)

    inputs = InputEncoder(encoding, schema)(sample)
    dense = inputs.dense
    fitted_inputs = dense[:fitted_row_count]
    centres = fitted_inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
    # A constant input would keep its random initial weights, and displace a query that differs there.
    is_varying = fitted_inputs.max(axis=0) > fitted_inputs.min(axis=0)
    dense_factors = feature_weights[dense_features] * is_varying
    sparse_factors = feature_weights[sparse_features]
    dense -= centres
    dense *= dense_factors
    if inputs.sparse is not None:
        inputs.sparse.data *= sparse_factors[inputs.sparse.indices]
    target = _standardize_target(sample.target, fitted_row_count)
    data = NetworkTrainingData(inputs, target, dense_features, len(encoding.feature_names), seed)
    return _EncodedSample(data, encoding, centres, dense_factors, sparse_factors)


def _get_relative_weights(preprocessor: Preprocessor, feature_names: tuple[str, ...]) -> Array:
    """Return the named features' weights as float32, divided by the largest."""
    weights_by_name = dict(zip((feature.name for feature in preprocessor.schema.features), preprocessor.weights))
    weights = np.array([weights_by_name[name] for name in feature_names])
    return (weights / (weights.max() or 1)).astype(np.float32)


def _assign_holdout_members(dataset: Dataset) -> Array:
    """Return the member that holds out each row, stratified by target. A group, or else equal rows, stay together."""
    for keys in (dataset.groups, dataset.compute_hashes(), np.arange(len(dataset))):
        if keys is None:
            continue
        _, first_row_indices, unit_indices = np.unique(keys, return_index=True, return_inverse=True)
        if len(first_row_indices) >= MIN_SPLIT_UNITS:
            unit_order = np.lexsort((first_row_indices, dataset.target[first_row_indices]))
            return (np.argsort(unit_order) % MEMBER_COUNT)[unit_indices]
    raise DataError(f"A learned distance needs {MIN_SPLIT_UNITS} rows or more, and there are {len(dataset)}.")


def _standardize_target(target: Array, fitted_row_count: int) -> Array:
    """Return class codes unchanged, and numbers as float32 z-scores among the first `fitted_row_count`."""
    if target.dtype.kind != "f":
        return target
    normalized = (target - target[0]) / (np.ptp(target[:fitted_row_count]) or 1)
    fitted_values = normalized[:fitted_row_count]
    return ((normalized - fitted_values.mean()) / (fitted_values.std() or 1)).astype(np.float32)


def _fit_projection(networks: list[Network], data: NetworkTrainingData) -> Array:
    """Return the principal axes of the members' outputs, shape (member_count, output_count, dimension_count).

    The members learn similar embeddings, so a few axes preserve nearly all of their distances.
    """
    inputs = data.inputs.take(np.arange(min(len(data.target), MAX_PROJECTION_ROWS)))
    outputs = [network.embed_inputs(inputs, data.feature_indices)[0] for network in networks]
    coordinates = np.hstack(outputs).astype(np.float64)
    coordinates -= coordinates.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(coordinates.T @ coordinates)
    principal_axes = eigenvectors[:, ::-1][:, :MAX_EMBEDDING_DIMENSIONS] / np.sqrt(len(networks))
    return principal_axes.reshape(len(networks), -1, principal_axes.shape[1]).astype(np.float32)
