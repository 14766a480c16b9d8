from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import typer

from knn_cli.analysis.neighbours import find_nearest_with_ties, find_pairs, find_within_radius
from knn_cli.cli.files import open_searchable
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
from knn_cli.cli.report.row_names import format_row_names
from knn_cli.errors import UsageError, format_count
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.loading.neighbour_queries import NeighbourQueries
from knn_cli.messages import Message, Option, quote, render
from knn_cli.model.factory import RunOptions
from knn_cli.model.training_set import Searchable
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.cli.report.neighbour_views import NeighbourPrinter
lazy from knn_cli.cli.report.terminal import make_text, print_lines

# Limits of the terminal report.
MAX_DISPLAYED_TRAINING_ROWS = 3
MAX_DISPLAYED_QUERIES = 20
MAX_DISPLAYED_PAIRS = 15
NEAREST_PAIR_COUNT = 5  # These are always displayed; the other displayed pairs are sampled.
NO_INDICES = np.empty(0, np.intp)

type SearchFunction = Callable[[NeighbourQueries], Iterator[tuple[NeighbourList, Array]]]
type PairChunks = Iterator[tuple[Array, Array, Array]]  # first row indices, second row indices, distances


@with_shared_options(accepts_cluster=True, rejected=["weights"], help_overrides=UNLABELLED_HELP)
def neighbours(
    model: ModelArgument = DEFAULT_MODEL,
    source: InputArgument = None,
    *,
    row_ids: OfOption = None,
    row: RowOption = None,
    within: Annotated[
        float | None, typer.Option(metavar="DISTANCE", help="List all the rows, or pairs, within this distance.")
    ] = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="List near duplicates: each pair once, nearest first.")
    ] = False,
    show: ShowOption = None,
    output: TableOutputOption = None,
    as_json: JsonLinesOption = False,
    options: RunOptions,
) -> None:
    """Find similar rows, or near duplicates.

    With --pairs, names, addresses and the like are compared by their spelling. The second row of a pair is the later
    one, so to remove duplicates, drop those.
    """
    request = QueryRequest(model, source, row or [], row_ids or [], output, as_json, options)
    _check_search_options(request, within, pairs)
    is_euclidean = options.settings.get("metric") in (None, "euclidean")
    if pairs and is_euclidean and "text" not in options.columns.feature_options:
        options = replace(options, columns=replace(options.columns, is_duplicate_search=True))

    with open_searchable(model, options.without_label(show or ())) as training_set:
        row_cells = RowCells(training_set, show or ())
        k = request.resolve_k(training_set, leaves_one_out=not request.has_new_rows)
        training_set.validate_settings()
        request.report_measured_features(training_set)
        search_neighbours = partial(_search_neighbours, training_set, k, within, options.context)
        if pairs and request.is_terminal_report:
            _print_pairs(training_set, row_cells, find_pairs(training_set, within, options.context), within)
        elif pairs:
            _write_pairs(training_set, row_cells, request, within)
        elif request.is_terminal_report:
            _print_neighbours(training_set, row_cells, request, search_neighbours)
        else:
            _write_neighbours(training_set, row_cells, request, search_neighbours, k)


def _check_search_options(request: QueryRequest, radius: float | None, lists_pairs: bool) -> None:
    if radius is not None and not radius >= 0:  # NaN fails this too.
        raise UsageError(t"{Option('within')} takes a distance, 0 or more, not {radius}.")
    if "k" in request.options.settings and (radius is not None or lists_pairs):
        option = Option("pairs" if lists_pairs else "within")
        raise UsageError(t"{option} conflicts with {Option('k')}. Give only one of them.")
    if lists_pairs and (request.has_new_rows or request.row_ids):
        raise UsageError(
            t"{Option('pairs')} compares all the rows of MODEL, "
            t"so it takes no INPUT, {Option('row')} or {Option('of')}."
        )


def _search_neighbours(
    training_set: Searchable, k: int, radius: float | None, context: ExecutionContext, queries: NeighbourQueries
) -> Iterator[tuple[NeighbourList, Array]]:
    """Yield chunks of neighbours, each with a mask of its queries that have a tie at rank k."""
    if not len(queries.dataset):
        yield NeighbourList(slice(0, 0), NO_INDICES, NO_INDICES, np.empty(0)), np.empty(0, bool)
        return
    view = training_set.get_partial_view(queries.dataset.omitted_features, context)
    if radius is None:
        yield from find_nearest_with_ties(view, queries.dataset, k, context, queries.excluded_indices)
        return
    for chunk in find_within_radius(view, queries.dataset, radius, context, queries.excluded_indices):
        query_count = chunk.query_slice.stop - chunk.query_slice.start
        yield chunk, np.zeros(query_count, bool)


def _write_neighbours(
    training_set: Searchable, row_cells: RowCells, request: QueryRequest, search_neighbours: SearchFunction, k: int
) -> None:
    is_tie_reported = False
    with request.open_writer(row_cells) as writer:
        for queries in request.read_queries(training_set):
            for chunk, is_tied in search_neighbours(queries):
                if is_tied.any() and not is_tie_reported:
                    is_tie_reported = True
                    (name,) = format_row_names(queries.dataset, chunk.query_slice.start + np.flatnonzero(is_tied)[:1])
                    request.options.context.warn(t"Query {quote(name)}: {_describe_tie(k)} Later ties get no warning.")
                writer.write_neighbours(queries, chunk, is_tied)


def _write_pairs(training_set: Searchable, row_cells: RowCells, request: QueryRequest, radius: float | None) -> None:
    with request.open_writer(row_cells) as writer:
        writer.write_pairs(NO_INDICES, NO_INDICES, np.empty(0))  # Write the header even if there are no pairs.
        for chunk in find_pairs(training_set, radius, request.options.context):
            writer.write_pairs(*chunk)


def _describe_tie(k: int) -> Message:
    return (
        t"more rows are tied at rank {k:,}, and row order decides which are listed. {Option('within')} lists them all."
    )


def _get_display_limit(request: QueryRequest) -> int | None:
    """Return the maximum number of queries in the terminal report, or None if there is no limit."""
    if request.row_ids or request.inline_rows or request.input_path == STANDARD_INPUT:
        return None
    return MAX_DISPLAYED_QUERIES if request.input_path else MAX_DISPLAYED_TRAINING_ROWS


def _print_neighbours(
    training_set: Searchable, row_cells: RowCells, request: QueryRequest, search_neighbours: SearchFunction
) -> None:
    display_limit = _get_display_limit(request)
    displayed_count = 0
    for queries in request.read_queries(training_set):
        view = training_set.get_partial_view(queries.dataset.omitted_features, request.options.context)
        printer = NeighbourPrinter(view, row_cells)
        for query_index in range(len(queries.dataset)):
            if displayed_count:
                print_lines("")
            if displayed_count == display_limit:
                print_lines(f"These are the first {display_limit} rows. {FULL_OUTPUT_HINT}")
                if not request.input_path:
                    print_lines("To ask about one, give --of.")
                return
            query_slice = slice(query_index, query_index + 1)
            if queries.excluded_indices is None:
                excluded_indices = None
                query = queries.dataset.take(query_slice)
            else:
                excluded_indices = queries.excluded_indices[query_slice]
                query = training_set.take_rows(excluded_indices)
            ((chunk, is_tied),) = search_neighbours(NeighbourQueries(query, excluded_indices))
            printer.print_neighbours(query, excluded_indices, chunk.row_indices, chunk.distances)
            if is_tied.any():
                print_lines(render(t"Note: {_describe_tie(len(chunk.row_indices))}"))
            displayed_count += 1


def _print_pairs(training_set: Searchable, row_cells: RowCells, chunks: PairChunks, radius: float | None) -> None:
    first_indices = NO_INDICES
    second_indices = NO_INDICES
    distances = np.empty(0)
    for first_chunk, second_chunk, distance_chunk in chunks:
        first_indices = np.append(first_indices, first_chunk)
        second_indices = np.append(second_indices, second_chunk)
        distances = np.append(distances, distance_chunk)
        # Equal rows can form any number of pairs, and all are equally informative.
        if radius == 0 and len(distances) > MAX_DISPLAYED_PAIRS:
            break
    pair_count = len(distances)
    if not pair_count:
        print_lines("No two rows are that near.")
        return

    ranks = np.arange(min(pair_count, MAX_DISPLAYED_PAIRS)) if radius == 0 else _sample_pair_ranks(distances)
    if len(ranks) == pair_count:
        title = f"The {format_count(pair_count, 'nearest pair')}"
    elif radius == 0:
        title = f"The first {len(ranks)} pairs"
    else:
        title = f"{len(ranks)} of {pair_count:,} pairs, from near to far"
    print_lines(make_text(title, "bold"))
    printer = NeighbourPrinter(training_set, row_cells)
    printer.print_pairs(first_indices[ranks], second_indices[ranks], distances[ranks], ranks)
    if radius is None:
        print_lines("", "Each row is paired with its nearest, alike or not. See where the copies end,")
        print_lines("and list only those with: --within DISTANCE --show all -o pairs.csv")
    elif len(ranks) < pair_count:
        print_lines("", FULL_OUTPUT_HINT)


def _sample_pair_ranks(distances: Array) -> Array:
    """Return indices into the sorted `distances`: the nearest pairs, then pairs at evenly spaced distances.

    The spread shows the distance at which the duplicates end.
    """
    if len(distances) <= MAX_DISPLAYED_PAIRS:
        return np.arange(len(distances))
    sample_count = MAX_DISPLAYED_PAIRS - NEAREST_PAIR_COUNT
    target_distances = np.linspace(distances[NEAREST_PAIR_COUNT - 1], distances[-1], sample_count + 1)[1:]
    sampled_ranks = np.searchsorted(distances, target_distances, "right") - 1
    return np.union1d(np.arange(NEAREST_PAIR_COUNT), sampled_ranks)
