"""Open a model from a path, which may be a model file or a data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from knn_cli.errors import UsageError
from knn_cli.io import archive
from knn_cli.io.formats.npz import MODEL_MARKER_MEMBER, is_npz
from knn_cli.io.options import FileOptions
from knn_cli.loading.queries import QueryReader
from knn_cli.loading.training import ReadingOptions, read_training_data
from knn_cli.messages import Option
from knn_cli.model.densify import densify_for_metric
from knn_cli.model.description import find_column_titles, find_description
from knn_cli.model.feature_weights import apply_feature_weights
from knn_cli.model.option_checks import check_saved_columns, reject_training_option, warn_unused_feature_options
from knn_cli.model.predictor import Model
from knn_cli.model.refitting import reapply_missing_markers
from knn_cli.model.training_set import Searchable, TrainingSet
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.schema import Schema
from knn_cli.settings import Settings
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model.storage import load_model, load_training_set

DEFAULT_UNLABELLED_K = 10


@dataclass(frozen=True)
class RunOptions:
    """The options that all commands share, and what the command needs from the model."""

    settings: dict[str, Any] = field(default_factory=dict)  # only those specified, by option name
    columns: ColumnOptions = field(default_factory=ColumnOptions)
    files: FileOptions = field(default_factory=FileOptions)
    description_path: Path | None = None
    context: ExecutionContext = field(default_factory=ExecutionContext)
    cluster_address: str | None = None
    labels_path: Path | None = None
    feature_weights: tuple[str, ...] = ()  # the values of --feature-weights
    needs_label: bool = True
    predicts_label: bool = True  # False if the command only describes the label, so that it needs no --regress
    fits_embedding: bool = True  # False if the command fits its own embedding, so that opening need not
    needs_times: bool = False  # True if the command scores the latest rows, so that ignored dates are parsed

    @property
    def read_options(self) -> ReadingOptions:
        regress = self.settings.get("regress", False)
        is_dense = bool(self.cluster_address or self.description_path or self.feature_weights)
        columns = self.columns
        if "regress" in self.settings:
            columns = replace(columns, on_continuous_label="ignore")
        elif self.predicts_label:
            columns = replace(columns, on_continuous_label="error")
        return ReadingOptions(
            columns, self.files, regress, self.labels_path, is_dense, self.needs_label, self.needs_times
        )

    def with_column_titles(self, data_path: Path) -> RunOptions:
        """Return options that may name the columns of `data_path` by the titles of its description."""
        titles = find_column_titles(data_path, self.description_path)
        return replace(self, columns=replace(self.columns, titles=titles))

    def without_label(self, show: Sequence[str] | None = ()) -> RunOptions:
        """Return the options for a command that needs no label. `show` is as in ColumnOptions."""
        if self.settings.get("regress") and self.settings.get("metric") != "learned":
            raise UsageError(t"{Option('regress')} needs a label to predict, and here there is none.")
        for name in ("balance", "threshold"):
            if self.settings.get(name):
                raise UsageError(t"{Option(name)} needs a vote on a label, and here there is none.")
        columns = replace(self.columns, show=None if show is None else tuple(show))
        return replace(self, needs_label=False, columns=columns)

    def create_query_reader(self, model: Searchable) -> QueryReader:
        titles = tuple(map(model.description.get_title, model.schema.features))
        return QueryReader(
            model.schema, model.preprocessor, self.files, titles, self.context, self.columns.feature_options
        )


def is_model_file(path: Path) -> bool:
    """Return True if the file is meant as a model, valid or not, rather than as data."""
    if member_names := archive.list_member_names(path):
        return MODEL_MARKER_MEMBER in member_names
    if path.suffix.lower() == ".npz":
        return archive.get_disk_path(path) == path
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return is_npz(file.read(64))


def open_model(path: Path, options: RunOptions) -> Model:
    """Return the model file at `path` with `options` applied, or a model fitted to the data there."""
    if not is_model_file(path):
        return _fit_from_file(Model, path, options)
    return _apply_options(load_model(path, options.context), path, options)


def open_training_set(path: Path, options: RunOptions) -> TrainingSet:
    """Open a model or data for a command that needs no label. The default k is 10, or the row count if lower."""
    if options.needs_label:
        options = options.without_label()
    default_k = DEFAULT_UNLABELLED_K
    if is_model_file(path):
        training_set = open_model_file(path, options)
        if not training_set.schema.label:
            default_k = training_set.settings.k
    else:
        is_learned = options.settings.get("metric") == "learned" and options.columns.show is not None
        model_class: type[TrainingSet] = Model if is_learned else TrainingSet
        training_set = _fit_from_file(model_class, path, replace(options, needs_label=is_learned))
    k = options.settings.get("k", min(default_k, len(training_set)))
    return replace(training_set, settings=replace(training_set.settings, k=k))


def open_model_file(path: Path, options: RunOptions) -> TrainingSet:
    """Return the model file at `path`, with or without a label, with `options` applied."""
    return _apply_options(load_training_set(path, options.context), path, options)


def _fit_from_file[T: TrainingSet](model_class: type[T], path: Path, options: RunOptions) -> T:
    schema, dataset = read_training_data(path, options.with_column_titles(path).read_options, options.context)
    description = find_description(path, schema, options.description_path)
    settings = Settings().with_overrides(options.settings, len(dataset))
    model = model_class.fit(schema, dataset, settings, options.context, description=description)
    return _prepare_for_search(model, options)


def _prepare_for_search[T: TrainingSet](model: T, options: RunOptions) -> T:
    """Warn about options without effect, and return the model with the dense table or embedding its metric needs."""
    context = options.context
    warn_unused_feature_options(model.schema, options.columns, context)
    is_learned = model.settings.metric == "learned"
    if is_learned and "scale" in options.settings:
        context.warn(t"{Option('scale')} has no effect on the learned metric, which scales each feature itself.")
    if options.fits_embedding and "seed" in options.settings and (model.embedding or not is_learned):
        context.warn(t"{Option('seed')} has no effect, since this run neither shuffles rows nor learns a metric.")
    model = densify_for_metric(apply_feature_weights(model, options.feature_weights))
    return model.with_fitted_embedding(context) if options.fits_embedding else model


def _apply_options[T: TrainingSet](model: T, path: Path, options: RunOptions) -> T:
    """Return a saved model with the run's options applied, or raise UsageError for one that needs the data file."""
    if options.description_path:
        description = find_description(path, model.schema, options.description_path)
        model = replace(_map_schemas(model, description.apply_titles), description=description)
    if options.labels_path:
        reject_training_option("labels", path)
    check_saved_columns(path, model.schema, options.columns)
    model = _apply_marker_options(model, path, options)
    if options.columns.spellings:
        model = _apply_spelling_policy(model, options.columns.spellings, path, options.context)
    settings = model.settings.with_overrides(options.settings, len(model))
    return _prepare_for_search(model.with_settings(settings), options)


def _map_schemas[T: TrainingSet](model: T, transform: Callable[[Schema], Schema]) -> T:
    """Return the model with `transform` applied to its schema, and to that of `unmasked_data`."""
    unmasked_data = model.unmasked_data
    if unmasked_data is not None:
        stored_schema, stored_dataset = unmasked_data
        unmasked_data = transform(stored_schema), stored_dataset
    return replace(model, schema=transform(model.schema), unmasked_data=unmasked_data)


def _apply_spelling_policy[T: TrainingSet](model: T, policy: str, path: Path, context: ExecutionContext) -> T:
    model = _map_schemas(model, lambda schema: schema.with_spellings(policy))
    features = (*model.schema.features, model.schema.label)
    vocabularies = [feature.vocabulary for feature in features if isinstance(feature, CategoryFeature)]
    if any(vocabulary.spelling_policy != policy for vocabulary in vocabularies):
        context.warn(t"{Option('spellings', policy)} cannot change the categories of {path}. Train from the data file.")
    return model


def _apply_marker_options[T: TrainingSet](model: T, path: Path, options: RunOptions) -> T:
    """Return a saved model with `--missing` and `--not-missing` applied."""
    column_names = model.schema.column_names
    saved_markers = model.schema.missing_markers
    markers = saved_markers.apply_options(options.files.missing, options.files.not_missing, column_names)
    if markers == saved_markers:
        return model
    masked_model = reapply_missing_markers(model, markers)
    removes_markers = saved_markers.apply_options((), options.files.not_missing, column_names) != saved_markers
    is_unchanged = masked_model.dataset is model.dataset
    if removes_markers and is_unchanged and model.preprocessor.find_missing_features(model.dataset).any():
        options.context.warn(
            t"{Option('not-missing')} applies only to new rows, since {path} does not store the text of its missing "
            t"cells. To apply it to the model, train from the data file."
        )
    return masked_model
