from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
import typer

from knn_cli.analysis.outliers import DEFAULT_SCALE, OutlierScorer, OutlierScores
from knn_cli.cli.options import (
    DEFAULT_MODEL,
    UNLABELLED_HELP,
    JsonLinesOption,
    ModelArgument,
    RowOption,
    TableOutputOption,
    with_shared_options,
)
from knn_cli.cli.query_input import FULL_OUTPUT_HINT, InputArgument, OfOption, QueryRequest, ShowOption
from knn_cli.cli.report.row_cells import RowCells
from knn_cli.errors import UsageError, format_count
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.loading.neighbour_queries import NeighbourQueries
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, is_model_file, open_training_set
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import concatenate_datasets
from knn_cli.utils.arrays import Array, argsort_descending
lazy from knn_cli.analysis.outlier_features import OutlierExplainer
lazy from knn_cli.cli.report.explanation_columns import format_explanation_cells, format_explanation_lists
lazy from knn_cli.cli.report.neighbour_views import NeighbourPrinter
lazy from knn_cli.cli.report.terminal import make_text, print_lines, print_note

MAX_DISPLAYED_OUTLIERS = 20
MAX_TABLE_RATIO = 2  # A file is buffered, to be matched as a whole, up to this multiple of the model's row count.

type GetScorer = Callable[[frozenset[str]], OutlierScorer]  # takes the names of the features that the queries omit
type GetExplainer = Callable[[frozenset[str]], OutlierExplainer]


class ScoredBatch(NamedTuple):
    queries: NeighbourQueries
    training_indices: Array  # shape (query_count,): the training row that each query is, or -1
    scores: OutlierScores


@with_shared_options(rejected=["weights"], help_overrides=UNLABELLED_HELP)
def outliers(
    model: ModelArgument = DEFAULT_MODEL,
    source: InputArgument = None,
    *,
    row_ids: OfOption = None,
    row: RowOption = None,
    show: ShowOption = None,
    output: TableOutputOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the features that set each row apart.")] = False,
    as_json: JsonLinesOption = False,
    options: RunOptions,
) -> None:
    """Find the rows that are far from all others."""
    request = QueryRequest(model, source, row or [], row_ids or [], output, as_json, options)
    if show and request.has_new_rows:
        raise UsageError(t"{Option('show')} adds columns of MODEL's own rows, so it takes no INPUT or {Option('row')}.")
    training_set = open_training_set(model, options.without_label(show or ()))
    if not is_model_file(model):
        training_set = training_set.with_settings(training_set.settings.with_default_scale(DEFAULT_SCALE))
    row_cells = RowCells(training_set, show or ())
    k = request.resolve_k(training_set, leaves_one_out=True)
    training_set.validate_settings()
    request.report_measured_features(training_set)

    @cache
    def get_scorer(omitted_features: frozenset[str]) -> OutlierScorer:
        return OutlierScorer(training_set.get_partial_view(omitted_features, options.context), k, options.context)

    @cache
    def get_explainer(omitted_features: frozenset[str]) -> OutlierExplainer:
        return OutlierExplainer(training_set.get_partial_view(omitted_features, options.context), k, options.context)

    score_queries = _score_new_rows if request.has_new_rows else _score_training_rows
    batches = score_queries(get_scorer, request, training_set)
    if request.is_terminal_report:
        _print_top_outliers(training_set, row_cells, batches, k, get_explainer)
        return
    with request.open_writer(row_cells) as writer:
        for batch in batches:
            explanations = None
            if explain:
                dataset = batch.queries.dataset
                ranking = get_explainer(dataset.omitted_features).rank_features(dataset, batch.training_indices)
                if as_json:
                    explanations = format_explanation_lists(training_set.schema, dataset, ranking)
                else:
                    explanations = format_explanation_cells(training_set, dataset, ranking)
            writer.write_outliers(batch.queries, batch.scores.score, batch.scores.lof, explanations)


def _score_training_rows(
    get_scorer: GetScorer, request: QueryRequest, training_set: TrainingSet
) -> Iterator[ScoredBatch]:
    for queries in request.read_queries(training_set):
        row_indices = queries.excluded_indices
        assert row_indices is not None
        training_scores = get_scorer(frozenset()).training_scores
        yield ScoredBatch(queries, row_indices, OutlierScores(*(values[row_indices] for values in training_scores)))


def _score_new_rows(get_scorer: GetScorer, request: QueryRequest, training_set: TrainingSet) -> Iterator[ScoredBatch]:
    is_overlap_reported = False
    for queries, training_indices in _match_batches(get_scorer, request, training_set):
        if not is_overlap_reported and (training_indices >= 0).any():
            is_overlap_reported = True
            request.options.context.warn(
                "The input contains rows of the model. Each is excluded from its own neighbours."
            )
        scorer = get_scorer(queries.dataset.omitted_features)
        yield ScoredBatch(queries, training_indices, scorer.score_queries(queries.dataset, training_indices))


def _match_batches(
    get_scorer: GetScorer, request: QueryRequest, training_set: TrainingSet
) -> Iterator[tuple[NeighbourQueries, Array]]:
    """Yield each batch with the training row index of each query, or -1.

    A small file is matched as a whole. A stream cannot be buffered to its end, so its rows are matched individually.
    """
    batches = request.read_queries(training_set)
    buffer: list[NeighbourQueries] = []
    if request.input_path not in (None, STANDARD_INPUT):
        max_row_count = MAX_TABLE_RATIO * len(training_set)
        row_count = 0
        for batch in batches:
            buffer.append(batch)
            row_count += len(batch.dataset)
            if row_count > max_row_count:
                break
        if 0 < row_count <= max_row_count:
            datasets = [batch.dataset for batch in buffer]
            scorer = get_scorer(datasets[0].omitted_features)
            training_indices = scorer.match_queries(concatenate_datasets(datasets), is_whole_table=True)
            batch_ends = np.cumsum([len(dataset) for dataset in datasets])
            yield from zip(buffer, np.split(training_indices, batch_ends))
            return
    for batch in chain(buffer, batches):
        scorer = get_scorer(batch.dataset.omitted_features)
        yield batch, scorer.match_queries(batch.dataset, is_whole_table=False)


def _print_top_outliers(
    training_set: TrainingSet, row_cells: RowCells, batches: Iterator[ScoredBatch], k: int, get_explainer: GetExplainer
) -> None:
    # Only the running top rows are retained, so memory does not grow with the input.
    top_rows = training_set.dataset.take(slice(0))
    top_scores = np.empty((2, 0))  # mean distances, and local outlier factors
    training_indices = np.empty(0, np.intp)
    query_count = 0
    are_training_rows = False
    omitted_by_line: dict[int, frozenset[str]] = {}  # Each --row has its own line number, and its own features.
    for batch in batches:
        dataset = batch.queries.dataset
        if dataset.omitted_features:
            omitted_by_line |= dict.fromkeys(dataset.line_numbers.tolist(), dataset.omitted_features)
        candidate_rows = concatenate_datasets([top_rows, dataset]) if query_count else dataset
        candidate_scores = np.hstack([top_scores, batch.scores])
        top_indices = np.array(argsort_descending(candidate_scores[0], MAX_DISPLAYED_OUTLIERS), np.intp)
        top_rows = candidate_rows.take(top_indices)
        top_scores = candidate_scores[:, top_indices]
        training_indices = np.append(training_indices, batch.training_indices)[top_indices]
        query_count += len(dataset)
        are_training_rows = batch.queries.excluded_indices is not None
    if not query_count:
        return

    printer = NeighbourPrinter(training_set, row_cells)
    explanations = []
    for row_index, line_number in enumerate(top_rows.line_numbers):
        row_slice = slice(row_index, row_index + 1)
        explainer = get_explainer(omitted_by_line.get(line_number, frozenset()))
        explanations.append(printer.describe_outlier(top_rows.take(row_slice), training_indices[row_slice], explainer))

    is_truncated = query_count > len(top_rows)
    title = f"The {len(top_rows)} oddest of {query_count:,} rows" if is_truncated else "The oddest rows first"
    print_lines(make_text(title, "bold"))
    mean_distances, outlier_factors = top_scores
    displayed_indices = training_indices if are_training_rows else None
    printer.print_outliers(top_rows, displayed_indices, mean_distances, outlier_factors, explanations)
    print_note(f"score: the mean distance to the {format_count(k, 'nearest row')}.")
    print_note("lof: about 1 in a region of even density, and more for an isolated row.")
    if is_truncated:
        print_note(FULL_OUTPUT_HINT)
