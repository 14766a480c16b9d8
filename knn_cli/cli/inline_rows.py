"""Report the features that each `--row` omits."""

from collections.abc import Sequence

from knn_cli.errors import format_list
from knn_cli.loading.inline_rows import find_omitted_features, get_row_source
from knn_cli.messages import Option, quote
from knn_cli.model.training_set import Searchable
from knn_cli.schema.features.base import Feature
from knn_cli.utils.parallel import ExecutionContext


def report_omitted_features(model: Searchable, row_texts: Sequence[str], context: ExecutionContext) -> list[Feature]:
    """Warn once for each set of omitted features, and return the features that every row omits."""
    omitted_by_row = [[feature.name for feature in find_omitted_features(text, model.schema)] for text in row_texts]
    distinct_sets = dict.fromkeys(map(tuple, omitted_by_row))
    for names in filter(None, distinct_sets):
        row_number = omitted_by_row.index(list(names)) + 1
        source = get_row_source(row_number, len(row_texts)) if len(distinct_sets) > 1 else Option("row")
        view = model.get_partial_view(frozenset(names), context)
        effect = "Taken as missing" if view.embedding else "Not measured"
        context.warn(t"{effect}, since {source} gives no value: {format_list(map(quote, names))}.")
    if not distinct_sets:
        return []
    return [feature for feature in model.schema.features if all(feature.name in names for names in distinct_sets)]
