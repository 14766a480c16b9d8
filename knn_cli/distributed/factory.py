"""Open a model file or a data set on a cluster."""

from dataclasses import fields
from pathlib import Path

from knn_cli.distributed.connection import Cluster
from knn_cli.distributed.replicated import ReplicatedModel, ReplicatedTrainingSet
from knn_cli.distributed.sharded import ShardedModel, ShardedTrainingSet
from knn_cli.errors import UsageError
from knn_cli.io.registry import list_partition_files
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, open_model, open_training_set
from knn_cli.model.predictor import Model
from knn_cli.model.training_set import Searchable


def open_on_cluster(path: Path, options: RunOptions, cluster: Cluster) -> Searchable:
    """Return a sharded directory of partitions, or a replicated file. It is a Predictor if `options.needs_label`."""
    partition_paths = list_partition_files(path, options.files)
    if partition_paths != [path]:
        if options.feature_weights:
            raise UsageError(t"{Option('feature-weights')} does not work on partitions with {Option('cluster')}.")
        sharded_class = ShardedModel if options.needs_label else ShardedTrainingSet
        return sharded_class(path, partition_paths, options, cluster)
    training_set = open_model(path, options) if options.needs_label else open_training_set(path, options)
    replicated_class = ReplicatedModel if isinstance(training_set, Model) else ReplicatedTrainingSet
    field_values = {field.name: getattr(training_set, field.name) for field in fields(training_set)}
    return replicated_class(**field_values, cluster=cluster)
