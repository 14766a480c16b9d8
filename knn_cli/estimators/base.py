"""The base class of the estimators: parameters, input validation, persistence and message rendering."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from knn_cli.analysis.neighbours import find_nearest
from knn_cli.errors import DataError, KnnError, UsageError
from knn_cli.estimators import sklearn_compat
from knn_cli.estimators.messages import PythonRenderer
from knn_cli.estimators.parameters import (
    InputColumns,
    build_query_options,
    build_read_options,
    get_column_weights,
    get_feature_weights,
)
from knn_cli.io.options import FileOptions
from knn_cli.loading import arrays
from knn_cli.messages import Message
from knn_cli.model.attribution import compute_importances
from knn_cli.model.densify import densify_for_metric, densify_model
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.schema import Schema
from knn_cli.settings import Settings, collect_overrides
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model.storage import load_training_set, save_model

type ColumnList = str | int | Sequence[str | int]
type Markers = str | float | Sequence[str | float]


@dataclass(eq=False, repr=False)
class Estimator[T: TrainingSet]:
    """The fields are the parameters. A parameter has the name of the equivalent command-line option."""

    _setting_names: ClassVar[tuple[str, ...]] = ("k", "metric", "p", "scale")

    k: int | None = None
    metric: str | None = None
    p: float | None = None
    scale: str | None = None
    if TYPE_CHECKING:  # Each class declares it, because its position among the parameters differs.
        threads: int | None = None
    _: KW_ONLY
    feature_weights: Sequence[float] | Array | Mapping[Any, float] | None = None
    ignore: ColumnList | None = None
    use: ColumnList | None = None
    features: ColumnList | None = None
    categorical: ColumnList | None = None
    spellings: str | None = None
    missing: Markers | Mapping[Any, Markers] | None = None
    not_missing: Markers | Mapping[Any, Markers] | None = None
    decimal: str | None = None
    text: ColumnList | None = None
    dates: str | None = None
    order: Mapping[Any, Sequence[Any]] | None = None
    place: str | Sequence[Any] | None = None

    @classmethod
    def _get_defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in fields(cls)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name. `deep` exists for scikit-learn and has no effect."""
        return {name: getattr(self, name) for name in self._get_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Set the parameters in `params`, and return the estimator."""
        defaults = self._get_defaults()
        for name, value in params.items():
            if name not in defaults:
                raise UsageError(f"There is no parameter {name!r}. The parameters are {', '.join(defaults)}.")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        texts = {name: repr(value) for name, value in self.get_params().items()}
        defaults = self._get_defaults()
        arguments = (f"{name}={text}" for name, text in texts.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_tags__(self) -> Any:
        return sklearn_compat.create_tags(None)

    def get_metadata_routing(self) -> Any:
        """Return the `MetadataRequest` by which scikit-learn routes metadata to this estimator."""
        return sklearn_compat.get_metadata_request(self)

    def kneighbors(self, X: Any = None, k: int | None = None) -> tuple[Array, Array]:
        """Return the distances and indices of the k nearest training rows, each of shape (query_count, k).

        Rows are sorted by distance, and ties by index. `k` defaults to the model's. Without X, the queries are the
        training rows, each excluded from its own result.
        """
        with self._open_context() as context:
            model = self._get_model()
            queries, excluded_indices = self._resolve_queries(X, context)
            k = self._resolve_k(k, len(model) - (X is None))
            distances = np.empty((len(queries), k))
            indices = np.empty((len(queries), k), np.intp)
            for neighbours in find_nearest(model, queries, k, context, excluded_indices):
                distances[neighbours.query_slice] = neighbours.distances.reshape(-1, k)
                indices[neighbours.query_slice] = neighbours.row_indices.reshape(-1, k)
        return distances, indices

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write the model file to `path`. `force` also replaces a write-protected or appended model."""
        with self._open_context() as context:
            save_model(self._get_model(), Path(path), force, context=context)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the model file at `path`, which `save` or a command wrote."""
        estimator = cls()
        with estimator._open_context():
            model = load_training_set(Path(path))
        return estimator._set_model_and_parameters(estimator._validate_loaded(model, Path(path)))

    def _validate_loaded(self, model: Any, path: Path) -> T:
        """Return a loaded model in the form that this class uses, or raise DataError if it is of another type."""
        return model

    def _resolve_k(self, requested_k: int | None, candidate_count: int) -> int:
        """Return the validated k for a call in which each query has `candidate_count` possible neighbours."""
        return (self.model_.settings if requested_k is None else replace(self.model_.settings, k=requested_k)).k

    def _read_training_data(self, table: Any, context: ExecutionContext) -> tuple[Schema, Dataset]:
        """Return the schema and dataset of a result of `arrays.to_array_or_frame`."""
        return arrays.read_training_array(table, *self._build_read_options(table), context)

    def _build_read_options(self, table: Any) -> tuple[ColumnOptions, FileOptions]:
        columns = InputColumns(table.shape[1], arrays.get_frame_column_names(table))
        return build_read_options(self.get_params(), columns)

    def _finish_fit(self, training_set: T, context: ExecutionContext, fit_metric: bool = True) -> Self:
        """Apply the feature weights to `training_set`, fit any learned metric, and store the model."""
        model = self._densify_if_needed(training_set)
        model = model.with_weights(get_feature_weights(self.feature_weights, model.schema))
        model.check_metric()
        return self._set_model(model.with_fitted_embedding(context) if fit_metric else model)

    def _densify_if_needed(self, model: T) -> T:
        """Return the model, converted to dense if its metric or `feature_weights` cannot use sparse data."""
        if model.schema.sparse_columns and self.feature_weights is not None:
            return densify_model(model, "feature_weights", "Multiply the columns of X instead, with scale='none'.")
        return densify_for_metric(model)

    def _set_model(self, model: T) -> Self:
        self.model_: T = model
        self._cache: dict[str, Any] = {}
        self.feature_weights_ = get_column_weights(compute_importances(model), model.schema)
        columns = InputColumns.from_schema(model.schema)
        self.n_features_in_ = columns.count
        vars(self).pop("feature_names_in_", None)
        if columns.names:
            self.feature_names_in_ = np.array(columns.names, object)
        return self

    def _set_model_and_parameters(self, model: T) -> Self:
        """Store `model`, and set the parameters with which `fit` would reproduce it."""
        self._set_model(model).set_params(**{name: getattr(model.settings, name) for name in self._setting_names})
        is_weighted = (model.preprocessor.weights != 1).any()
        weights = get_column_weights(model.preprocessor.weights, model.schema).tolist() if is_weighted else None
        return self.set_params(p=self.p if self.metric == "minkowski" else None, feature_weights=weights)

    def _build_settings(self, row_count: int) -> Settings:
        # As in scikit-learn, another metric ignores p, so that one grid can cover both.
        p = self.p if self.metric in (None, "minkowski") else None
        return Settings().with_overrides(collect_overrides(**self._get_setting_values() | {"p": p}), row_count)

    def _get_setting_values(self) -> dict[str, Any]:
        """Return the parameters that are fields of `Settings`."""
        return {name: getattr(self, name) for name in self._setting_names}

    @contextmanager
    def _open_context(self, training_input: Any = None) -> Iterator[ExecutionContext]:
        """Yield the context of a public method, and render its errors and warnings for Python."""
        # Warnings may come from any thread, so they are emitted at the end, at a known stack level.
        messages: list[Message] = []
        try:
            yield ExecutionContext(self.threads, messages.append)
        except KnnError as error:
            text = self._create_renderer(training_input).render(error.message)
            if text == str(error):
                raise
            error_class = UsageError if isinstance(error, UsageError) else DataError
            raise error_class(text) from None
        if messages:
            renderer = self._create_renderer(training_input)
            for text in dict.fromkeys(map(renderer.render, messages)):
                warnings.warn(text, stacklevel=4)

    def _create_renderer(self, training_input: Any) -> PythonRenderer:
        if training_input is None:
            has_column_names = hasattr(self, "feature_names_in_")
        else:
            has_column_names = arrays.get_frame_column_names(training_input) is not None
        return PythonRenderer(self._get_defaults(), has_column_names)

    def _get_model(self, fit_metric: bool = True) -> T:
        """Return the model, updated with any parameter that was set after `fit`."""
        if not hasattr(self, "model_"):
            message = f"This {type(self).__name__} is not fitted. Call fit or load first."
            raise sklearn_compat.create_not_fitted_error(message)
        settings = self._build_settings(len(self.model_))
        if settings != self.model_.settings:
            self.model_ = self.model_.with_settings(settings)
        self.model_ = self._densify_if_needed(self.model_)
        weights = get_feature_weights(self.feature_weights, self.model_.schema)
        if (weights != self.model_.preprocessor.weights).any():
            self._set_model(self.model_.with_weights(weights))
        if fit_metric:
            model = self.model_.with_fitted_embedding(ExecutionContext(self.threads))
            if model is not self.model_:
                self._set_model(model)
        return self.model_

    def _get_cached[Result](self, key: object, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`, which is cached until the model or `key` changes."""
        entry = self._cache.copy()  # Another thread may be updating it.
        if entry.get("model") is not self.model_ or entry["key"] != key:
            entry = {"model": self.model_, "key": key, "result": compute()}
            self._cache.update(entry)
        return entry["result"]

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle, with an empty cache."""
        cache = getattr(self, "_cache", None)
        return {name: {} if cache and value is cache else value for name, value in vars(self).items()}

    def _read_queries(self, X: Any, context: ExecutionContext) -> Dataset:
        options = build_query_options(self.decimal, self.dates)
        model = self.model_
        return arrays.read_query_array(X, model.schema, model.preprocessor, options, type(self).__name__, context)

    def _resolve_queries(self, X: Any, context: ExecutionContext) -> tuple[Dataset, Array | None]:
        """Return the queries and, if they are the training rows, the index of the row that each one excludes."""
        if X is None:
            return self.model_.dataset, np.arange(len(self.model_))
        return self._read_queries(X, context), None
