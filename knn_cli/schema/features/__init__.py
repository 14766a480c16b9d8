"""Feature types, one per module. Each implements `base.Feature` and is registered in `FEATURE_TYPES`."""

from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.image import PixelFeature
from knn_cli.schema.features.location import LocationFeature
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.features.one_hot import OneHotFeature
from knn_cli.schema.features.ordinal import OrdinalFeature
from knn_cli.schema.features.sparse_numbers import SparseNumberFeature
from knn_cli.schema.features.tags import TagsFeature
from knn_cli.schema.features.text import TextFeature
from knn_cli.schema.features.vector import VectorFeature

# In order of priority: a column gets the first type whose `accepts_column` returns True.
FEATURE_TYPES: tuple[type[Feature], ...] = (
    SparseNumberFeature,
    PixelFeature,
    OrdinalFeature,
    VectorFeature,
    LocationFeature,
    DateFeature,
    NumberFeature,
    TagsFeature,
    TextFeature,
    CategoryFeature,
    OneHotFeature,
)
