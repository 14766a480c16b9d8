"""Splits that test later rows against earlier ones.

Rows with equal times are on the same side. A row without a time is on neither, since it may be of any time.
"""

import numpy as np

from knn_cli.errors import DataError, format_count
from knn_cli.messages import Hint, Option
from knn_cli.model_selection.splits import Split
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, compute_group_hashes, mix_bits
from knn_cli.utils.parallel import ExecutionContext

HOLDOUT_FRACTION = 0.2
MAX_PURGED_FRACTION = 0.5  # of the earlier rows, which are excluded from training because their group is tested


def make_temporal_holdout(
    dataset: Dataset, fraction: float = HOLDOUT_FRACTION, min_test_count: int = 1, is_testable: Array | None = None
) -> Split:
    """Return a split that tests the latest `fraction` of the rows, and `min_test_count` or more if the times allow.

    With `is_testable`, shape (row_count,), only those rows are counted and tested. Raises DataError if no split exists.
    """
    times, distinct_times = _get_distinct_times(dataset)
    if len(distinct_times) < 2:
        raise DataError(f"A temporal split needs 2 different times, and the rows have {len(distinct_times)}.")
    has_time = ~np.isnan(times)
    is_testable = has_time if is_testable is None else is_testable & has_time
    test_times = np.sort(times[is_testable])
    start_times = distinct_times[1:]
    test_counts = len(test_times) - np.searchsorted(test_times, start_times)
    if not test_counts[0]:
        raise DataError("A temporal split needs a test row that is later than a training row, and there is none.")
    is_large_enough = test_counts >= min(min_test_count, test_counts[0])
    deviations = np.abs(test_counts[is_large_enough] - fraction * len(test_times))
    start_time = start_times[deviations.argmin()]
    return _separate_groups(dataset, Split(times < start_time, is_testable & (times >= start_time)))


def make_expanding_windows(dataset: Dataset, fold_count: int) -> list[Split]:
    """Divide the rows by time into `fold_count + 1` windows, and test each but the first against all before it."""
    times, distinct_times = _get_distinct_times(dataset)
    if len(distinct_times) <= fold_count:
        hint = " Use fewer folds." if len(distinct_times) > 2 else ""
        raise DataError(
            f"A temporal split in {format_count(fold_count, 'fold')} needs {fold_count + 1:,} different times, "
            f"and the rows have {len(distinct_times):,}.{hint}"
        )
    sorted_times = np.sort(times[~np.isnan(times)])
    earlier_counts = np.searchsorted(sorted_times, distinct_times)
    start_indices = [0]
    for fold_index in range(fold_count):
        # Each remaining window needs a time of its own, and gets an equal part of the remaining rows.
        later_window_count = fold_count - fold_index
        previous_count = earlier_counts[start_indices[-1]]
        expected_count = previous_count + (len(sorted_times) - previous_count) / (later_window_count + 1)
        first_index = start_indices[-1] + 1
        candidate_counts = earlier_counts[first_index : len(distinct_times) - later_window_count + 1]
        start_indices.append(first_index + int(np.abs(candidate_counts - expected_count).argmin()))
    start_times = distinct_times[start_indices[1:]]
    end_times = distinct_times[[index - 1 for index in (*start_indices[2:], len(distinct_times))]]
    return [
        _separate_groups(dataset, Split(times < start_time, (times >= start_time) & (times <= end_time)))
        for start_time, end_time in zip(start_times, end_times)
    ]


def warn_about_excluded_rows(dataset: Dataset, splits: list[Split], context: ExecutionContext) -> None:
    """Warn about the rows that are on neither side of the last split, for a missing time or for their group."""
    times, _ = _get_distinct_times(dataset)
    is_missing = np.isnan(times)
    if missing_count := int(is_missing.sum()):
        context.warn(f"The temporal split excludes {format_count(missing_count, 'row')} without a time.")
    is_training, is_tested = splits[-1]
    purged_count = int((~is_training & (times < times[is_tested].min())).sum())
    if purged_count:
        context.warn(
            t"The temporal split excludes {format_count(purged_count, 'earlier row')} of the tested groups, "
            t"since {Option('group')} keeps a group on one side."
        )


def _get_distinct_times(dataset: Dataset) -> tuple[Array, Array]:
    """Return each row's time, NaN where missing, and the sorted distinct times."""
    times = np.full(len(dataset), np.nan) if dataset.times is None else dataset.times
    return times, np.unique(times[~np.isnan(times)])


def _separate_groups(dataset: Dataset, split: Split) -> Split:
    """Return the split with no group on both sides: a tested group's earlier rows are purged from training.

    If groups span the whole period, that would purge every row. So only the groups with the fewest earlier rows are
    tested, up to MAX_PURGED_FRACTION.
    """
    groups = dataset.groups
    if groups is None:
        return split
    training_counts = np.bincount(groups[split.is_training], minlength=groups.max() + 1)
    later_groups = np.unique(groups[split.is_tested])
    # Ties are broken by content, since group codes may depend on the row order.
    group_hashes = np.zeros(len(training_counts), np.uint64)
    group_hashes[groups] = compute_group_hashes(mix_bits(dataset.compute_hashes(dataset.target)), groups)
    later_groups = later_groups[np.lexsort((group_hashes[later_groups], training_counts[later_groups]))]
    purged_counts = np.cumsum(training_counts[later_groups])
    tested_group_count = max(1, np.count_nonzero(purged_counts <= MAX_PURGED_FRACTION * training_counts.sum()))
    is_tested_group = np.zeros(len(training_counts), bool)
    is_tested_group[later_groups[:tested_group_count]] = True
    is_training = split.is_training & ~is_tested_group[groups]
    if not is_training.any():
        hint = Hint(t" To test later rows of the same group, omit {Option('group')}.")
        raise DataError(t"A temporal split needs earlier rows of another group, and all rows share one.{hint}")
    return Split(is_training, split.is_tested & is_tested_group[groups])
