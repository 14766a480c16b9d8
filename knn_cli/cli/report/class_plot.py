"""Plot the training rows by label, or the mean image of each class."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from knn_cli.analysis.inspect import ClassSummary
from knn_cli.analysis.plot_data import PlotData, ScatterData
from knn_cli.cli.report.formatting import describe_label, describe_settings, get_column_title
from knn_cli.cli.report.plot_style import COLOURS, escape_plot_text, format_class_label, format_plot_label
from knn_cli.model.predictor import Model
from knn_cli.schema.features.base import Feature
from knn_cli.utils.arrays import Array

MARKERS = "o^sDvPX"
OTHER_CLASSES_CODE = -1  # represents all the classes that have no style of their own
OTHER_CLASSES_COLOUR = "#999999"
MAX_IMAGES_PER_ROW = 5
MAX_VECTOR_POINTS = 3000  # Larger scatter plots are rasterized.
LEGEND_ROWS_PER_INCH = 3.5
RARE_CLASS_RATIO = 0.1  # A class with fewer rows, relative to the largest, gets larger and outlined markers.
COLOUR_SCALE_QUANTILES = (0.02, 0.98)  # A few extreme labels would give all other rows one colour.


def draw_model_figure(plot_data: PlotData, title: str) -> Figure:
    if isinstance(plot_data.content, ClassSummary):
        return _draw_mean_images(plot_data.model, plot_data.class_codes, plot_data.content, title)
    return _ScatterPlot(plot_data.model, plot_data.class_codes, plot_data.content).draw_figure(title)


def _draw_mean_images(model: Model, class_codes: list[int], summary: ClassSummary, title: str) -> Figure:
    column_count = min(len(class_codes), MAX_IMAGES_PER_ROW)
    row_count = math.ceil(len(class_codes) / column_count)
    figure = Figure((max(5, 1.8 * column_count), 2 * row_count + 0.5), layout="constrained")
    image_size = (model.schema.image_shape or ())[:2]
    max_intensity = model.preprocessor.statistics.extremes.max()
    for subplot_number, class_code in enumerate(class_codes, 1):
        axes = figure.add_subplot(row_count, column_count, subplot_number)
        pixels = summary.averages.numbers[class_code].reshape(*image_size, -1).mean(axis=2)
        axes.imshow(pixels, cmap="Greys", vmin=0, vmax=max_intensity)
        class_name = format_class_label(model.schema.classes[class_code])
        axes.set_title(f"{class_name} ({summary.counts[class_code]:,})")
        axes.set_axis_off()
    figure.suptitle(f"{format_plot_label(title)}: each class's average")
    return figure


def _get_marker_area(point_count: int) -> float:
    """Return a marker's area in square points, which shrinks as the markers would overlap."""
    return float(np.clip(20_000 / max(point_count, 1), 4, 40))


class _ScatterPlot:
    """A grid of scatter plots, in which the classes in `class_codes` each have a colour and marker."""

    def __init__(self, model: Model, class_codes: list[int], data: ScatterData) -> None:
        self._model = model
        self._class_codes = class_codes
        self._data = data
        target = model.dataset.target
        low, high = np.quantile(target, COLOUR_SCALE_QUANTILES)
        self._target_norm = Normalize(low, high) if low < high else Normalize(target.min(), target.max())

    def draw_figure(self, title: str) -> Figure:
        panels = self._data.panels
        column_count = min(len(panels), 3 if len(panels) < 10 else 4)
        row_count = math.ceil(len(panels) / column_count)
        size_inches = (3.4 * column_count + 0.4, 3.2 * row_count + 0.5) if column_count > 1 else (8, 6)
        figure = Figure(size_inches, layout="constrained")
        for subplot_number, (features, x, y) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, subplot_number)
            self._draw_points(axes, x, y)
            for axis, feature in zip((axes.xaxis, axes.yaxis), features):
                self._label_axis(axis, feature)
        if self._data.decision_regions:
            self._draw_decision_regions(axes, *self._data.decision_regions)
        variance_ratios = self._data.explained_variance_ratios
        if variance_ratios is not None:
            space_text = " of the learned space" if self._model.embedding else ""
            axes.set_xlabel(f"first principal axis{space_text} ({variance_ratios[0]:.0%} of the variation)")
            axes.set_ylabel(f"second principal axis ({variance_ratios[1]:.0%})")
        full_title = format_plot_label(title)
        point_count = len(self._data.target)
        if point_count < len(self._model):
            full_title += f", a sample of {point_count:,} of {len(self._model):,} rows"
        figure.suptitle(full_title)
        self._draw_legend(figure)
        return figure

    def _get_style(self, class_code: int) -> tuple[str, str]:
        """Return the colour and marker of a class."""
        if class_code not in self._class_codes:
            return OTHER_CLASSES_COLOUR, "."
        index = self._class_codes.index(class_code)
        return COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]

    def _draw_points(self, axes: Axes, x: Array, y: Array) -> None:
        target = self._data.target
        point_style: dict[str, Any] = {
            "s": _get_marker_area(len(target)),
            "linewidths": 0,
            "alpha": 0.8,
            "rasterized": len(target) > MAX_VECTOR_POINTS,
        }
        if not self._model.task.classes:
            axes.scatter(x, y, c=target, norm=self._target_norm, **point_style)
            return
        point_codes = np.where(np.isin(target, self._class_codes), target, OTHER_CLASSES_CODE)
        masks = {code: point_codes == code for code in (OTHER_CLASSES_CODE, *self._class_codes)}
        point_counts = {code: int(mask.sum()) for code, mask in masks.items()}
        max_point_count = max(point_counts[code] for code in self._class_codes)
        # Small classes are drawn last, so that they lie on top.
        for class_code in sorted(masks, key=lambda code: (code != OTHER_CLASSES_CODE, -point_counts[code])):
            colour, marker = self._get_style(class_code)
            mask = masks[class_code]
            class_style = point_style
            if class_code != OTHER_CLASSES_CODE and point_counts[class_code] < RARE_CLASS_RATIO * max_point_count:
                area = max(point_style["s"], _get_marker_area(4 * point_counts[class_code]))
                class_style = point_style | {"s": area, "alpha": 1, "edgecolors": "black", "linewidths": 0.4}
            axes.scatter(x[mask], y[mask], facecolors=colour, marker=marker, **class_style)

    def _label_axis(self, axis: Any, feature: Feature) -> None:
        axis.set_label_text(format_plot_label(get_column_title(self._model, feature)))
        if feature is self._model.task.label:
            extremes = np.sort(self._data.target)[[0, -1]]
            format_tick = format_class_label
        else:
            extremes = self._model.preprocessor.get_extremes(feature)
            format_tick = format_plot_label
        if tick_labels := feature.get_tick_labels(extremes):
            is_rotated = axis.axis_name == "x" and len(tick_labels) > 3
            text_style = {"rotation": 30, "ha": "right"} if is_rotated else {}
            axis.set_ticks(list(tick_labels), list(map(format_tick, tick_labels.values())), **text_style)

    def _draw_decision_regions(self, axes: Axes, extent: Any, predictions: Array) -> None:
        """Shade the background by `predictions`, a 2-D grid of class codes or numbers that covers `extent`."""
        image = predictions
        if classes := self._model.schema.classes:
            class_colours = to_rgba_array([self._get_style(class_code)[0] for class_code in range(len(classes))])
            image = class_colours[predictions]
        axes.imshow(
            image,
            norm=self._target_norm,
            extent=extent,
            origin="lower",
            aspect="auto",
            alpha=0.2,
            interpolation="nearest",
        )
        settings_text = escape_plot_text(describe_settings(self._model.settings))
        axes.set_title(f"Decision regions: {settings_text}", fontsize="medium")

    def _draw_legend(self, figure: Figure) -> None:
        model = self._model
        title = format_plot_label(describe_label(model))
        if not model.task.classes:
            figure.colorbar(figure.axes[0].collections[0], ax=figure.axes, label=title, extend="both")
            figure.set_figwidth(figure.get_figwidth() + 1)
            return
        names_by_code = {code: model.schema.classes[code] for code in self._class_codes}
        if len(self._class_codes) < len(model.schema.classes):
            names_by_code[OTHER_CLASSES_CODE] = "other classes"
        styles = map(self._get_style, names_by_code)
        legend = figure.legend(
            [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in styles],
            [format_class_label(name) for name in names_by_code.values()],
            loc="outside right center",
            title=title if model.schema.has_header else None,
            frameon=False,
            ncols=math.ceil(len(names_by_code) / (LEGEND_ROWS_PER_INCH * figure.get_figheight())),
        )
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
