"""The reasons for which a column is not a feature."""

from enum import Enum


class IgnoreReason(Enum):
    """Why a column is not a feature. The values are stored in model files, so they must not change."""

    EMPTY = "empty"
    HIGH_CARDINALITY = "high_cardinality"
    IDENTIFIER = "identifier"
    ROW_NUMBERS = "row_numbers"
    LABEL = "label"
    IGNORE_OPTION = "ignore_option"
    FEATURES_OPTION = "features_option"
    GROUP_OPTION = "group_option"
    ID_OPTION = "id_option"

    @property
    def description(self) -> str:
        """The text that reports and warnings show."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = frozendict(
    {
        IgnoreReason.EMPTY: "it is empty",
        IgnoreReason.HIGH_CARDINALITY: "its values hardly repeat",
        IgnoreReason.IDENTIFIER: "an identifier",
        IgnoreReason.ROW_NUMBERS: "it numbers the rows",
        IgnoreReason.LABEL: "the label",
        IgnoreReason.IGNORE_OPTION: "--ignore",
        IgnoreReason.FEATURES_OPTION: "--features",
        IgnoreReason.GROUP_OPTION: "--group",
        IgnoreReason.ID_OPTION: "--id",
    }
)
