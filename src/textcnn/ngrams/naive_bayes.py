"""Log-count ratios: what counts alone say of each n-gram and class."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from textcnn.backends import Examples
from textcnn.heads.softmax import softmax
from textcnn.ragged import Ragged

MIN_TEXTS = 2  # An n-gram of one text alone would put that text's own words into the model.
_DENSE_CLASSES = 4  # Up to so many, a product with a dense matrix is the faster.
_SAMPLE_ROWS, _SAMPLE_SCORES = 2000, 1 << 20  # A larger sample gains nothing on dev data.


class Counts:
    """`ngram`, `label` and `count` have an entry for each n-gram and class that occur together, n-gram by n-gram.

    The tokens of `rows` are n-grams, of which only those marked in `usable` are counted.
    """

    def __init__(self, rows: Examples, usable: np.ndarray, classes: int, rng: np.random.Generator) -> None:
        self._usable, self._size = usable, max(len(rows), 1)
        holds = _matrix(rows.tokens, np.ones(len(rows.tokens.ids), np.float32), len(usable))
        labels = _matrix(rows.labels, rows.row_weights[rows.labels.row_of_each] * rows.targets.shares, classes)
        self.rows_with = np.bincount(rows.tokens.ids, minlength=len(usable))
        self._priors = labels.sum(axis=0) / self._size
        self.log_priors = np.log(self._priors + 1 / self._size)
        counts = (holds.T.tocsr() @ labels).tocoo()
        kept = usable[counts.row]
        self.ngram, self.label, self.count = counts.row[kept], counts.col[kept], counts.data[kept]
        self._sample = np.sort(rng.permutation(len(rows))[: min(_SAMPLE_ROWS, _SAMPLE_SCORES // classes)])
        self._rows, self._holds = rows, holds[self._sample]

    def keep(self, pairs: np.ndarray) -> None:
        self.ngram, self.label, self.count = self.ngram[pairs], self.label[pairs], self.count[pairs]

    @property
    def classes(self) -> Ragged:
        """Those of each n-gram."""
        return Ragged.from_lengths(self.label, np.bincount(self.ngram, minlength=len(self._usable)))

    def idf(self, less: int = 0) -> np.ndarray:
        """Of each pair's n-gram: its inverse document frequency, from 0 to 1, were it in so many rows `less`."""
        rows = self.rows_with - less
        return ((rows >= MIN_TEXTS) * (1 - np.log(np.maximum(rows, 1)) / np.log(self._size + 1)))[self.ngram]

    def sums(self, by_pair: np.ndarray) -> np.ndarray:
        """(rows, classes): over the n-grams of each row in a fixed sample."""
        weights = _matrix(self.classes, by_pair, len(self._priors))
        if len(self._priors) <= _DENSE_CLASSES:
            return self._holds @ weights.toarray()
        return (self._holds @ weights).toarray()

    def lift(self) -> np.ndarray:
        """With several labels a text: the log of how much likelier the n-gram makes the label, shrunk if rare."""
        ratios = (self.count / self._priors[self.label] + 5) / (self.rows_with[self.ngram] + 5)
        return np.maximum(0, np.log(ratios)) * self.count / (self.count + 1) * self.idf()

    def naive_bayes(self, values: np.ndarray) -> np.ndarray:
        """The log-likelihood, up to a constant for each n-gram. One pseudo-count is shared by class size.

        That favours the classes with most text, which have met most n-grams by chance. Each n-gram errs only a little,
        but all the same way, so on a long text the errors can outweigh the signal. A factor for each class levels
        them: the one that does best when each row is scored, times its entry in `values`, as if it were not counted.
        """
        shares = (np.bincount(self.label, self.count) / max(self.count.sum(), 1e-9))[self.label]
        ratios = np.log1p(self.count / shares) * self.idf() ** 2
        if not len(ratios):
            return ratios
        (rows, labels), weights, damping = self._rows.targets.places, self._rows.row_weights, self.idf(less=1) ** 2
        mass = self._rows.targets.shares  # Where that is below 1, a row is left out in that part.
        row_weight = np.bincount(labels, weights[rows] * mass) / np.maximum(np.bincount(labels, mass), 1e-9)
        scores, own = (
            self.sums(np.log1p(np.maximum(self.count - less, 0) / shares) * damping)
            for less in (0, row_weight[self.label])
        )
        truth = self._rows.targets.take(self._sample).dense(len(self._priors))
        scores = (scores + truth * (own - scores)) * values[self._sample, None]
        factors = class_factors(scores, truth, weights[self._sample], self.log_priors)
        return ratios * factors[self.label]


def _matrix(rows: Ragged, entries: np.ndarray, columns: int) -> sparse.csr_array:
    return sparse.csr_array((entries, rows.ids, rows.offsets), (len(rows), columns))


def class_factors(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, log_priors: np.ndarray) -> np.ndarray:
    """A factor near 1 for each column of the scores, under which they best predict `truth`, of the same shape."""
    if not (spread := scores.std(axis=1).mean()) > 1e-9:
        return np.ones(len(log_priors))
    scores, (rows, _) = (scores / spread).astype(np.float32), (places := truth.nonzero())
    # A point is the log of a sharpness, then a number for each class, of which 1 moves its scores by about one spread.
    step = 1 / np.sqrt(np.square(scores, dtype=np.float64).mean())

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        terms = scores * np.exp(point[0] + step * point[1:]).astype(np.float32)
        probabilities = softmax(terms + log_priors.astype(np.float32))
        loss = -(weights[rows] * truth[places] * np.log(probabilities[places], dtype=np.float64)).sum()
        by_class = np.einsum("i,ij,ij->j", weights, probabilities - truth, terms).astype(np.float64)
        return loss + (point**2).sum() / 2, np.append(by_class.sum(), step * by_class) + point

    start = np.zeros(1 + len(log_priors))
    result = minimize(loss_and_gradient, start, jac=True, bounds=[(-8, 8)] * len(start), options={"ftol": 1e-5})
    return np.exp(step * result.x[1:])
