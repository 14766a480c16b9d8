"""Reload a model file that changes while `predict --reload` runs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from knn_cli.errors import DataError, KnnError
from knn_cli.model.factory import RunOptions, open_model
from knn_cli.model.predictor import Model
from knn_cli.schema.schema import Schema
from knn_cli.utils.atomic import get_file_signature


class ModelWatcher:
    """Create it before the model is first opened, so that a change during that load is not missed."""

    def __init__(self, path: Path, options: RunOptions) -> None:
        self._path = path
        self._options = options
        self._signature = self._read_signature()

    def reload_if_changed(self, schema: Schema, use_model: Callable[[Model], None]) -> None:
        """Pass a changed model with the columns of `schema` to `use_model`, which may reject it with a KnnError.

        Each version of the file is tried once, so an unusable one gets one warning.
        """
        signature = self._read_signature()
        if signature == self._signature:
            return
        self._signature = signature
        try:
            model = open_model(self._path, self._options)
            if _describe_columns(model.schema) != _describe_columns(schema):
                raise DataError("It has other columns.")
            model.validate_settings()
            use_model(model)
        except (KnnError, OSError) as error:
            reason = error.message if isinstance(error, KnnError) else f"{error.strerror}."
            self._options.context.warn(t"{self._path} was not reloaded, so the previous model is in use. {reason}")

    def _read_signature(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            return get_file_signature(self._path)
        return None


def _describe_columns(schema: Schema) -> tuple[object, ...]:
    """Return all that a stream's column alignment and output columns depend on."""
    features = [(feature.type_name, feature.column_indices) for feature in (*schema.features, schema.label) if feature]
    return schema.column_names, schema.has_header, features
