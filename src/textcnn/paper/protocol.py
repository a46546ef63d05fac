"""One run of the paper's protocol: split, train, keep the best epoch on the dev rows, and score the test rows once."""

from dataclasses import dataclass, replace
from functools import cached_property

import joblib
import numpy as np

from textcnn.backends import open_scorer
from textcnn.errors import TextCNNError
from textcnn.paper.corpus import DEV, TEST, TRAIN, Corpus
from textcnn.paper.pretrained import Vectors
from textcnn.settings import PRESETS, Settings
from textcnn.targets import is_among
from textcnn.training.loop import Job, train
from textcnn.training.recipe import starting_weights
from textcnn.vectors.embedding import random_vectors
from textcnn.vectors.reduction import SPREAD, fitted_to_size

FOLDS = 10


@dataclass(frozen=True)
class Task:
    """A data set, with the pretrained vectors of those tokens that have one."""

    corpus: Corpus
    tokens: np.ndarray  # int64 (found,)
    vectors: np.ndarray  # float16 (found, dim)
    spread: float

    @classmethod
    def of(cls, corpus: Corpus, pretrained: Vectors | None, source: str) -> Task:
        settings = PRESETS["paper"]
        if pretrained is None:
            return cls(corpus, np.zeros(0, np.int64), np.zeros((0, settings.embedding_dim), np.float16), SPREAD)
        found = {token: pretrained[word] for token, word in enumerate(corpus.words, 1) if word in pretrained}
        if not found:
            raise TextCNNError(f"The vectors of {source} hold no word of {corpus.name}. Use English ones.")
        return cls(
            corpus,
            np.array(list(found)),
            *fitted_to_size(np.stack(list(found.values())), source, settings.embedding_dim),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Of every number that a run takes from here."""
        corpus = self.corpus
        return joblib.hash((corpus.name, corpus.examples, corpus.parts, self.tokens, self.vectors, self.spread))

    def starting_vectors(self, rng: np.random.Generator) -> np.ndarray:
        """Words without a pretrained vector get a random one of the same variance."""
        vectors = random_vectors(1 + len(self.corpus.words), self.vectors.shape[1], self.spread, rng)
        vectors[self.tokens], vectors[self.corpus.examples.blank] = self.vectors, 0
        return vectors


@dataclass(frozen=True)
class Run:
    task: Task
    settings: Settings
    seed: int
    repeat: int  # The fold; or, where the test rows are given, which of several trainings.


@dataclass(frozen=True)
class Result:
    accuracy: float
    dev_accuracy: float
    epoch: int


def split(corpus: Corpus, seed: int, repeat: int, dev_fraction: float) -> np.ndarray:
    """Each row's part, the same for every variant. As the author's, folds heed neither labels nor repeated texts."""
    parts = corpus.parts.copy()
    if corpus.cross_validated:
        parts[np.random.default_rng(seed).permutation(len(parts)) % FOLDS == repeat] = TEST
    if DEV not in parts:
        rows = np.random.default_rng([seed, repeat, 1]).permutation(np.flatnonzero(parts == TRAIN))
        parts[rows[: round(dev_fraction * len(rows))]] = DEV
    return parts


def perform(run: Run, job: Job) -> Result:
    corpus, settings = run.task.corpus, run.settings
    parts = split(corpus, run.seed, run.repeat, settings.dev_fraction)
    training, dev, test = (corpus.examples.take(np.flatnonzero(parts == part)) for part in (TRAIN, DEV, TEST))
    vector_rng, rng = np.random.default_rng([run.seed, run.repeat, 2]).spawn(2)
    vectors = run.task.starting_vectors(vector_rng).astype(np.float32)
    start = starting_weights(vectors, np.zeros(corpus.classes, np.float32), settings, rng)
    outcome = train(start, training, dev, settings, rng, replace(job, quiet=True))
    if outcome.interrupted:
        raise KeyboardInterrupt
    predicted = open_scorer(outcome.whole(start), job.device).logits(test.tokens).argmax(axis=1)
    dev_accuracy = outcome.curve[outcome.best_epoch - 1].dev_score or 0.0
    return Result(float(is_among(predicted, test.labels).mean()), dev_accuracy, outcome.best_epoch)
