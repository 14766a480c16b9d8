"""Pixel features, which are compared as numbers but displayed only as a whole image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features.base import FitContext
from knn_cli.schema.features.number import NumberFeature


@dataclass(frozen=True)
class PixelFeature(NumberFeature):
    """One channel of one pixel. Its column index is its index in the flattened image."""

    type_name = "picture"

    shape: tuple[int, ...] | None = None  # (height, width), optionally followed by a channel count of 1 or 3

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        return self.shape

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        return fit_context.image_shape is not None and profile.is_matrix_column

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        return cls(profile.name, (profile.column_index,), shape=fit_context.image_shape)

    def serialize(self) -> dict[str, Any]:
        return {"shape": self.shape}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        shape = tuple(map(int, state["shape"]))
        is_valid_shape = len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and min(shape) >= 1
        if not is_valid_shape or not 0 <= column_index < math.prod(shape):
            raise ValueError("the pixel index is outside the image shape")
        return cls(name, (column_index,), shape=shape)
