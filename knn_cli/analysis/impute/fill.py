"""Fill each missing cell of a dataset with the mean or the vote of the k nearest rows that have it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knn_cli.analysis.impute.cell_filler import CellFiller
from knn_cli.analysis.impute.distance import IncompleteRows, NanDistance
from knn_cli.analysis.impute.donor_set import DonorSet
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import MISSING_CODE, UNSEEN_CODE
from knn_cli.schema.features.sparse import SparseValues
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

DEFAULT_SCALE = "zscore"  # Under minmax, one outlier leaves its column almost no weight.


class Imputation(NamedTuple):
    dataset: Dataset
    # Shape (row_count, feature_count). No donor shares a feature with the row, so the whole column filled the cell.
    is_column_mean: Array


class DatasetImputer:
    """Impute datasets from the rows of a training set, the donors. Equal donors are stored once, with a count."""

    def __init__(self, training_set: TrainingSet) -> None:
        self.training_set = training_set
        # By index among the sparse features that are imputed: each row's code, and each code's value.
        self._factorizations: dict[int, tuple[Array, SparseValues]] = {}
        for sparse_index, feature in enumerate(training_set.schema.sparse_features):
            factorization = feature.factorize(training_set.dataset.sparse[sparse_index])
            if factorization is not None:
                self._factorizations[sparse_index] = factorization
        sparse_codes = [codes for codes, _ in self._factorizations.values()]
        training_rows = IncompleteRows.from_dataset(training_set.dataset, training_set, sparse_codes)
        self.distance = NanDistance(training_set, training_rows)
        self.donor_set, _ = DonorSet.from_rows(training_rows, training_set.dataset)
        self.k = min(training_set.settings.k, len(training_set))

    def transform(self, dataset: Dataset, context: ExecutionContext) -> Dataset:
        """Return `dataset` with its missing cells filled, in every column that any donor has."""
        return self.impute_rows(dataset, context).dataset

    def impute_rows(self, dataset: Dataset, context: ExecutionContext) -> Imputation:
        """Return the result of `transform`, with a mask of the cells that got the column mean."""
        schema = self.training_set.schema
        has_donor = ~np.isnan(self.donor_set.rows.cells).all(axis=0)
        sparse_masks = [dataset.sparse[sparse_index].get_missing_mask() for sparse_index in self._factorizations]
        is_missing = np.column_stack([np.isnan(dataset.numbers), dataset.categories == MISSING_CODE, *sparse_masks])
        is_missing &= has_donor
        is_column_mean = np.zeros((len(dataset), len(schema.features)), bool)
        row_indices = np.flatnonzero(is_missing.any(axis=1))
        if not len(row_indices):
            return Imputation(dataset, is_column_mean)
        incomplete = dataset.take(row_indices)
        sparse_codes = [np.where(mask[row_indices], MISSING_CODE, UNSEEN_CODE) for mask in sparse_masks]
        query_set, inverse = DonorSet.from_rows(
            IncompleteRows.from_dataset(incomplete, self.training_set, sparse_codes), incomplete
        )
        is_requested = np.isnan(query_set.rows.cells) & has_donor
        filler = CellFiller(self.training_set, self.distance, self.donor_set, self.k, query_set.rows, is_requested)
        cells = filler.fill_cells(context)[inverse]

        dense_axis_count = len(schema.feature_index_by_dimension) - len(dataset.sparse)
        sparse_feature_indices = schema.feature_index_by_dimension[dense_axis_count:][list(self._factorizations)]
        feature_indices = np.append(schema.feature_index_by_dimension[:dense_axis_count], sparse_feature_indices)
        pending_rows, pending_axes = np.nonzero(filler.is_pending[inverse])
        is_column_mean[row_indices[pending_rows], feature_indices[pending_axes]] = True
        return Imputation(self._store_cells(dataset, row_indices, cells), is_column_mean)

    def _store_cells(self, dataset: Dataset, row_indices: Array, cells: Array) -> Dataset:
        """Return `dataset` with `cells`, laid out as by `build_cell_matrix`, in the rows at `row_indices`."""
        numbers = dataset.numbers.astype(np.float64)
        numbers[row_indices] = cells[:, : self.distance.numeric_axis_count]
        codes = np.nan_to_num(cells[:, self.distance.numeric_axis_count :], nan=MISSING_CODE).astype(np.intp)
        categories = dataset.categories.copy()
        categories[row_indices] = codes[:, : categories.shape[1]]
        sparse = list(dataset.sparse)
        for (sparse_index, (_, values)), column in zip(self._factorizations.items(), codes.T[categories.shape[1] :]):
            is_filled = column >= 0
            new_values = values[column[is_filled]]
            sparse[sparse_index] = replace_sparse_rows(sparse[sparse_index], row_indices[is_filled], new_values)
        return replace(dataset, numbers=numbers, categories=categories, sparse=tuple(sparse))


def replace_sparse_rows(values: SparseValues, row_indices: Array, new_values: SparseValues) -> SparseValues:
    """Return a copy of `values` with `new_values` at `row_indices`."""
    order = np.arange(len(values))
    order[row_indices] = len(values) + np.arange(len(row_indices))
    return values.append_rows([new_values])[order]
