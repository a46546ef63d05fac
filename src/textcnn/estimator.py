"""The scikit-learn face."""

import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from textcnn.errors import TextCNNError
from textcnn.evaluation.metrics import all_right
from textcnn.explain.explanation import Explanation, explain
from textcnn.model import Model, load_model, save_model
from textcnn.settings import Settings
from textcnn.targets import as_targets
from textcnn.text.strings import as_texts
from textcnn.training.dataset import check_paired, training_rows
from textcnn.training.fit import Interrupted, fit
from textcnn.training.loop import Job
from textcnn.training.warm_start import continued_settings


class TextCNNClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Kim's convolutional sentence classifier.

    Texts may be a list or one column of NumPy, pandas, Polars or Arrow. Labels are one a text, a list of them a
    text, or a 0/1 matrix, and come back in the form they went in. A parameter left at None takes the preset's value.
    docs/python.md describes each.

    After `fit`: `classes_`, and `model_`, which holds the weights, the settings as used and the training record.
    """

    def __init__(
        self,
        *,
        preset: str | None = "default",
        variant: str | None = None,
        vectors: str | os.PathLike[str] | None = "auto",
        filter_widths: Sequence[int] | None = None,
        num_filters: int | None = None,
        embedding_dim: int | None = None,
        activation: str | None = None,
        padding: str | None = None,
        max_length: int | None = None,
        ngrams: int | None = None,
        dropout: float | None = None,
        token_dropout: float | None = None,
        label_smoothing: float | None = None,
        max_norm: float | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        vector_rate: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        dev_fraction: float | None = None,
        class_weight: str | dict[Any, float] | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.preset = preset
        self.variant = variant
        self.vectors = vectors
        self.filter_widths = filter_widths
        self.num_filters = num_filters
        self.embedding_dim = embedding_dim
        self.activation = activation
        self.padding = padding
        self.max_length = max_length
        self.ngrams = ngrams
        self.dropout = dropout
        self.token_dropout = token_dropout
        self.label_smoothing = label_smoothing
        self.max_norm = max_norm
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.vector_rate = vector_rate
        self.epochs = epochs
        self.batch_size = batch_size
        self.dev_fraction = dev_fraction
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, dev: tuple[Any, Any] | None = None) -> Self:
        """`dev` is texts and labels that choose the epoch and calibrate, in place of a share of `X`.

        After Ctrl-C the estimator holds the best epoch so far, if one had finished.
        """
        start = getattr(self, "model_", None) if self.warm_start else None
        given = {field.name: getattr(self, field.name) for field in fields(Settings)}
        rows = training_rows(X, y, start.labels if start else None, sample_weight, self.class_weight)
        classes = len(rows.targets.labels)
        settings = continued_settings(start, given) if start else Settings.of(classes=classes, rows=len(rows), **given)
        dev_rows = dev and training_rows(*dev, rows.targets.labels, class_weight=self.class_weight)
        try:
            self.model_ = fit(rows, settings, Job(self._seed(), self.n_jobs, self.device), dev_rows, start)
        except Interrupted as interruption:
            self.model_ = interruption.model
            raise
        return self

    def _seed(self) -> int:
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**32))  # NumPy's global state is the caller's.
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        if not (isinstance(self.random_state, Integral) and 0 <= self.random_state < 2**32):
            raise TextCNNError(f"random_state must be a whole number from 0 to 2**32 - 1; got {self.random_state!r}.")
        return int(self.random_state)

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError("This TextCNNClassifier is not fitted yet. Call fit, or load a saved model.")
        return self.model_

    @property
    def classes_(self) -> np.ndarray:
        return self._model.labels.array

    def predict(self, X: Any, min_confidence: float = 0.0) -> Any:
        """With `min_confidence`, a doubtful or empty text gets None; in a list, doubtful labels are left out."""
        return self._model.predict(X, min_confidence, self.n_jobs, self.device)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(texts, classes), in the order of `classes_`."""
        return self._model.probabilities(X, self.n_jobs, self.device)

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits, (texts, classes). For two classes, as scikit-learn requires: the second's log-odds, (texts,)."""
        logits = self._model.logits(X, self.n_jobs, self.device)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 and not self._model.labels.multi_label else logits

    def transform(self, X: Any) -> np.ndarray:
        """Sentence vectors, (texts, filters)."""
        return self._model.embed(X, self.n_jobs, self.device)

    def explain(self, text: str, label: Any = None) -> Explanation:
        """The phrases that push one text towards and against `label`, or else its likeliest label."""
        return explain(self._model, text, label)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"filter{index}" for index in range(self._model.weights.features)], object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several labels a text, the share of texts whose whole set is right."""
        texts, targets = as_texts(X), as_targets(y, self._model.labels)
        check_paired(texts, targets)
        decisions = self._model.decide(texts, n_jobs=self.n_jobs, device=self.device)
        return float(np.average(all_right(decisions, targets), weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        save_model(self._model, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def load(path: str | os.PathLike[str]) -> TextCNNClassifier:
    """A fitted estimator from a model file, with the parameters that it was trained with."""
    model = load_model(path)
    settings = asdict(model.settings)
    preset = asdict(Settings.of(model.settings.preset, classes=len(model.labels), rows=model.record.rows))
    changed = {name: value for name, value in settings.items() if value != preset[name] or name == "preset"}
    classifier = TextCNNClassifier(**changed, random_state=model.record.seed)
    classifier.model_ = model
    return classifier
