"""Apply a learned embedding. Its arithmetic is exact, so a row gets the same coordinates in any batch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.metric_learning.inputs import InputBatch, InputEncoder, InputEncoding
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.features.sparse import SparseTransform
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, iterate_slices, sample_indices, select_by_prefix
from knn_cli.utils.norms import compute_max_abs
from knn_cli.utils.parallel import ExecutionContext

INPUT_BITS = 21
CELLS_PER_CHUNK = 1 << 20
MAX_WEIGHT = 1e9  # A larger stored weight means a damaged file.


class ExactProduct:
    """A matrix product rounds differently from batch to batch, unless float64 holds every partial sum exactly.

    So each row is rounded to 21 bits of its largest value, and the matrix to the remaining bits.
    """

    def __init__(self, matrix: Array) -> None:
        matrix_bits = 52 - INPUT_BITS - math.ceil(math.log2(max(1, len(matrix))))
        self.matrix = _round_rows(matrix.T, matrix_bits).T

    def __call__(self, inputs: Array) -> Array:
        return _round_rows(inputs, INPUT_BITS) @ self.matrix


def _round_rows(matrix: Array, bit_count: int) -> Array:
    """Return float64 rows in fixed point, with `bit_count` bits for each row's largest magnitude."""
    magnitudes = np.maximum(compute_max_abs(matrix), 1e-30).astype(np.float64)
    # Adding this shifts the lower bits out of the float64 mantissa.
    shift = np.ldexp(1.5, np.frexp(magnitudes)[1] + 52 - bit_count)[:, None]
    rounded = matrix + shift
    rounded -= shift
    return rounded


@dataclass(frozen=True)
class LearnedEmbedding:
    """An ensemble of networks. `projection` reduces the members' concatenated outputs to a few dozen dimensions."""

    input_encoding: InputEncoding
    input_weights: Array  # shape (dense_input_count, member_count, hidden_count + output_count)
    bias: Array  # shape (member_count, hidden_count)
    output_weights: Array  # shape (member_count, hidden_count, output_count)
    sparse_weights: Array  # shape (sparse_input_count, member_count, output_count)
    projection: Array  # shape (member_count, output_count, dimension_count)
    holdout_members: Array  # int8; for each row at fitting time, the member that held it out, or -1 if none saw it
    cached_embeddings: tuple[Dataset, Array] | None = None  # a dataset, and the coordinates that were saved with it
    has_plain_fallback: bool = False  # True if a partial query may get the plain vote; never in format 2

    @property
    def dimension_count(self) -> int:
        return int(self.projection.shape[2])

    @property
    def member_count(self) -> int:
        return len(self.bias)

    def get_member(self, member_index: int) -> LearnedEmbedding:
        """Return one member's embedding, on which the rows that it held out can be evaluated without leakage."""
        member_slice = slice(member_index, member_index + 1)
        return LearnedEmbedding(
            input_encoding=self.input_encoding,
            input_weights=self.input_weights[:, member_slice],
            bias=self.bias[member_slice],
            output_weights=self.output_weights[member_slice],
            sparse_weights=self.sparse_weights[:, member_slice],
            projection=np.eye(self.output_weights.shape[2], dtype=np.float32)[None],
            holdout_members=self.holdout_members,
        )

    def get_holdout_members(self, row_indices: Array) -> Array:
        """Return the member that held each row out, or -1 for a row that was appended later or never sampled."""
        padded_members = np.append(self.holdout_members, np.int8(-1))
        return padded_members[np.minimum(row_indices, len(self.holdout_members))]

    def select_rows(self, row_indices: Array) -> LearnedEmbedding:
        """Return the same embedding for a subset of its training rows."""
        return replace(self, holdout_members=self.get_holdout_members(row_indices), cached_embeddings=None)

    @cached_property
    def _fused_layers(self) -> tuple[ExactProduct, ExactProduct, Array]:
        """The input layer, output layer and sparse weights of the whole ensemble, with the projection folded in."""
        hidden_count = self.bias.shape[1]
        projection = self.projection.astype(np.float64)
        skip_weights = np.einsum("ima,maf->if", self.input_weights[..., hidden_count:], projection)
        sparse_weights = np.einsum("ima,maf->if", self.sparse_weights, projection)
        output_weights = np.einsum("mha,maf->mhf", self.output_weights, projection)
        hidden_weights = self.input_weights[..., :hidden_count].reshape(len(self.input_weights), self.bias.size)
        input_layer = ExactProduct(np.hstack([hidden_weights, skip_weights]))
        output_layer = ExactProduct(output_weights.reshape(self.bias.size, self.dimension_count))
        return input_layer, output_layer, sparse_weights

    def embed_inputs(self, inputs: InputBatch) -> Array:
        """Return float32 coordinates of shape (row_count, dimension_count)."""
        input_layer, output_layer, sparse_weights = self._fused_layers
        sums = input_layer(inputs.dense)
        hidden = sums[:, : self.bias.size] + self.bias.ravel()
        np.maximum(hidden, 0, out=hidden)
        coordinates = output_layer(hidden) + sums[:, self.bias.size :]
        if inputs.sparse is not None:
            # SciPy sums each row's entries in their stored order, whatever the batch.
            coordinates = coordinates + inputs.sparse @ sparse_weights
        return coordinates.astype(np.float32)

    def create_transform(self, schema: Schema, context: ExecutionContext) -> Callable[[Dataset], Array]:
        """Return a function from a dataset of `schema` to its coordinates, as in `embed_inputs`."""
        return partial(self._embed_dataset, InputEncoder(self.input_encoding, schema), context)

    def _embed_dataset(self, encoder: InputEncoder, context: ExecutionContext, dataset: Dataset) -> Array:
        if self.cached_embeddings and dataset is self.cached_embeddings[0]:
            return self.cached_embeddings[1]
        dataset = replace(dataset, ids=None, passthrough_cells={})
        coordinates = np.empty((len(dataset), self.dimension_count), np.float32)

        def embed_chunk(row_slice: slice) -> None:
            coordinates[row_slice] = self.embed_inputs(encoder(dataset.take(row_slice)))

        chunk_size = CELLS_PER_CHUNK // (len(self.input_weights) + self.bias.size + 128)
        context.map_parallel(embed_chunk, iterate_slices(len(dataset), chunk_size))
        return coordinates

    def with_cached_embeddings(self, dataset: Dataset, embeddings: Array, schema: Schema) -> LearnedEmbedding:
        """Return the embedding with saved coordinates cached, unless this machine rounds a sample differently."""
        row_indices = sample_indices(len(dataset), 1000)
        transform = self.create_transform(schema, ExecutionContext(threads=1))
        if not np.array_equal(transform(dataset.take(row_indices)), embeddings[row_indices]):
            return self
        return replace(self, cached_embeddings=(dataset, embeddings))

    def compute_feature_differences(self, dataset: Dataset, queries: Dataset, schema: Schema) -> Array:
        """Return how far each query moves when it takes one feature from its row, shape (row_count, feature_count).

        `queries` has either one row, or one for each row of `dataset`.
        """
        encoder = InputEncoder(self.input_encoding, schema)
        query_inputs = encoder(queries).take(np.arange(len(dataset)) % len(queries))
        row_inputs = encoder(dataset)
        dense_features, sparse_features = self.input_encoding.feature_indices
        input_layer, output_layer, sparse_weights = self._fused_layers
        hidden_count = self.bias.size
        preactivations = query_inputs.dense @ input_layer.matrix[:, :hidden_count] + self.bias.ravel()
        activations = np.maximum(preactivations, 0)

        index_by_name = {feature.name: index for index, feature in enumerate(schema.features)}
        differences = np.zeros((len(dataset), len(schema.features)))
        for feature_index, name in enumerate(self.input_encoding.feature_names):
            input_mask = dense_features == feature_index
            input_change = row_inputs.dense[:, input_mask] - query_inputs.dense[:, input_mask]
            sum_change = input_change @ input_layer.matrix[input_mask]
            activation_change = np.maximum(preactivations + sum_change[:, :hidden_count], 0) - activations
            displacement = activation_change @ output_layer.matrix + sum_change[:, hidden_count:]
            if feature_index in sparse_features:
                masked_weights = sparse_weights * (sparse_features == feature_index)[:, None]
                displacement += (row_inputs.sparse - query_inputs.sparse) @ masked_weights
            differences[:, index_by_name[name]] = np.linalg.norm(displacement, axis=1)
        return differences

    def serialize(self, preprocessor: Preprocessor) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the header keys and the arrays.

        They include each sparse transform that is not also `preprocessor`'s, as happens once rows are appended.
        """
        header, arrays = self.input_encoding.serialize()
        header["has_plain_fallback"] = self.has_plain_fallback
        for index, transform in enumerate(self.input_encoding.transforms):
            if not any(transform is current for current in preprocessor.transforms):
                arrays |= {f"transform{index}_{name}": array for name, array in transform.serialize().items()}
        return header, arrays | {
            "first": self.input_weights,
            "bias": self.bias,
            "second": self.output_weights,
            "sparse": self.sparse_weights,
            "projection": self.projection,
            "held_out_by": self.holdout_members,
        }

    @classmethod
    def deserialize(
        cls,
        header: Mapping[str, Any],
        arrays: Mapping[str, Array],
        preprocessor: Preprocessor,
        sparse_arrays: list[dict[str, Array]],
    ) -> LearnedEmbedding:
        """Return the embedding, or raise ValueError. `sparse_arrays` has the saved arrays of each sparse feature."""
        features = preprocessor.schema.sparse_features
        index_by_name = {feature.name: index for index, feature in enumerate(features)}
        sparse_indices = [index_by_name[name] for name in header["names"] if name in index_by_name]
        transforms: list[SparseTransform] = []
        for transform_index, feature_index in enumerate(sparse_indices):
            transform = preprocessor.transforms[feature_index]
            if overrides := select_by_prefix(f"transform{transform_index}_", arrays):
                _, transform = features[feature_index].deserialize_arrays(sparse_arrays[feature_index] | overrides)
            transforms.append(transform)
        embedding = cls(
            input_encoding=InputEncoding.deserialize(header, arrays, tuple(transforms)),
            input_weights=arrays["first"],
            bias=arrays["bias"],
            output_weights=arrays["second"],
            sparse_weights=arrays["sparse"],
            projection=arrays["projection"],
            holdout_members=arrays["held_out_by"],
            has_plain_fallback=bool(header["has_plain_fallback"]),
        )
        if not embedding._is_valid():
            raise ValueError("the embedding's arrays have invalid dtypes, shapes or values")
        return embedding

    def _is_valid(self) -> bool:
        parameters = self.input_weights, self.bias, self.output_weights, self.sparse_weights, self.projection
        dense_features, sparse_features = self.input_encoding.feature_indices
        return (
            all(array.dtype == np.float32 and (np.abs(array) < MAX_WEIGHT).all() for array in parameters)
            and len(dense_features) == len(self.input_weights)
            and len(sparse_features) == len(self.sparse_weights)
            and self.holdout_members.dtype == np.int8
            and self.holdout_members.ndim == 1
        )
