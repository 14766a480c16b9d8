"""Describe settings, columns and models as text."""

from collections.abc import Callable, Sequence

from knn_cli.errors import format_count, format_list
from knn_cli.messages import shorten
from knn_cli.model.label_precision import LabelPrecision
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.training_set import Searchable
from knn_cli.schema.features import FEATURE_TYPES
from knn_cli.schema.features.base import Feature
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array, argsort_descending, sample_indices
from knn_cli.utils.formatting import format_percent
lazy from knn_cli.model_selection.condense import CondensingResult

MIN_LISTED_CONTRIBUTION = 0.005  # as a fraction of the total
MAX_HEADING_LENGTH = 24
MAX_CLASS_NAME_LENGTH = 30  # Two names and two numbers fit in 80 columns.
REMOTE_LABEL_SAMPLE_SIZE = 1000
# Reading a data file warns of the columns that are ignored for these reasons.
WARNED_IGNORE_REASONS = (
    IgnoreReason.EMPTY,
    IgnoreReason.HIGH_CARDINALITY,
    IgnoreReason.IDENTIFIER,
    IgnoreReason.ROW_NUMBERS,
)


def format_class_name(name: str) -> str:
    """Return a class's name for reports and plots. A long one loses its middle, since many differ only at one end."""
    if len(name) <= MAX_CLASS_NAME_LENGTH:
        return name
    suffix_length = (MAX_CLASS_NAME_LENGTH - 3) // 2
    prefix_length = MAX_CLASS_NAME_LENGTH - 3 - suffix_length
    return f"{name[:prefix_length]}...{name[-suffix_length:]}"


def make_label_formatter(model: Predictor) -> Callable[[float], str]:
    """Return a function that formats a label or prediction: a class name, or a number at the label's precision."""
    if model.task.classes:
        return lambda class_code: format_class_name(model.task.format_target(class_code))
    if isinstance(model, Model):
        labels = model.dataset.target
    else:
        labels = model.take_rows(sample_indices(len(model), REMOTE_LABEL_SAMPLE_SIZE)).target
    return LabelPrecision.from_labels(labels).format_value


def format_k_values(k_values: list[int]) -> str:
    is_range = len(k_values) > 2 and k_values == list(range(k_values[0], k_values[-1] + 1))
    return f"{k_values[0]} to {k_values[-1]}" if is_range else format_list(map(str, k_values))


def describe_settings(settings: Settings, k_text: str | None = None) -> str:
    """Return a one-line summary. `k_text` replaces the value of k, as in "1 to 15"."""
    metric = f"minkowski (p = {settings.p:g})" if settings.metric == "minkowski" else settings.metric
    scale = "no" if settings.effective_scale == "none" else settings.effective_scale
    distance = "a learned distance" if metric == "learned" else f"{metric}, {scale} scaling"
    balance = ", balanced classes" if settings.balance else ""
    return f"k = {k_text or settings.k}, {distance}, {settings.weights} weights{balance}{describe_threshold(settings)}"


def describe_threshold(settings: Settings, prefix: str = ", ") -> str:
    """Return `prefix` and a description of the decision threshold, or "" if there is none."""
    if settings.threshold is None:
        return ""
    label, probability = settings.threshold
    return f"{prefix}{format_class_name(label)} wins from a share of {100 * probability:g}%"


def _describe_column(model: Searchable, feature: Feature) -> str:
    """Return the name that options accept, followed by the title from the description file, if any."""
    name = feature.name if model.schema.has_header else f"column {feature.name}"
    title = model.description.get_title(feature)
    return name if title == feature.name else f"{name} ({title})"


def get_column_title(model: Searchable, feature: Feature) -> str:
    title = model.description.get_title(feature)
    return f"column {title}" if title == feature.name and not model.schema.has_header else title


def describe_top_features(model: Searchable, contributions: Array, max_count: int) -> str:
    """List the features with the largest `contributions`, of shape (feature_count,), and their percentages.

    Return "" for images or a single feature.
    """
    features = model.schema.features
    if len(features) <= 1 or model.schema.image_shape:
        return ""
    total = contributions[contributions > 0].sum()
    return ", ".join(
        f"{get_column_title(model, features[index])} ({contributions[index] / total:.0%})"
        for index in argsort_descending(contributions, max_count)
        if contributions[index] > MIN_LISTED_CONTRIBUTION * total
    )


def describe_label(model: Predictor) -> str:
    if model.schema.is_from_image_files:
        return "the class in each file's path"
    return "each picture's label" if model.schema.image_shape else _describe_column(model, model.task.label)


def get_label_heading(model: Searchable) -> str:
    schema = model.schema
    if schema.has_header and len(schema.label_columns) == 1:
        return shorten(schema.column_names[schema.label_columns[0]], MAX_HEADING_LENGTH)
    return "label"


def describe_features(model: Searchable, omitted_features: Sequence[Feature] = ()) -> str:
    schema = model.schema
    if schema.image_shape:
        channel_count = schema.image_shape[2] if len(schema.image_shape) > 2 else 1
        return format_count(len(schema.features) // channel_count, "pixel")
    names = [_describe_column(model, feature) for feature in schema.features if feature not in omitted_features]
    if schema.has_header:
        return format_list(names)
    noun = "columns" if len(names) > 1 else "column"
    return f"{noun} {format_list(name.removeprefix('column ') for name in names)}"


def describe_task(model: Predictor, omitted_features: Sequence[Feature] = ()) -> str:
    return f"Predicting {describe_label(model)} from {describe_features(model, omitted_features)}."


def get_summary_fields(model: Searchable, source: str, k_text: str | None = None) -> list[tuple[str, str]]:
    """Return (name, value) fields that show how the data was interpreted, so that a user can override it."""
    schema = model.schema
    data_text = f"{source}: {format_count(len(model), 'row')}, {schema.format_name}"
    if schema.header_is_optional:
        data_text += ", with a header" if schema.has_header else ", no header"
    fields = [("Data", data_text)]
    if isinstance(model, Predictor):
        target_text = format_count(len(schema.classes), "class") if schema.classes else "a number"
        fields.append(("Predicts", f"{describe_label(model)}: {target_text}"))
    fields.append(("From" if schema.label else "Measures", describe_features(model)))

    entries_by_heading: dict[str, list[str]] = {
        feature_type.report_heading: [] for feature_type in reversed(FEATURE_TYPES)
    }
    for feature in schema.features:
        if entry := feature.report_entry:
            entries_by_heading[feature.report_heading].append(entry)
    fields += [(heading, format_list(entries)) for heading, entries in entries_by_heading.items()]

    is_from_model_file = bool(model.history.fingerprints)
    ignored_entries = [
        f"{name} ({reason.description})"
        for name, reason in schema.ignored_columns.items()
        if is_from_model_file or reason not in WARNED_IGNORE_REASONS
    ]
    fields.append(("Left out", format_list(ignored_entries)))
    settings_text = describe_settings(model.settings, k_text)
    if (model.preprocessor.weights != 1).any():
        settings_text += ", tuned feature weights" if "tune" in model.history.fit_steps else ", feature weights"
    fields.append(("Settings", settings_text))
    return [(name, value) for name, value in fields if value]


def get_condensing_fields(result: CondensingResult) -> list[tuple[str, str]]:
    kept_percent = format_percent(len(result.model) / result.original_row_count)
    kept_text = f"{len(result.model):,} of {format_count(result.original_row_count, 'row')} ({kept_percent})"
    if result.scores_before is None or result.scores_after is None:
        return [("Kept", kept_text), ("Accuracy", result.unscored_reason)]
    metric_name = result.scores_before.metric_name
    score_text = (
        f"{result.scores_before.format_score()} before, {result.scores_after.format_score()} after, "
        f"on {result.scores_before.row_count:,} rows held out from a trial"
    )
    return [("Kept", kept_text), (metric_name[0].upper() + metric_name[1:], score_text)]
