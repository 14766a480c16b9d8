"""Train an ensemble of networks in parallel. Each member holds out different rows, for early stopping."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knn_cli.preprocessing.metric_learning.inputs import InputBatch
from knn_cli.preprocessing.metric_learning.network import Network, compute_distances, compute_softmin
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

MEMBER_COUNT = 4
HIDDEN_COUNT = 128
OUTPUT_COUNT = 16
LEARNING_RATES = (0.1, 0.005, 0.005, 0.005, 0.05)  # one for each field of a Network
HIDDEN_DROPOUT = 0.1
SPARSE_DROPOUT = 0.35
AVERAGING_STEPS = 33  # the time constant of the parameters' moving average
STEPS_PER_ROUND = 25  # The validation loss is computed after each round.
MAX_ROUNDS_WITHOUT_IMPROVEMENT = 6
MAX_VALIDATION_ROWS = 400
MAX_REFERENCE_ROWS = 1500  # the training rows that vote in validation
MAX_ANCHORS = 256
DROPOUT_MASK_OFFSETS = 997  # Each step uses a window of one precomputed mask, at a random offset below this.


@dataclass(frozen=True)
class NetworkTrainingData:
    inputs: InputBatch  # The dense inputs are centred.
    target: Array  # class codes, or standardized float32
    feature_indices: Array  # each dense input's feature
    feature_count: int
    seed: int

    @property
    def batch_size(self) -> int:
        """The rows per step. It grows with the class count, since a row needs others of its class in the batch."""
        class_count = 0 if self.target.dtype.kind == "f" else int(self.target.max()) + 1
        min_size = 256 if len(self.target) < 8000 else 512
        return int(np.clip(6 * class_count, min_size, 1024))

    @property
    def max_rounds(self) -> int:
        """The round limit, which makes the training time level off with both the row count and the input count."""
        round_count = np.clip(len(self.target) / 400, 40, 160)
        width_factor = np.clip(500 / (1 + len(self.feature_indices)), 0.2, 1)
        return int(round_count * width_factor)


class EnsembleMember:
    """One network, with its optimizer state and its validation rows."""

    def __init__(self, data: NetworkTrainingData, member_index: int, is_held_out: Array) -> None:
        self._data = data
        self._rng = np.random.default_rng([data.seed % 2**64, member_index])
        self._training_indices = np.flatnonzero(~is_held_out)
        self._validation_indices = np.flatnonzero(is_held_out)[:MAX_VALIDATION_ROWS]
        self._reference_indices = self._training_indices[:MAX_REFERENCE_ROWS]
        self._batch_size = min(data.batch_size, len(self._training_indices))
        self._step_count = 0
        self._network = self._initialize_network()
        self.averaged_network = Network(*map(np.zeros_like, self._network))
        self._first_moments = Network(*map(np.zeros_like, self._network))
        self._second_moments = Network(*map(np.zeros_like, self._network))
        mask_shape = self._batch_size + DROPOUT_MASK_OFFSETS, len(self._network.bias)
        self._dropout_masks = (self._rng.random(mask_shape) > HIDDEN_DROPOUT) / np.float32(1 - HIDDEN_DROPOUT)

    def _initialize_network(self) -> Network:
        dense, sparse = self._data.inputs
        hidden_count = HIDDEN_COUNT if dense.shape[1] else 0
        output_count = OUTPUT_COUNT if sparse is None else OUTPUT_COUNT * 3 // 2
        sparse_input_count = 0 if sparse is None else sparse.shape[1]
        input_norm = np.sqrt(dense[:2000].var(axis=0).sum()) or 1
        input_weights = self._rng.normal(size=(dense.shape[1], hidden_count + output_count)) / input_norm
        input_weights[:, hidden_count:] *= 0.3
        output_weights = self._rng.normal(size=(hidden_count, output_count)) * 0.3 / np.sqrt(HIDDEN_COUNT)
        sparse_weights = self._rng.normal(size=(sparse_input_count, output_count)) / np.sqrt(output_count)
        return Network(
            log_gates=np.zeros(self._data.feature_count, np.float32),
            input_weights=input_weights.astype(np.float32),
            bias=np.zeros(hidden_count, np.float32),
            output_weights=output_weights.astype(np.float32),
            sparse_weights=sparse_weights.astype(np.float32),
        )

    def train_round(self) -> None:
        with np.errstate(under="ignore"):
            for _ in range(STEPS_PER_ROUND):
                self._run_step()

    def _run_step(self) -> None:
        data = self._data
        sampled_indices = self._rng.choice(len(self._training_indices), self._batch_size, replace=False)
        row_indices = self._training_indices[sampled_indices]
        inputs = data.inputs.take(row_indices)
        mask_offset = self._rng.integers(DROPOUT_MASK_OFFSETS)
        dropout_mask = self._dropout_masks[mask_offset : mask_offset + self._batch_size]
        if inputs.sparse is not None:
            keep_mask = self._rng.random(inputs.sparse.nnz) > SPARSE_DROPOUT
            inputs.sparse.data *= keep_mask / np.float32(1 - SPARSE_DROPOUT)
            inputs.sparse.eliminate_zeros()
        anchor_count = min(self._batch_size, MAX_ANCHORS)
        target = data.target[row_indices]
        gradients = self._network.compute_gradient(inputs, target, anchor_count, data.feature_indices, dropout_mask)
        self._step_count += 1
        for learning_rate, parameters, *state in zip(
            LEARNING_RATES, self._network, gradients, self._first_moments, self._second_moments, self.averaged_network
        ):
            if parameters.size:
                _apply_adam_step(learning_rate, self._step_count, parameters, *state)

    def _embed_rows(self, row_indices: Array) -> Array:
        inputs = self._data.inputs.take(row_indices)
        coordinates, _ = self.averaged_network.embed_inputs(inputs, self._data.feature_indices)
        return coordinates

    @np.errstate(under="ignore")
    def compute_validation_loss(self) -> float:
        y_true = self._data.target[self._validation_indices]
        reference_target = self._data.target[self._reference_indices]
        queries = self._embed_rows(self._validation_indices)
        references = self._embed_rows(self._reference_indices)
        probabilities = compute_softmin(compute_distances(queries, references))
        if y_true.dtype.kind == "f":
            errors = probabilities @ reference_target - y_true
        else:
            errors = (probabilities * (y_true[:, None] != reference_target)).sum(axis=1)
        return float(errors @ errors)


def _apply_adam_step(
    learning_rate: float,
    step_number: int,
    parameters: Array,
    gradient: Array,
    first_moment: Array,
    second_moment: Array,
    moving_average: Array,
) -> None:
    """Update the arrays in place. `gradient` is overwritten, as scratch space."""
    first_moment *= 0.9
    first_moment += 0.1 * gradient
    gradient *= gradient
    second_moment *= 0.98
    second_moment += 0.02 * gradient
    denominator = np.sqrt(second_moment, out=gradient)
    # Parameters whose gradients are far below the mean move less, so that noise is not learned at full speed.
    denominator += 0.5 * denominator.mean() + 1e-12
    update = np.divide(first_moment, denominator, out=denominator)
    update *= learning_rate * (1 - 0.98**step_number) ** 0.5 / (1 - 0.9**step_number)
    parameters -= update
    average_update = np.subtract(parameters, moving_average, out=update)
    average_update /= min(step_number, AVERAGING_STEPS)
    moving_average += average_update


def train_ensemble(
    data: NetworkTrainingData, holdout_masks: list[Array], context: ExecutionContext, advance: Callable[[int], None]
) -> tuple[list[Network], int]:
    """Return one averaged network for each mask, from the round with the lowest validation loss, and that round.

    Each member computes independently on one thread, so the result is the same for any thread count.
    """
    members = [EnsembleMember(data, index, mask) for index, mask in enumerate(holdout_masks)]
    best_networks: list[Network] = []
    best_round_number = 0
    best_loss = np.inf
    rounds_without_improvement = 0
    for round_number in range(1, data.max_rounds + 1):
        context.map_parallel(EnsembleMember.train_round, members)
        loss = sum(context.map_parallel(EnsembleMember.compute_validation_loss, members))
        rounds_without_improvement = 0 if loss < 0.999 * best_loss else rounds_without_improvement + 1
        if loss < best_loss:
            best_networks = [Network(*map(np.copy, member.averaged_network)) for member in members]
            best_round_number = round_number
            best_loss = loss
        advance(1)
        if rounds_without_improvement >= min(MAX_ROUNDS_WITHOUT_IMPROVEMENT, 2 + round_number // 3):
            break
    return best_networks, best_round_number


def train_fixed_rounds(
    data: NetworkTrainingData,
    holdout_masks: list[Array],
    round_count: int,
    context: ExecutionContext,
    advance: Callable[[int], None],
) -> list[Network]:
    """Return one averaged network for each mask, after `round_count` rounds without validation."""
    members = [EnsembleMember(data, index, mask) for index, mask in enumerate(holdout_masks)]
    for _ in range(round_count):
        context.map_parallel(EnsembleMember.train_round, members)
        advance(1)
    return [member.averaged_network for member in members]
