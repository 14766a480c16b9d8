"""The record of how a model was fitted, with which it recognises its own rows and is evaluated without leakage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from knn_cli.preprocessing.dataset import Dataset, hash_rows
from knn_cli.schema.columns.vocabulary import normalize_spelling
from knn_cli.schema.features.base import StorageType
from knn_cli.schema.schema import Schema
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array

SCORE_NAMES = ("accuracy", "balanced", "f1")


@dataclass(frozen=True)
class TuningConfig:
    fixed_settings: dict[str, Any]  # those that the user specified, by option name
    score: str = "accuracy"  # one of SCORE_NAMES
    feature_weights: bool = True  # whether to tune them
    quick: bool = False  # True to skip the learned metric

    @property
    def is_balanced(self) -> bool:
        """True if the score gives a rare class as much weight as a common one."""
        return self.score != "accuracy"


@dataclass(frozen=True)
class TuningRecord:
    """What is needed to repeat a tuning on other rows."""

    config: TuningConfig
    selected_settings: Settings  # A model setting that differs from these was overridden later.
    is_grouped: bool

    def serialize(self) -> dict[str, Any]:
        return {
            "chosen": self.selected_settings.serialize(),
            "fixed": sorted(self.config.fixed_settings),  # Their values are among the selected settings.
            "score": self.config.score,
            "feature_weights": bool(self.config.feature_weights),
            "quick": bool(self.config.quick),
            "grouped": self.is_grouped,
        }

    @classmethod
    def deserialize(cls, record: Mapping[str, Any]) -> TuningRecord:
        if record["score"] not in SCORE_NAMES:
            raise ValueError(f"the tuning record has an unknown score, {record['score']!r}")
        config = TuningConfig(
            fixed_settings={name: record["chosen"][name] for name in record["fixed"]},
            score=record["score"],
            feature_weights=bool(record["feature_weights"]),
            quick=bool(record["quick"]),
        )
        return cls(config, Settings.deserialize(record["chosen"]), bool(record["grouped"]))


@dataclass(frozen=True)
class CondensingRecord:
    """What a condensed model retains about the rows that it dropped."""

    settings: Settings
    original_row_count: int
    retained_row_count: int
    duplicate_fraction: float  # of the retained rows, those that had a duplicate among the original rows
    holdout_results: Array  # y_true and y_pred of a holdout evaluation, shape (2, holdout_row_count)

    def serialize(self) -> dict[str, Any]:
        """Return the header keys. `holdout_results` is stored as an array."""
        return {
            "settings": self.settings.serialize(),
            "rows_before": self.original_row_count,
            "rows_kept": self.retained_row_count,
            "repeated": self.duplicate_fraction,
        }

    @classmethod
    def deserialize(cls, record: Mapping[str, Any], holdout_results: Array) -> CondensingRecord:
        original_row_count = int(record["rows_before"])
        retained_row_count = int(record["rows_kept"])
        duplicate_fraction = float(record["repeated"])
        is_valid = (
            holdout_results.ndim == 2
            and len(holdout_results) == 2
            and holdout_results.dtype.kind in "if"
            and np.isfinite(holdout_results).all()
            and 0 < retained_row_count <= original_row_count < 2**63
            and 0 <= duplicate_fraction <= 1
        )
        if not is_valid:
            raise ValueError("the condensing record has invalid counts or holdout results")
        settings = Settings.deserialize(record["settings"])
        return cls(settings, original_row_count, retained_row_count, duplicate_fraction, holdout_results)


@dataclass(frozen=True)
class History:
    fingerprints: tuple[str, ...] = ()  # in a saved model, one for each table that its rows came from
    is_condensed: bool = False
    is_appended: bool = False
    tuning: TuningRecord | None = None
    condensing: CondensingRecord | None = None  # Format 1 did not record it.
    is_tuned_without_record: bool = False  # True for a tuned model of format 1

    @property
    def fit_steps(self) -> tuple[str, ...]:
        """The recorded steps that fitted the model to its training labels, in order."""
        steps = []
        if self.tuning or self.is_tuned_without_record:
            steps.append("tune")
        if self.is_condensed:
            steps.append("condense")
        return tuple(steps)

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the history's header keys and arrays."""
        header = {
            "files": self.fingerprints,
            "condensed": self.is_condensed,
            "appended": self.is_appended,
            "tuned": self.tuning.serialize() if self.tuning else None,
            "condensing": self.condensing.serialize() if self.condensing else None,
            "tuned_without_record": self.is_tuned_without_record,
        }
        arrays = {"trial": self.condensing.holdout_results} if self.condensing else {}
        return header, arrays

    @classmethod
    def deserialize(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> History:
        tuning = None
        condensing = None
        if "tuned" in header:
            is_tuned_without_record = bool(header["tuned_without_record"])
            if header["tuned"] is not None:
                tuning = TuningRecord.deserialize(header["tuned"])
            if header["condensing"] is not None:
                condensing = CondensingRecord.deserialize(header["condensing"], arrays["trial"])
        else:  # In format 1, only the feature weights show a tuning.
            is_tuned_without_record = bool((arrays["weights"] != 1).any())
        return cls(
            fingerprints=tuple(map(str, header["files"])),
            is_condensed=bool(header["condensed"]),
            is_appended=bool(header["appended"]),
            tuning=tuning,
            condensing=condensing,
            is_tuned_without_record=is_tuned_without_record,
        )


def _hash_category_names(codes: Array, names: tuple[str, ...]) -> Array:
    """Return each category code replaced by a hash of its name. The negative codes are unchanged."""
    name_hashes = [crc32(normalize_spelling(name).encode(errors="replace")) for name in names]
    return np.array([*name_hashes, -2, -1])[codes]


def compute_content_hashes(dataset: Dataset, schema: Schema) -> Array:
    """Return a uint64 hash of each row's features and label. It uses names, so new categories do not change it."""
    category_hashes = [
        _hash_category_names(dataset.categories[:, index], feature.categories)[:, None]
        for index, feature in enumerate(schema.features_by_storage[StorageType.CODES])
    ]
    target = _hash_category_names(dataset.target, schema.classes) if schema.classes else dataset.target
    return hash_rows(dataset.numbers, *category_hashes, *dataset.compute_sparse_hashes(), target[:, None])


def compute_fingerprint(dataset: Dataset, schema: Schema) -> str:
    """Return "ROW_COUNT:HASH", which does not depend on the row order."""
    return f"{len(dataset)}:{int(compute_content_hashes(dataset, schema).sum()):016x}"
