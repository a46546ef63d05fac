"""The state that a fit starts from: random filters over pretrained vectors, or an earlier model."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from textcnn.backends import Examples
from textcnn.heads import head_for
from textcnn.model.model import Origins
from textcnn.ngrams.fitting import merged
from textcnn.ngrams.table import Ngrams
from textcnn.settings import Settings
from textcnn.training.calibration import Calibration
from textcnn.training.copies import duplicate_groups
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job
from textcnn.training.recipe import starting_weights
from textcnn.vectors.embedding import Embedding, embedding_for
from textcnn.weights import Weights


@dataclass(frozen=True)
class Initial:
    """The defaults are those of a new model."""

    embedding: Embedding
    weights: Weights
    calibration: Calibration
    min_dev_rows: float = 1  # With fewer, that calibration is kept.
    rows: int = 0  # Those that it has learned from.
    rate_scale: float = 1.0
    row_scales: np.ndarray | float = 1.0  # The rows' weights in training are multiplied by these.
    replay: Examples | None = None  # Trained on beside the rows, in every run.
    ngrams: Ngrams | None = None  # Uncalibrated. New weights join them,
    ngram_scales: np.ndarray | None = None  # each multiplied by its class's entry here.
    origins: Origins | None = None
    familiarity: np.ndarray | None = None

    def prepared(self, examples: Examples) -> Examples:
        """With their weights scaled, and the replayed rows after them."""
        if self.replay is None:
            return examples
        scaled = replace(examples, row_weights=(examples.row_weights * self.row_scales).astype(np.float32))
        return Examples.join([scaled, self.replay])

    def joined(self, ngrams: Ngrams) -> Ngrams:
        if self.ngrams is None or self.ngram_scales is None:
            return ngrams
        return merged(ngrams, self.ngram_scales, self.ngrams, self.calibration.head.multi_label)

    def familiarity_after(self, new: np.ndarray, rows: int) -> np.ndarray:
        """What was familiar stays so. If the earlier model kept no record of that, fewer rows cannot make one."""
        if self.familiarity is None or (len(self.familiarity) == 1 and rows >= self.rows):
            return new
        if len(self.familiarity) == 1:
            return self.familiarity
        return np.maximum(new, np.append(self.familiarity, new[len(self.familiarity) :])[: len(new)])

    def origins_after(self, trained: Weights, tokens: np.ndarray) -> Origins:
        """The earliest values of the vectors that have moved."""
        first = self.weights.vectors
        moved = tokens[(first[tokens] != trained.vectors[tokens]).any(axis=1)].astype(np.int32)
        if not self.origins:
            return Origins(moved, first[moved])
        ids, index = np.unique(np.concatenate([self.origins.ids, moved]), return_index=True)
        return Origins(ids, np.concatenate([self.origins.vectors, first[moved]])[index])


def new_model(rows: TrainingRows, settings: Settings, embedding: Embedding, rng: np.random.Generator) -> Initial:
    head = head_for(rows.targets.labels)
    bias = head.starting_bias(rows.targets.counts, len(rows))
    return Initial(embedding, starting_weights(embedding.vectors, bias, settings, rng), Calibration(head))


def seeded_embedding(rows: TrainingRows, settings: Settings, job: Job) -> Embedding:
    texts, sources = vocabulary_texts(rows, settings)
    return embedding_for(texts, settings, np.random.default_rng([job.seed, 1]), job.n_jobs, sources)


def vocabulary_texts(rows: TrainingRows, settings: Settings) -> tuple[pa.LargeStringArray, np.ndarray | None]:
    """The labelled and unlabelled texts; and a number for each distinct one, if a word has to occur in two."""
    texts = rows.texts if rows.unlabelled is None else pa.concat_arrays([rows.texts, rows.unlabelled])
    if settings.recipe.keeps_rare_words:
        return texts, None
    return texts, rows.distinct if rows.unlabelled is None else duplicate_groups(texts)
