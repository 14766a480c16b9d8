"""Description files: the titles, questions and phrases with which a data set's columns and labels are shown."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from knn_cli.errors import DataError
from knn_cli.io.decoding import TextStream
from knn_cli.messages import quote
from knn_cli.schema.columns.selectors import attach_titles, find_column
from knn_cli.schema.columns.vocabulary import normalize_spelling
from knn_cli.schema.features.base import Feature, require_string
from knn_cli.schema.options import ColumnTitles
from knn_cli.schema.schema import Schema
from knn_cli.utils.sample_data import get_sample_directory

TOP_LEVEL_KEY_TYPES = frozendict(files=str, width=int, answer=str, order=list, columns=dict, labels=dict)
COLUMN_KEY_TYPES = frozendict(title=str, question=str)
TYPE_DESCRIPTIONS = frozendict({str: "text", int: "a number", list: "a list", dict: "a table"})
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True)
class Description:
    titles: dict[str, str] = field(default_factory=dict)  # by column name
    questions: dict[str, str] = field(default_factory=dict)  # by column name
    prompt_order: list[str] = field(default_factory=list)  # column names
    answer_template: str = ""  # may contain "{label}"
    phrases: dict[str, str] = field(default_factory=dict)  # by label

    def get_title(self, feature: Feature) -> str:
        return self.titles.get(feature.name, feature.name)

    def apply_titles(self, schema: Schema) -> Schema:
        """Return `schema` with column names that also accept these titles."""
        titles = {index: self.titles[name] for index, name in enumerate(schema.column_names) if name in self.titles}
        return replace(schema, column_names=attach_titles(schema.column_names, titles))

    def get_phrase(self, label: str) -> str:
        """Return the phrase of `label`, or else that of another spelling of it, or else `label`."""
        spelling = normalize_spelling(label)
        matches = (phrase for name, phrase in self.phrases.items() if normalize_spelling(name) == spelling)
        return self.phrases.get(label) or next(matches, label)

    def format_answer(self, label: str) -> str:
        template = self.answer_template or "The answer is: {label}"
        if "{label}" not in template:
            template += " {label}"
        return template.replace("{label}", self.get_phrase(label))

    def get_prompt_order(self, schema: Schema) -> list[Feature]:
        """Return the features in `prompt_order`, followed by the others."""
        ranks = {name: rank for rank, name in enumerate(self.prompt_order)}
        return sorted(schema.features, key=lambda feature: ranks.get(feature.name, len(ranks)))

    def serialize(self) -> dict[str, Any]:
        return {
            "titles": self.titles,
            "questions": self.questions,
            "order": self.prompt_order,
            "answer": self.answer_template,
            "phrases": self.phrases,
        }

    @classmethod
    def deserialize(cls, record: Mapping[str, Any]) -> Description:
        return cls(
            titles=_require_string_values(record["titles"]),
            questions=_require_string_values(record["questions"]),
            prompt_order=list(map(require_string, record["order"])),
            answer_template=require_string(record["answer"]),
            phrases=_require_string_values(record["phrases"]),
        )


def _require_string_values(mapping: Mapping[str, object]) -> dict[str, str]:
    return {key: require_string(value) for key, value in mapping.items()}


class _DescriptionFile(NamedTuple):
    path: Path
    content: dict[str, Any]
    column_count: int | None = None  # A bundled description applies only to a table of this many columns.


def find_description(data_path: Path, schema: Schema, description_path: Path | None) -> Description:
    """Return the description at `description_path`, or else the data file's sibling, a bundled one or an empty one."""
    file = _find_description_file(data_path, description_path)
    if file is None or file.column_count not in (None, len(schema.column_names)):
        return Description()
    return _build_description(file, schema)


def find_column_titles(data_path: Path, description_path: Path | None) -> ColumnTitles:
    """Return the titles that options may use for the columns of `data_path`, which has not been read yet."""
    file = _find_description_file(data_path, description_path)
    if file is None:
        return ColumnTitles()
    titles = {key: entry["title"] for key, entry in file.content.get("columns", {}).items() if "title" in entry}
    return ColumnTitles(titles, str(file.path), file.column_count)


def _find_description_file(data_path: Path, description_path: Path | None) -> _DescriptionFile | None:
    if description_path is not None:
        return _DescriptionFile(description_path, _read_description(description_path))
    uncompressed_name = data_path.stem if data_path.suffix in COMPRESSION_SUFFIXES else data_path.name
    sibling_path = data_path.parent / f"{Path(uncompressed_name).stem}.toml"
    if sibling_path.is_file() and sibling_path != data_path and _resembles_description(sibling_path):
        return _DescriptionFile(sibling_path, _read_description(sibling_path))
    for path in sorted(get_sample_directory().glob("*.toml")):
        content = _read_description(path)
        if fnmatchcase(data_path.name.lower(), content["files"].lower()):
            return _DescriptionFile(path, content, content["width"])
    return None


def _resembles_description(path: Path) -> bool:
    """Return False for another program's TOML, with no description key or mostly others. Invalid TOML is searched."""
    text = path.read_text("utf-8-sig", errors="replace")
    try:
        keys = list(tomllib.loads(text))
    except tomllib.TOMLDecodeError, RecursionError:
        return re.search(r"^\W*(answer|order|columns|labels)\b", text.replace("\0", ""), re.MULTILINE) is not None
    known_keys = {key for key in keys if key in TOP_LEVEL_KEY_TYPES}
    return 2 * len(known_keys) >= len(keys) and bool(known_keys - {"files", "width"})


def _read_description(path: Path) -> dict[str, Any]:
    """Return the file's parsed TOML, or raise DataError for an unknown key or a value of the wrong type."""
    try:
        content = tomllib.loads(TextStream([path.read_bytes()], str(path), None).read_all().text.decode())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError(f"{path}: the description is not valid TOML: {error}.") from None
    _check_key_types(content, TOP_LEVEL_KEY_TYPES, path)
    columns = content.get("columns", {})
    _check_key_types(columns, dict.fromkeys(columns, dict), path)
    for entry in columns.values():
        _check_key_types(entry, COLUMN_KEY_TYPES, path)
    labels = content.get("labels", {})
    _check_key_types(labels, dict.fromkeys(labels, str), path)
    return content


def _check_key_types(table: dict[str, Any], key_types: Mapping[str, type], path: Path) -> None:
    for key, value in table.items():
        if key not in key_types:
            raise DataError(f"{path}: a description has no key {quote(key)}. The keys here are {', '.join(key_types)}.")
        if not isinstance(value, key_types[key]):
            raise DataError(f"{path}: {quote(key)} must be {TYPE_DESCRIPTIONS[key_types[key]]}.")


def _build_description(file: _DescriptionFile, schema: Schema) -> Description:
    def resolve_name(selector: object) -> str:
        return schema.column_names[find_column(str(selector), schema.column_names, str(file.path))]

    entries = {resolve_name(selector): entry for selector, entry in file.content.get("columns", {}).items()}
    return Description(
        titles={name: entry["title"] for name, entry in entries.items() if "title" in entry},
        questions={name: entry["question"] for name, entry in entries.items() if "question" in entry},
        prompt_order=[resolve_name(selector) for selector in file.content.get("order", [])],
        answer_template=file.content.get("answer", ""),
        phrases=file.content.get("labels", {}),
    )
