"""The names of the search methods."""

from enum import StrEnum, auto


class SearchMethod(StrEnum):
    """A candidate generator. Tests and benchmarks pass one to override the automatic selection."""

    BRUTE_FORCE = auto()
    SINGLE_PASS = auto()
    KD_TREE = auto()
    BOX_TREE = auto()
    TILES = auto()
    INT8_TILES = auto()
    INT8_SCAN = auto()
    COMPILED = auto()  # whichever of the four above a sample of the queries shows to be fastest

    @property
    def is_compiled(self) -> bool:
        return self not in (SearchMethod.BRUTE_FORCE, SearchMethod.SINGLE_PASS, SearchMethod.KD_TREE)
