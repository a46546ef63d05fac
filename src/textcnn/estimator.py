"""The scikit-learn estimators."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from textcnn._utils.terminal import progress_bar
from textcnn.data import check_classes, frames
from textcnn.errors import TextCNNError
from textcnn.evaluation.metrics import all_right
from textcnn.explain.explanation import Explanation, explain
from textcnn.model import Model, load_model, save_model
from textcnn.settings import Settings
from textcnn.targets import SCORE, as_targets
from textcnn.text.strings import as_texts
from textcnn.training.dataset import check_paired, training_rows
from textcnn.training.fit import Interrupted, fit, settings_for
from textcnn.training.loop import Job


@dataclass(kw_only=True, repr=False, eq=False)
class _TextCNN(TransformerMixin, BaseEstimator):
    """What the classifier and the regressor share. The constructor only stores its parameters; `fit` checks them."""

    preset: str | None = "default"
    variant: str | None = None
    vectors: str | os.PathLike[str] | None = "auto"
    filter_widths: Sequence[int] | None = None
    num_filters: int | None = None
    embedding_dim: int | None = None
    activation: str | None = None
    padding: str | None = None
    max_length: int | None = None
    ngrams: int | None = None
    dropout: float | None = None
    token_dropout: float | None = None
    label_smoothing: float | None = None
    max_norm: float | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    vector_rate: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    dev_fraction: float | None = None
    teacher: str | os.PathLike[str] | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool = False

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, dev: tuple[Any, Any] | None = None, unlabelled: Any = None
    ) -> Self:
        """Train on texts and their labels or scores. After Ctrl-C the estimator holds the best model so far.

        Parameters
        ----------
        X : list, column or frame
            The texts. The columns of a frame are joined, and the model then accepts frames with those columns.
        y : list, column or matrix
            For the classifier: a label for each text, a list of labels for each text, a matrix of 0 and 1, or a
            matrix or frame of probabilities. For the regressor: a number for each text.
        sample_weight : list of float, optional
            How much each row counts. Rows of weight 0 are left out.
        dev : (texts, labels), optional
            Rows that choose the epoch and calibrate the model, in place of a share of `X`.
        unlabelled : list, column or frame, optional
            More texts of the same kind, which the `teacher` or the model itself labels and then learns from.
        """
        start = getattr(self, "model_", None) if self.warm_start else None
        regression, class_weight = isinstance(self, RegressorMixin), getattr(self, "class_weight", None)
        columns = start.record.columns if start else {}
        if frames.is_frame(X) and not columns.get("text"):
            columns, X = {"layout": "header", "text": frames.names_of(X)}, frames.training_texts(X, y)
        rows = training_rows(
            _texts(X, columns), y, start.labels if start else None, sample_weight, class_weight, regression=regression
        )
        if not (start or rows.targets.soft):
            counts = dict(zip(rows.targets.labels.names, rows.targets.counts.tolist(), strict=True))
            check_classes(counts, len(rows), "y", one_row_each=self.teacher is not None)
        settings = settings_for(rows, {field.name: getattr(self, field.name) for field in fields(Settings)}, start)
        dev_rows = dev and training_rows(_texts(dev[0], columns), dev[1], rows.targets.labels, None, class_weight)
        with progress_bar("Training", force=True) if self.verbose else nullcontext(Job.progress) as progress:
            job, interruption = Job(self._seed(), self.n_jobs, self.device, progress), None
            if unlabelled is not None or self.teacher is not None:
                from textcnn.training.distillation import with_teaching

                pool = None if unlabelled is None else as_texts(_texts(unlabelled, columns))
                rows = with_teaching(rows, pool, self.teacher, job)
            try:
                model = fit(rows, settings, job, dev_rows, start)
            except Interrupted as caught:
                model, interruption = caught.model, caught
        self.model_ = replace(model, record=replace(model.record, columns=columns))
        if interruption:
            raise interruption
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Sentence vectors, of shape (texts, filters): each filter's pooled value."""
        return self._model.embed(self._texts(X), self.n_jobs, self.device)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `transform`."""
        return np.array([f"filter{index}" for index in range(self._model.weights.features)], object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `textcnn.load` and the command line read."""
        save_model(self._model, path)

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or load a saved model.")
        return self.model_

    def _texts(self, X: Any) -> Any:
        return X if isinstance(X, list) else _texts(X, self._model.record.columns)

    def _seed(self) -> int:
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**32))  # NumPy's global state is the caller's.
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        if not (isinstance(self.random_state, Integral) and 0 <= self.random_state < 2**32):
            raise TextCNNError(f"random_state must be a whole number from 0 to 2**32 - 1; got {self.random_state!r}.")
        return int(self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class TextCNNClassifier(ClassifierMixin, _TextCNN):
    """Kim's convolutional sentence classifier.

    A parameter left at None takes the preset's value. Below, the first value is the default preset's and the second
    the paper's.

    Parameters
    ----------
    preset : {"default", "paper"}
        "default" is tuned for accuracy and speed. "paper" has Kim's own settings.
    variant : {"non-static", "static", "multichannel", "rand"}
        Whether the pretrained word vectors are tuned, frozen, or both at once; or random, which needs no download.
    vectors : str or path
        Where pretrained vectors come from: "auto", a Hugging Face id or folder, a vector file or a spaCy pipeline.
    filter_widths : list of int
        How many tokens the filters of each bank span: 1, 2 and 3; or 3, 4 and 5.
    num_filters : int
        Filters of each width: 128 (64 for two classes on small data), or 100.
    embedding_dim : int
        The size of a word vector: 128, or 300. Larger pretrained vectors are reduced to it.
    activation : {"relu", "tanh", "identity"}
        The function applied to each filter's response.
    padding : {"full", "same", "valid"}
        How far a filter may hang over the ends of a text.
    max_length : int
        Cut each text to this many tokens. By default nothing is cut.
    ngrams : int
        The longest n-gram of the linear model beside the network, from 0 (none) to 3: 3, or 0.
    dropout : float
        The share of the sentence vector dropped in training: 0.5 to 0.2 by the size of the data, or 0.5.
    token_dropout : float
        The share of tokens dropped in training: 0.1, or 0.
    label_smoothing : float
        The share of each label that is spread over all classes: 0.1, or 0.
    max_norm : float
        The limit on the L2 norm of each class's output weights, with 0 for none: 0, or 3.
    optimizer : {"adam", "adadelta"}
        Adam, or Adadelta.
    learning_rate : float
        The highest rate of the schedule: about 0.003 for Adam, and 1 for Adadelta.
    vector_rate : float
        The word vectors' learning rate, as a share of that: 0.04 to 0.4 by the number of classes, or 1.
    epochs : int
        Passes over the data: about 6, with more on small data and fewer on large; or 25.
    batch_size : int
        Texts in a step: 32 to 128 by the size of the data, or 50.
    dev_fraction : float
        The share of the rows held out to choose the epoch and calibrate, with 0 for none: 0.1.
    class_weight : "balanced" or dict
        A weight for each label. "balanced" gives every class the same total weight.
    teacher : str or path
        A sentence-transformers model to learn from during training, or "auto". It needs the `teacher` extra.
    warm_start : bool
        Let `fit` continue from the fitted or loaded model.
    random_state : int or numpy.random.RandomState
        The same seed and data give the same model. With None, each `fit` draws a new seed.
    n_jobs : int
        Threads. By default, every core that the process may use. Results do not depend on it.
    device : str
        "cpu"; or through PyTorch, "cuda", "cuda:N" or "torch-cpu".
    verbose : bool
        Show a progress bar during `fit`, in a terminal or a notebook.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The labels, in the order of the columns of `predict_proba`.
    model_ : Model
        The weights, the settings as they were used, and the record of training.
    """

    class_weight: str | dict[Any, float] | None = None

    @property
    def classes_(self) -> np.ndarray:
        return self._model.labels.array

    def predict(self, X: Any, min_confidence: float = 0.0) -> Any:
        """Labels, in the form in which `fit` got them.

        With `min_confidence`, a doubtful or empty text gets None, and a doubtful label is left out of its list.
        """
        return self._model.predict(self._texts(X), min_confidence, self.n_jobs, self.device)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, of shape (texts, classes), in the order of `classes_`."""
        return self._model.probabilities(self._texts(X), self.n_jobs, self.device)

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits, (texts, classes). For two classes, as scikit-learn requires: the second's log-odds, (texts,)."""
        logits = self._model.logits(self._texts(X), self.n_jobs, self.device)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 and not self._model.labels.multi_label else logits

    def explain(self, text: str, label: Any = None) -> Explanation:
        """The phrases that push one text towards and against `label`, or else its likeliest label."""
        return explain(self._model, text, label)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. For multi-label data, the share of texts whose whole set of labels is right."""
        texts, targets = as_texts(self._texts(X)), as_targets(y, self._model.labels)
        check_paired(texts, targets)
        decisions = self._model.decide(texts, n_jobs=self.n_jobs, device=self.device)
        # `predict` gives an empty text a label too, as scikit-learn expects, so that label is scored.
        decisions = replace(decisions, answered=np.ones(len(texts), bool))
        return float(np.average(all_right(decisions, targets), weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class TextCNNRegressor(RegressorMixin, _TextCNN):
    """The same network, predicting a number such as a rating or a quality score.

    It takes the parameters of `TextCNNClassifier`, except `class_weight`. Predictions lie between the lowest and the
    highest score that it was trained on. `score` gives R², as for any scikit-learn regressor.

    Attributes
    ----------
    model_ : Model
        The weights, the settings as they were used, and the record of training.
    """

    def predict(self, X: Any) -> np.ndarray:
        """A score for each text."""
        return self._model.predict(self._texts(X), 0.0, self.n_jobs, self.device)

    def explain(self, text: str) -> Explanation:
        """The phrases that raise and lower one text's score."""
        return explain(self._model, text)


def load(path: str | os.PathLike[str]) -> Any:
    """A fitted `TextCNNClassifier` or `TextCNNRegressor` from a model file, with the parameters of its training."""
    model = load_model(path)
    record, regression = model.record, model.labels.form == SCORE
    preset = asdict(Settings.of(model.settings.preset, classes=model.labels.classes, rows=record.rows))
    parameters = {name: value for name, value in asdict(model.settings).items() if value != preset[name]}
    if (class_weight := record.class_weight) is not None:
        parameters["class_weight"] = class_weight if isinstance(class_weight, str) else dict(class_weight)
    kind = TextCNNRegressor if regression else TextCNNClassifier
    estimator = kind(**parameters, preset=model.settings.preset, random_state=record.seed)
    estimator.model_ = model
    return estimator


def _texts(X: Any, columns: dict[str, Any]) -> Any:
    return frames.texts_as_in_training(X, columns.get("text", ())) if frames.is_frame(X) else X
