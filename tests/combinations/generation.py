"""Generate a table, its queries and its settings. A missing cell is None."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

LEVELS = ["S", "M", "L", "XL"]
SPECIAL_TEXTS = [
    "a, b",
    'say "hi"',
    "two\nlines",
    "naïve",
    "猫",
    "=1+1",
    "it's",
    "[b]old[/b]",
    "a & b;c",
    "$5 or $6",
    "back\\up",
]
SYMBOL_TEXTS = ["#1", "tab\there", "a|b", "-", "None", "+x", "@at", "{a}", "%d", '5"', "\x1b[1m", "a\u2028b"]
WORDS = ["card", "Cards", "lost", "my", "PIN!", "top-up", "€5", "straße", "我的卡", "🙂", "late,", '"new"', "fee"]
NAMES = ["x", "size kg", "größe", "价格", "Amount (€)", "o'clock", "[red]", "$a_b$", "low", "distance"]
NAMES += ["town, county", "2021", "on two\nlines", "# of rooms", "k=v", "=sum"]
CLASSES = [
    ["no", "yes"],
    ["ant", "bee", "cat"],
    [0, 1],
    [-1, 2, 10],
    [False, True],
    SPECIAL_TEXTS[:4],
    SPECIAL_TEXTS[4:],
]
CLASSES += [SYMBOL_TEXTS[:4], SYMBOL_TEXTS[4:], ["only"]]
IMAGE_SHAPE = (3, 4)
SPARSE_COLUMNS = [1, 2, 7, 5_000, 70_000, 150_000]

VALUE_GENERATORS = {
    "number": lambda rng: round(rng.gauss(0, 20), 2),
    "count": lambda rng: float(rng.randrange(4)),
    "large": lambda rng: 1.7e9 + rng.randrange(50) / 2,
    "tiny": lambda rng: float(f"{rng.randrange(9)}e-30"),
    "huge": lambda rng: float(f"{rng.randrange(-4, 5)}e60"),
    "signs": lambda rng: rng.choice(SYMBOL_TEXTS),
    "code": lambda rng: rng.choice(["01234", "00501", "90210"]),
    "boolean": lambda rng: rng.random() < 0.5,
    "category": lambda rng: rng.choice(["red", "green", "blue"]),
    "awkward": lambda rng: rng.choice(SPECIAL_TEXTS),
    "day": lambda rng: datetime(1969, 12, 20) + timedelta(rng.randrange(30)),
    "moment": lambda rng: datetime(2021, 4, 20) + timedelta(seconds=rng.randrange(10**6)),
    "ordered": lambda rng: rng.choice(LEVELS),
    "place": lambda rng: (rng.randrange(-360, 361) / 4, rng.choice([-179.5, 179.25, 11.5, 12.75])),
    "vector": lambda rng: [rng.randrange(-4, 9) / 4 for _ in range(3)],
    "text": lambda rng: " ".join(rng.choices(WORDS, k=rng.randint(1, 8))),
    "documents": lambda rng: "Somebody wrote this afternoon about " + " ".join(rng.choices(WORDS, k=3)),
    "pixel": lambda rng: float(rng.choice([0, 0, 90, 255])),
    "mostly zero": lambda rng: rng.choice([0.0, 0.0, rng.randrange(1, 9) / 2]),
}
FEATURE_TYPES = {
    **dict.fromkeys(["number", "count", "large", "tiny", "huge", "boolean", "pixel", "mostly zero"], "number"),
    **dict.fromkeys(["category", "awkward", "signs", "code"], "category"),
    **dict.fromkeys(["day", "moment"], "date"),
    **dict.fromkeys(["text", "documents"], "text"),
    **{feature_type: feature_type for feature_type in ("ordered", "place", "vector")},
}
TABLE_STYLES = [style for style in VALUE_GENERATORS if style not in ("pixel", "mostly zero")]
# float64 cannot resolve an angle if one dimension is many orders of magnitude larger than the others.
EXTREME_SCALE_STYLES = {"large", "tiny", "huge", "day", "moment"}
ANGULAR_STYLES = ["number", "count", "boolean", "ordered", "vector", "number", "vector", "text", "category"]


class Column(NamedTuple):
    name: str
    style: str

    @property
    def feature_type(self):
        return FEATURE_TYPES[self.style]

    @property
    def header_names(self):
        return [f"{self.name}_lat", f"{self.name}_lon"] if self.feature_type == "place" else [self.name]


class Row(NamedTuple):
    cells: list
    label: object
    id: str
    group: str | None


@dataclass(frozen=True)
class Case:
    family: str  # "table", "matrix", "sparse", "images" or "documents"
    columns: list
    rows: list
    queries: list
    settings: dict  # only the explicit settings, by their Python parameter names
    regress: bool
    has_ids: bool
    has_groups: bool
    label_index: int
    has_empty_column: bool

    @property
    def metric(self):
        return self.settings.get("metric", "euclidean")

    @property
    def k(self):
        default_k = max(1, min(64, len(self.rows) // 3)) if self.metric == "learned" else 3
        return self.settings.get("k", default_k)

    def with_settings(self, **settings):
        return replace(self, settings=self.settings | settings)

    def without_settings(self, *settings):
        return replace(self, settings={name: value for name, value in self.settings.items() if name not in settings})

    def shuffle_rows(self, rng):
        return replace(self, rows=rng.sample(self.rows, len(self.rows)))

    def get_names_of_type(self, feature_type):
        return [column.name for column in self.columns if column.feature_type == feature_type]


def generate_case(rng):
    family = rng.choice(["table"] * 8 + ["matrix", "matrix", "sparse", "images", "documents"])
    regress = family not in ("images", "documents") and rng.random() < 0.3
    classes = rng.choice({"table": CLASSES, "documents": CLASSES[:2]}.get(family, CLASSES[2:4]))
    settings = _generate_settings(rng, regress, classes)
    if family == "images" and settings.get("metric") == "learned":
        del settings["metric"]  # The oracle learns the metric in Python, which does not read images.
    columns = _generate_columns(rng, family, settings.get("metric") in ("cosine", "pearson"))
    row_count = rng.choice([1, 2, 3, 5, 12, 12, 25, 25, 25, 40, 40, 110])
    missing_rate = rng.choice([0, 0.1, 0.3])
    if family not in ("table", "matrix"):
        missing_rate = 0

    def generate_row(row_number, missing_rate):
        cells = [None if rng.random() < missing_rate else VALUE_GENERATORS[column.style](rng) for column in columns]
        label = rng.randrange(-20, 400) / 4 if regress else rng.choice(classes)
        return Row(cells, label, f"{rng.choice(['r', 'é ', '0'])}{row_number}", rng.choice([*"pqrstuv", None]))

    rows = [generate_row(row_number, missing_rate if row_number else 0) for row_number in range(row_count)]
    if family == "sparse":
        rows[0].cells[-1] = 1.0  # This makes the table wide.
    if len(columns) > 1 and rng.random() < 0.25:
        for training_row in rows:
            training_row.cells[0] = rows[0].cells[0]
    if rng.random() < 0.4:
        for index in range(row_count - row_count // 4, row_count):
            rows[index] = rows[index]._replace(cells=rng.choice(rows[:3]).cells)
    queries = [generate_row(row_number, missing_rate) for row_number in range(100, 105)]
    queries = [query for query in queries if any(cell is not None for cell in query.cells)] + rows[:1]
    has_ids = family == "table" and rng.random() < 0.5
    has_groups = family == "table" and rng.random() < 0.25
    has_empty_column = family == "table" and rng.random() < 0.2
    has_groups &= settings.get("metric") != "learned"  # Groups affect a learned metric, and `fit` takes none.
    label_index = rng.choice([0, 1, 99, 99])
    return Case(family, columns, rows, queries, settings, regress, has_ids, has_groups, label_index, has_empty_column)


def _generate_columns(rng, family, is_angular):
    styles = {
        "table": rng.choices(ANGULAR_STYLES if is_angular else TABLE_STYLES, k=rng.choice([1, 2, 3, 4, 6])),
        "matrix": rng.choices(["number", "count"], k=rng.randint(1, 5)),
        "sparse": ["mostly zero"] * len(SPARSE_COLUMNS),
        "images": ["pixel"] * (IMAGE_SHAPE[0] * IMAGE_SHAPE[1]),
        "documents": ["documents"],
    }[family]
    names = rng.sample(NAMES, len(styles)) if family == "table" else [f"c{index}" for index in range(len(styles))]
    names = ["x"] if names == ["2021"] else names  # As the only header, that name would be read as data.
    names = ["text"] if family == "documents" else names  # the column name of a directory of documents
    return list(map(Column, names, styles))


def _generate_settings(rng, regress, classes):
    metric = rng.choice(["euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "cosine", "pearson", "learned"])
    candidates = {
        "k": (0.7, rng.choice([1, 1, 2, 4, 7])),
        "metric": (0.55, metric),
        "scale": (0.5, rng.choice(["minmax", "zscore", "none"])),
        "weights": (0.5, rng.choice(["uniform", "distance", "exponential"])),
        "balance": (0 if regress else 0.2, True),
        "threshold": (0 if regress else 0.2, {rng.choice(classes): rng.choice([0.2, 0.5, 1])}),
    }
    settings = {name: value for name, (probability, value) in candidates.items() if rng.random() < probability}
    if settings.get("metric") == "minkowski":
        settings["p"] = rng.choice([1.5, 3])
    return settings
