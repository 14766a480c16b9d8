"""The validated settings of the distance and the vote."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NoReturn

from knn_cli.errors import UsageError
from knn_cli.messages import Hint, Option

METRICS = ("euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "pearson", "learned")
ANGULAR_METRICS = ("cosine", "pearson")
SCALES = ("minmax", "zscore", "none")
VOTE_WEIGHTS = ("uniform", "distance", "exponential")
COMPARED_SETTINGS = ("metric", "scale", "weights")  # `evaluate` accepts a list for each
DEFAULT_LEARNED_K = 64


@dataclass(frozen=True)
class Settings:
    k: int = 3
    metric: str = "euclidean"
    p: float = 2.0
    scale: str | None = None  # None unless specified, so that the default can depend on the metric
    weights: str = "uniform"
    regress: bool = False
    seed: int = 0  # for a learned metric, and for any shuffle
    balance: bool = False
    threshold: tuple[str, float] | None = None  # (label, probability); also accepts a dict, empty for none
    # `TrainingSet` derives this from its schema, so it is neither an option nor saved.
    is_location_only: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise UsageError(f"k must be a whole number, 1 or more, not {self.k!r}.")
        if not isinstance(self.p, Real) or not 1 <= self.p < math.inf:
            raise UsageError(f"p must be a number, 1 or more, not {self.p!r}. For infinity, use chebyshev.")
        if not isinstance(self.seed, Integral):
            raise UsageError(f"seed must be a whole number, not {self.seed!r}.")
        _check_choice("metric", self.metric, METRICS)
        _check_choice("scale", self.effective_scale, SCALES)
        _check_choice("weights", self.weights, VOTE_WEIGHTS)
        if self.balance not in (True, False):
            raise UsageError(f"balance must be True or False, not {self.balance!r}.")
        object.__setattr__(self, "threshold", _validate_threshold(self.threshold))
        if self.regress and self.balance:
            _reject_in_regression(Option("balance"), Option("no-balance"))
        if self.regress and self.threshold:
            _reject_in_regression(Option("threshold"), Option("threshold", "none"))

    @property
    def effective_scale(self) -> str:
        if self.scale is not None:
            return self.scale
        return "none" if self.metric in ANGULAR_METRICS or self.is_location_only else "minmax"

    def with_default_scale(self, scale: str) -> Settings:
        """Return these settings with `scale` instead of the default minmax. An explicit or default none stays."""
        return replace(self, scale=scale) if self.scale is None and self.effective_scale == "minmax" else self

    @property
    def norm_order(self) -> float:
        """The p of the norm that ranks rows. Cosine and Pearson are Euclidean on unit vectors."""
        return {"manhattan": 1.0, "minkowski": float(self.p), "chebyshev": math.inf}.get(self.metric, 2.0)

    def to_json(self) -> dict[str, Any]:
        """Return the settings for JSON output, with the effective scale and without the seed."""
        return {
            "k": int(self.k),
            "metric": self.metric,
            "p": float(self.p),
            "scale": self.effective_scale,
            "weights": self.weights,
            "regress": self.regress,
            "balance": bool(self.balance),
            "threshold": None if self.threshold is None else dict([self.threshold]),
        }

    def serialize(self) -> dict[str, Any]:
        """Return the settings for the model file, where an unspecified scale stays None."""
        return self.to_json() | {"scale": self.scale, "seed": int(self.seed)}

    @classmethod
    def deserialize(cls, record: Mapping[str, Any]) -> Settings:
        """Return the settings of a model file. Older files lack `seed`, `balance` and `threshold`."""
        settings = cls(
            k=record["k"],
            metric=record["metric"],
            p=record["p"],
            scale=record["scale"],
            weights=record["weights"],
            regress=record["regress"],
            seed=record.get("seed", 0),
            balance=record.get("balance", False),
            threshold=record.get("threshold"),
        )
        if unknown_keys := record.keys() - settings.serialize().keys():
            raise ValueError(f"unknown settings: {sorted(unknown_keys)}")
        return settings

    def with_overrides(self, overrides: dict[str, Any], row_count: int) -> Settings:
        """Return these settings with `overrides`. A change to the learned metric brings its default weights and k."""
        if overrides.get("metric") == "learned" and self.metric != "learned":
            default_k = min(DEFAULT_LEARNED_K, max(1, row_count // 3))
            overrides = {"weights": "exponential", "k": default_k} | overrides
        return replace(self, **overrides)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def _reject_in_regression(option: Option, negation: Option) -> NoReturn:
    hint = Hint(t" To disable it, use {negation}.")
    raise UsageError(t"{option} needs classes, and {Option('regress')} predicts a number.{hint}")


def _validate_threshold(threshold: Any) -> tuple[str, float] | None:
    """Return `(label, probability)` or None, from a pair, a mapping of at most one item, or None."""
    if isinstance(threshold, Mapping):
        if len(threshold) > 1:
            raise UsageError(f"threshold takes one label, not {len(threshold)}.")
        threshold = next(iter(threshold.items()), None)
    if threshold is None:
        return None
    label, probability = threshold
    if not isinstance(probability, Real) or not 0 <= float(probability) <= 1:
        raise UsageError(f"A threshold's probability must be a number from 0 to 1, such as 0.3, not {probability!r}.")
    return str(label), float(probability)


def collect_overrides(**values: Any) -> dict[str, Any]:
    """Return the settings that are not None, by option name. A `p` without a metric implies minkowski."""
    overrides = {name: value for name, value in values.items() if value is not None}
    if "p" in overrides:
        metric = overrides.setdefault("metric", "minkowski")
        if metric != "minkowski" and overrides["p"] != {"euclidean": 2, "manhattan": 1}.get(metric):
            raise UsageError(f"p is the order of the minkowski metric, and does not go with {metric}.")
    return overrides
