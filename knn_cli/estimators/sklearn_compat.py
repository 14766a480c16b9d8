"""The scikit-learn protocols. scikit-learn is optional, and is imported only when it calls these functions."""

import sys
from typing import Any

lazy from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags, TransformerTags
lazy from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from knn_cli.errors import UsageError


class NotFittedError(UsageError, AttributeError):
    def __reduce__(self) -> tuple[Any, ...]:
        return create_not_fitted_error, self.args


def create_not_fitted_error(message: str) -> NotFittedError:
    """Return an error that is also scikit-learn's NotFittedError, if the program has imported that."""
    if sklearn_error_class := getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", None):
        return type("NotFittedError", (NotFittedError, sklearn_error_class), {})(message)
    return NotFittedError(message)


def create_column_vector_warning() -> Warning:
    warning_class = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
    # scikit-learn's estimator checks match this wording.
    return warning_class("A column-vector y was passed when a 1d array was expected. Its one column is taken as y.")


def create_tags(regress: bool | None) -> Any:
    """Return scikit-learn's `Tags`. `regress` is None for an estimator without a label."""
    return Tags(
        estimator_type={None: None, True: "regressor", False: "classifier"}[regress],
        target_tags=TargetTags(required=regress is not None),
        classifier_tags=ClassifierTags() if regress is False else None,
        regressor_tags=RegressorTags() if regress else None,
        input_tags=InputTags(allow_nan=True, categorical=True, string=True, sparse=True),
    )


def create_imputer_tags() -> Any:
    tags = create_tags(None)
    tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
    tags.input_tags.sparse = False
    return tags


def get_transform_output(estimator: object) -> str:
    """Return "default", "pandas" or "polars", from `set_output` or else scikit-learn's global configuration."""
    if output_config := getattr(estimator, "_sklearn_output_config", None):
        return output_config["transform"]
    sklearn = sys.modules.get("sklearn")
    return sklearn.get_config()["transform_output"] if sklearn else "default"


def get_metadata_request(estimator: object) -> Any:
    """Return a copy of the estimator's `MetadataRequest`, or a new one. Only `score` consumes metadata."""
    if stored_request := getattr(estimator, "_metadata_request", None):
        return get_routing_for_object(stored_request)
    request = MetadataRequest(owner=type(estimator).__name__)
    if hasattr(estimator, "score"):
        request.score.add_request(param="sample_weight", alias=None)
    return request
