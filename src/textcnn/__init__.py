"""Kim's (2014) convolutional sentence classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textcnn.errors import TextCNNError
    from textcnn.estimator import TextCNNClassifier, TextCNNRegressor, load

__all__ = ["TextCNNClassifier", "TextCNNError", "TextCNNRegressor", "load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line does not wait for scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module 'textcnn' has no attribute {name!r}")
    return getattr(import_module("textcnn.errors" if name == "TextCNNError" else "textcnn.estimator"), name)
