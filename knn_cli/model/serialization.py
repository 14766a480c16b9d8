"""Convert a model to and from a JSON header and plain arrays. docs/model-file.md lists them."""

from dataclasses import replace
from typing import Any

import numpy as np

from knn_cli.io import arrow
from knn_cli.loading.automatic_time import assign_automatic_time
from knn_cli.loading.missing_markers import apply_missing_markers
from knn_cli.model.description import Description
from knn_cli.model.history import History
from knn_cli.model.predictor import Model
from knn_cli.model.schema_serialization import check_consistency, deserialize_schema, serialize_schema
from knn_cli.model.source_names import get_portable_sources
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset, assign_singleton_groups
from knn_cli.preprocessing.preprocessor import MAX_FEATURE_WEIGHT, Preprocessor
from knn_cli.preprocessing.statistics import StatisticKey, Statistics
from knn_cli.schema.features.base import MAX_MAGNITUDE, MISSING_CODE, StorageType, require_string
from knn_cli.schema.features.sparse import SparseTransform, SparseValues
from knn_cli.schema.schema import Schema
from knn_cli.search.distances import make_metric
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array, find_run_starts, iterate_slices, reduce_columns, select_by_prefix
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.preprocessing.metric_learning.embedding import LearnedEmbedding

COMPACT_DTYPES = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.float32)
MIN_ROWS_TO_STORE_EMBEDDINGS = 100_000  # Fewer rows are embedded so quickly that the file need not store the result.


def serialize_model(model: TrainingSet, context: ExecutionContext) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the model file's header, and its arrays by name."""
    schema, dataset = model.unmasked_data or (model.schema, model.dataset)
    history_header, arrays = replace(model.history, fingerprints=model.fingerprints).serialize()
    header = {
        "settings": model.settings.serialize(),
        "layout": serialize_schema(schema),
        "description": model.description.serialize(),
        "sources": get_portable_sources(dataset),
        **history_header,
        "has_late_markers": model.unmasked_data is not None,
        "label_type": model.label_type if isinstance(model, Model) else None,
    }
    if dataset.groups is not None:
        is_named = dataset.groups < _count_stored_groups(schema, len(dataset))
        arrays["groups"] = _downcast_array(np.where(is_named, dataset.groups, MISSING_CODE))
    if dataset.times is not None and schema.is_temporal and not schema.is_time_a_feature:
        arrays["times"] = _downcast_array(dataset.times)
    for index, (values, transform) in enumerate(zip(dataset.sparse, model.preprocessor.transforms)):
        arrays |= {f"sparse{index}_{name}": _downcast_array(array) for name, array in values.serialize().items()}
        arrays |= {f"sparse{index}_{name}": array for name, array in transform.serialize().items()}
    if model.embedding:
        header["map"], embedding_arrays = model.embedding.serialize(model.preprocessor)
        arrays |= {f"map_{name}": array for name, array in embedding_arrays.items()}
        if len(dataset) >= MIN_ROWS_TO_STORE_EMBEDDINGS:
            metric = make_metric(model.preprocessor, model.settings, context)
            arrays["places"] = metric.build_points(model.dataset).numbers
    if dataset.ids is not None:
        arrays |= _serialize_cells("ids", dataset.ids)
    for column_index in schema.passthrough_columns:
        arrays |= _serialize_cells(_get_cells_key(schema, column_index), dataset.passthrough_cells[column_index])
    return header, arrays | {
        "numbers": _downcast_array(dataset.numbers),
        "categories": _downcast_array(dataset.categories),
        "target": _downcast_array(dataset.target),
        "line_steps": _downcast_array(np.diff(dataset.line_numbers, prepend=0)),
        "source": _downcast_array(dataset.source_indices),
        "weights": model.preprocessor.weights[_get_storage_order(schema)],
        **model.preprocessor.statistics.serialize(),
    }


def _get_cells_key(schema: Schema, column_index: int) -> str:
    """Return the prefix of the arrays that store a passthrough column."""
    return f"label{column_index}" if column_index in schema.display_label_columns else f"shown{column_index}"


def _serialize_cells(prefix: str, cells: arrow.StringArray) -> dict[str, Array]:
    return {
        f"{prefix}_utf8": np.frombuffer(arrow.to_bytes(cells), np.uint8),
        f"{prefix}_lengths": _downcast_array(arrow.get_byte_lengths(cells)),
    }


def _downcast_array(array: Array) -> Array:
    """Return `array` in the smallest dtype that holds it without loss."""
    rows_per_chunk = (1 << 16) // max(1, array[:1].size)
    chunks = [array[row_slice] for row_slice in iterate_slices(len(array), rows_per_chunk)]
    with np.errstate(all="ignore"):
        for dtype in COMPACT_DTYPES:
            if np.dtype(dtype).itemsize >= array.itemsize:
                continue
            if all(np.array_equal(chunk.astype(dtype), chunk, equal_nan=dtype is np.float32) for chunk in chunks):
                return array.astype(dtype)
    return array


def deserialize_model(header: dict[str, Any], arrays: dict[str, Array], context: ExecutionContext) -> TrainingSet:
    """Return a Model, or a TrainingSet if there is no label. Everything is validated, since the file may be damaged."""
    description = Description.deserialize(header["description"])
    stored_schema = description.apply_titles(deserialize_schema(header["layout"]))
    settings = Settings.deserialize(header["settings"])
    sparse_features = stored_schema.sparse_features
    sparse_arrays = [select_by_prefix(f"sparse{index}_", arrays) for index in range(len(sparse_features))]
    sparse_pairs = [feature.deserialize_arrays(subset) for feature, subset in zip(sparse_features, sparse_arrays)]
    sparse_values = tuple(values for values, _ in sparse_pairs)
    transforms = tuple(transform for _, transform in sparse_pairs)
    sources = tuple(map(require_string, header["sources"]))
    stored_dataset = _deserialize_dataset(arrays, stored_schema, sources, sparse_values, context)
    stored_schema, stored_dataset = assign_automatic_time(stored_schema, stored_dataset)

    schema = stored_schema
    dataset = stored_dataset
    if header["has_late_markers"]:  # A missing marker that was added after training masks stored cells.
        schema, dataset = apply_missing_markers(schema, dataset, schema.missing_markers)
    check_consistency(len(dataset) > 0 and schema.features)
    check_consistency(settings.regress == (dataset.target.dtype.kind == "f"))

    preprocessor = _deserialize_preprocessor(arrays, schema, dataset, transforms)
    if settings.metric == "learned":
        embedding_arrays = select_by_prefix("map_", arrays)
        embedding = LearnedEmbedding.deserialize(header["map"], embedding_arrays, preprocessor, sparse_arrays)
        if "places" in arrays:
            shape = len(stored_dataset), embedding.dimension_count
            embeddings = _validate_array(arrays["places"], shape, -1e39, 1e39, "f")
            embedding = embedding.with_cached_embeddings(dataset, embeddings, schema)
        preprocessor = replace(preprocessor, embedding=embedding)
        # Embedding one row exposes any array of the wrong shape.
        make_metric(preprocessor, settings).build_points(dataset.take(slice(1)))

    history = History.deserialize(header, arrays)
    unmasked_data = None if dataset is stored_dataset else (stored_schema, stored_dataset)
    if schema.label is None:
        return TrainingSet(dataset, schema, preprocessor, settings, description, history, unmasked_data=unmasked_data)
    label_type = require_string(header["label_type"]) if header["label_type"] else None
    return Model(
        dataset,
        schema,
        preprocessor,
        settings,
        description,
        history,
        unmasked_data=unmasked_data,
        label_type=label_type,
    )


def _deserialize_dataset(
    arrays: dict[str, Array],
    schema: Schema,
    sources: tuple[str, ...],
    sparse_values: tuple[SparseValues, ...],
    context: ExecutionContext,
) -> Dataset:
    row_count = len(arrays["target"])

    def read_integers(name: str, min_value: int, max_value: int) -> Array:
        return _validate_array(arrays[name], (row_count,), min_value, max_value, "iu")

    def read_cells(prefix: str) -> arrow.StringArray:
        byte_lengths = read_integers(f"{prefix}_lengths", 0, 2**31)
        return arrow.from_utf8(arrays[f"{prefix}_utf8"], byte_lengths).cast("string")

    if schema.label and schema.label.storage_type is StorageType.NUMBERS:
        target = _validate_array(arrays["target"], (row_count,), -MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float64)
    else:
        max_class_code = len(schema.classes) - 1 if schema.label else 0
        target = read_integers("target", 0, max_class_code).astype(np.int32)
    groups = None
    if "groups" in arrays:
        groups = read_integers("groups", MISSING_CODE, _count_stored_groups(schema, row_count) - 1).astype(np.intp)
    dimension_count = sum(feature.dimension_count for feature in schema.features_by_storage[StorageType.NUMBERS])
    max_codes = np.array([len(feature.categories) - 1 for feature in schema.features_by_storage[StorageType.CODES]])
    categories = _validate_array(arrays["categories"], (row_count, len(max_codes)), MISSING_CODE, max_codes, "iu")
    check_consistency(all(len(values) == row_count for values in sparse_values))
    dataset = Dataset(
        numbers=_validate_array(arrays["numbers"], (row_count, dimension_count)),
        categories=categories.astype(np.int32),
        target=target,
        line_numbers=np.cumsum(read_integers("line_steps", -(2**40), 2**40), dtype=np.int64),
        source_indices=read_integers("source", 0, len(sources) - 1).astype(np.int32),
        sources=sources,
        groups=groups,
        sparse=sparse_values,
        ids=None if schema.id_column is None else read_cells("ids"),
        passthrough_cells={index: read_cells(_get_cells_key(schema, index)) for index in schema.passthrough_columns},
    )
    if schema.time:
        stored_times = dataset.get_values(schema, schema.time) if schema.is_time_a_feature else arrays["times"]
        times = _validate_array(np.asarray(stored_times), (row_count,)).astype(np.float64, copy=False)
        check_consistency(not (np.abs(times) > MAX_MAGNITUDE).any())
        dataset = replace(dataset, times=times)
    statistics = Statistics(dataset)
    statistics.run_scan(context)
    check_consistency(not (np.abs(statistics.observed_extremes) > MAX_MAGNITUDE).any())
    return assign_singleton_groups(replace(dataset, statistics=statistics))


def _deserialize_preprocessor(
    arrays: dict[str, Array], schema: Schema, dataset: Dataset, transforms: tuple[SparseTransform, ...]
) -> Preprocessor:
    dimension_count = dataset.numbers.shape[1]
    shapes = {
        StatisticKey.EXTREMES: (2, dimension_count),
        StatisticKey.MEDIAN: (dimension_count,),
        StatisticKey.MEAN: (dimension_count,),
        StatisticKey.STD: (dimension_count,),
        StatisticKey.CATEGORY_EXTREMES: (2, dataset.categories.shape[1]),
    }
    precomputed = {
        key: _validate_array(arrays[key.value], shape, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE).astype(float)
        for key, shape in shapes.items()
    }
    stored_weights = _validate_array(arrays["weights"], (len(schema.features),), 0, MAX_FEATURE_WEIGHT).astype(float)
    weights = stored_weights[np.argsort(_get_storage_order(schema))]
    return Preprocessor(schema, Statistics(dataset, precomputed), weights, transforms)


def _validate_array(
    array: Array, shape: tuple[int, ...], min_value: Any = None, max_value: Any = None, dtype_kinds: str = "iuf"
) -> Array:
    """Return `array`, or raise ValueError. The inclusive bounds are scalars, or have one entry per column."""
    check_consistency(array.shape == shape and array.dtype.kind in dtype_kinds and array.dtype.isnative)
    if array.size and min_value is not None:
        matrix = array.reshape(len(array), -1)
        column_minima = reduce_columns(np.minimum, matrix).astype(float)
        column_maxima = reduce_columns(np.maximum, matrix).astype(float)
        check_consistency(((column_minima >= min_value) & (column_maxima <= max_value)).all())
    return array


def _count_stored_groups(schema: Schema, row_count: int) -> int:
    """Return the number of group codes that the file may hold. The Python API's groups have no column."""
    return len(schema.group.categories) if schema.group else row_count


def _get_storage_order(schema: Schema) -> Array:
    """Return the feature indices grouped by storage type, which is the order of the file's `weights`."""
    return schema.feature_index_by_dimension[find_run_starts(schema.feature_index_by_dimension)]
