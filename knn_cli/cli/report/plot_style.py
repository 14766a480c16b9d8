"""The style of all plots, in which text from the data is never interpreted as markup."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from knn_cli.cli.report.formatting import format_class_name
from knn_cli.cli.report.output import escape_text
from knn_cli.messages import shorten
from knn_cli.utils.parallel import ExecutionContext

# Colour-blind-safe colours, from the palettes of Okabe and Ito, and of Tol.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#882255", "#999933", "#332288")
CJK_FONTS = (
    "Microsoft YaHei", "SimHei", "PingFang SC", "Hiragino Sans GB", "Noto Sans CJK SC", "Noto Sans CJK JP",
    "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Malgun Gothic",
)  # fmt: skip
MAX_LABEL_LENGTH = 40


def render_figure(draw_figure: Callable[[], Figure], image_format: str, context: ExecutionContext) -> bytes:
    """Call `draw_figure` under the shared style, and return the figure as "png", "svg" or "pdf"."""
    installed_fonts = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed_fonts)]
    style: Any = {
        "font.family": [*fonts, "sans-serif"] if image_format == "svg" else fonts,
        "text.parse_math": False,  # $x$ in the data is plain text.
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.formatter.limits": (-4, 9),  # A price gets no exponent.
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    buffer = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        draw_figure().savefig(buffer, format=image_format, dpi=130)
    # Matplotlib reports a missing glyph as a plain UserWarning, so only its text identifies it.
    has_missing_glyphs = any("missing from" in str(warning.message) for warning in recorded_warnings)
    if has_missing_glyphs and image_format != "svg":
        context.warn("No installed font has some of the characters, which show as boxes. An .svg file keeps them.")
    return buffer.getvalue()


def format_plot_label(text: str) -> str:
    return escape_plot_text(shorten(text, MAX_LABEL_LENGTH))


def format_class_label(text: str) -> str:
    return escape_plot_text(format_class_name(text))


def escape_plot_text(text: str) -> str:
    """Escape control characters, and the two noncharacters that XML, and so SVG, forbids as well."""
    return escape_text(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
