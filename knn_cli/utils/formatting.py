"""Format numbers for reports and JSON."""

import math


def format_percent(fraction: float) -> str:
    """Return a percentage with enough decimals, up to six, not to round to 0% or 100%. NaN is "-"."""
    if math.isnan(fraction):
        return "-"
    decimal_count = next((count for count in range(1, 7) if round(100 * fraction, count) not in (0, 100)), 1)
    return f"{fraction:.{decimal_count}%}"


def format_number(value: float, digits: int = 4) -> str:
    """Return `value` with `digits` significant digits, or as an integer if it has more. A non-finite value is "-"."""
    if not math.isfinite(value):
        return "-"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def to_json_number(value: float) -> float | None:
    """Return `value` to 12 significant digits, since the rest depend on summation order, or None if not finite."""
    return float(f"{value:.12g}") if math.isfinite(value) else None
