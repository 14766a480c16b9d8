"""Print the result of `knn inspect` to the terminal."""

from rich.columns import Columns
from rich.console import Group

from knn_cli.analysis.inspect import MAX_DISPLAYED_CLASSES, Inspection, select_largest_classes
from knn_cli.cli.report.formatting import format_class_name, get_summary_fields, make_label_formatter
from knn_cli.cli.report.row_names import format_row_names, get_origin_heading
from knn_cli.cli.report.rows import MAX_CELL_LENGTH, DisplayRow, build_feature_table
from knn_cli.cli.report.terminal import (
    Cell,
    make_bar,
    make_field_grid,
    make_table,
    make_text,
    print_heading,
    print_lines,
    print_note,
    render_pixels,
)
from knn_cli.errors import format_count
from knn_cli.messages import shorten
from knn_cli.model.training_set import TrainingSet
from knn_cli.schema.features.base import Feature
from knn_cli.utils.arrays import Array, argsort_descending
from knn_cli.utils.formatting import format_percent

MAX_DISPLAYED_COLUMNS = 40
MAX_CLASS_TABLE_FEATURES = 12
MAX_DISPLAYED_SUSPECTS = 10
FEATURE_HEADINGS = ("column", "kind", "range", "missing")


def print_unlabelled(training_set: TrainingSet, missing_counts: Array, source: str) -> None:
    print_lines(make_field_grid(get_summary_fields(training_set, source)))
    features = training_set.schema.features
    rows = [
        _describe_feature(training_set, feature, missing_count)
        for feature, missing_count in zip(features[:MAX_DISPLAYED_COLUMNS], missing_counts)
    ]
    print_heading("Columns")
    print_lines(make_table(FEATURE_HEADINGS, rows, left_aligned=(0, 1, 2)))
    if len(rows) < len(features):
        print_lines(f"These are the first {len(rows)} of {len(features):,} columns; --json has them all.")


def print_inspection(inspection: Inspection, source: str) -> None:
    schema = inspection.model.schema
    print_lines(make_field_grid(get_summary_fields(inspection.model, source)))
    class_codes = select_largest_classes(inspection.class_summary.counts)
    if schema.image_shape and schema.is_complete_image and schema.classes:
        _print_class_images(inspection, class_codes, schema.image_shape)
    else:
        _print_features(inspection)
        if schema.classes:
            _print_class_averages(inspection, class_codes)
    class_count = len(schema.classes)
    if class_count > MAX_DISPLAYED_CLASSES:
        print_lines(f"These are the {MAX_DISPLAYED_CLASSES} largest of {class_count:,} classes; --json has them all.")
    _print_suspect_labels(inspection)


def _describe_feature(training_set: TrainingSet, feature: Feature, missing_count: float) -> list[str]:
    """Return a cell for each of FEATURE_HEADINGS."""
    extremes = training_set.preprocessor.get_extremes(feature)
    range_text = feature.describe_range(extremes)
    if feature.categories:
        range_text = shorten(f"{len(feature.categories):,}: {range_text}", MAX_CELL_LENGTH)
    title = shorten(training_set.description.get_title(feature), MAX_CELL_LENGTH)
    return [title, feature.range_to_json(extremes)["kind"], range_text, f"{int(missing_count):,}"]


def _print_features(inspection: Inspection) -> None:
    model = inspection.model
    features = model.schema.features
    importances = inspection.importances
    correlation_ratios = inspection.class_summary.correlation_ratios
    rows: list[list[Cell]] = []
    for index in sorted(argsort_descending(correlation_ratios, MAX_DISPLAYED_COLUMNS)):
        cells = _describe_feature(model, features[index], inspection.missing_counts[index])
        ratio = correlation_ratios[index]
        last_cell = make_bar(ratio, 8) if importances is None else make_text(f"{importances[index]:.2f}")
        rows.append([*cells, f"{ratio:.2f}", last_cell])
    print_heading("Columns")
    last_heading = "" if importances is None else "importance"
    print_lines(make_table([*FEATURE_HEADINGS, "power", last_heading], rows, left_aligned=(0, 1, 2, 5)))

    target_noun = "classes" if model.task.classes else "values"
    print_note(f"Power: how well the column alone separates the {target_noun}, from 0 to 1.")
    if any(feature.accepts_any_cell for feature in features):
        print_note("Text varies in so many ways that its power is low even where it tells much.")
    if importances is not None:
        print_note("Importance: how much it counts in the learned distance.")
    if len(rows) < len(features):
        print_lines(f"These are the {len(rows)} strongest of {len(features):,} columns; --json has them all.")


def _print_class_averages(inspection: Inspection, class_codes: list[int]) -> None:
    model = inspection.model
    schema = model.schema
    summary = inspection.class_summary
    typical_names = format_row_names(model.dataset, inspection.typical_indices[class_codes])
    rows = []
    for class_code, typical_name in zip(class_codes, typical_names):
        class_name = format_class_name(schema.classes[class_code])
        origin_text = f"{get_origin_heading(model.dataset)} {typical_name}"
        rows.append(
            DisplayRow((class_name, f"{summary.counts[class_code]:,}", "average"), summary.averages, class_code)
        )
        rows.append(DisplayRow(("", "", origin_text), model.dataset, inspection.typical_indices[class_code]))
    feature_indices = argsort_descending(summary.correlation_ratios, MAX_CLASS_TABLE_FEATURES)
    ranked_features = [schema.features[index] for index in feature_indices]
    grid, feature_count = build_feature_table(model, ranked_features, ("class", "rows", ""), (), rows, digits=4)
    print_heading("Each class's average, and its most typical row")
    print_lines(grid)
    if feature_count < len(schema.features):
        print_note(f"These are the {format_count(feature_count, 'strongest column')}; --json has them all.")


def _print_class_images(inspection: Inspection, class_codes: list[int], image_shape: tuple[int, ...]) -> None:
    model = inspection.model
    summary = inspection.class_summary
    max_intensity = model.preprocessor.statistics.extremes.max() or 1

    def make_panel(title: str, values: Array) -> Group:
        grey_levels = values.reshape(*image_shape[:2], -1).mean(axis=2)
        return Group(make_text(title), render_pixels(grey_levels / max_intensity))

    print_heading("Each class's average, and its most typical example")
    typical_names = format_row_names(model.dataset, inspection.typical_indices[class_codes])
    for class_code, typical_name in zip(class_codes, typical_names):
        class_name = format_class_name(model.schema.classes[class_code])
        typical_index = inspection.typical_indices[class_code]
        panels = [
            make_panel(
                f"{class_name}: average of {summary.counts[class_code]:,}", summary.averages.numbers[class_code]
            ),
            make_panel(f"typical: {typical_name}", model.dataset.numbers[typical_index]),
        ]
        print_lines("", Columns(panels, padding=(0, 4)))


def _print_suspect_labels(inspection: Inspection) -> None:
    model = inspection.model
    format_label = make_label_formatter(model)
    print_heading("Doubtful labels")
    suspect_count = inspection.suspect_count
    if not suspect_count:
        print_lines("None: every row agrees with its neighbours.")
        return
    disagreement_heading = "against" if model.schema.classes else "off by"
    format_disagreement = format_percent if model.schema.classes else format_label
    row_indices = inspection.suspect_indices[:MAX_DISPLAYED_SUSPECTS]
    rows = zip(
        format_row_names(model.dataset, row_indices),
        map(format_label, model.dataset.target[row_indices]),
        map(format_label, inspection.predictions[row_indices]),
        map(format_disagreement, inspection.disagreement[row_indices]),
    )
    headings = [get_origin_heading(model.dataset), "label", "neighbours say", disagreement_heading]
    print_lines(make_table(headings, rows, left_aligned=(0, 1, 2)))
    if suspect_count > len(row_indices):
        print_lines(
            f"These are the worst {len(row_indices)} of {suspect_count:,} rows that disagree with their neighbours."
        )
