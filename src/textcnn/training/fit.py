"""From labelled rows to a calibrated model."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from textcnn._utils.threads import map_in_threads, meanwhile, thread_count
from textcnn.backends import Examples, check_device
from textcnn.errors import TextCNNError
from textcnn.model import Model, Record
from textcnn.model.model import Origins, report_cuts, shortened
from textcnn.ngrams.fitting import NgramCounts, merged, rescaled
from textcnn.ngrams.lookup import Voter
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.settings import Settings
from textcnn.training import recipe, warm_start
from textcnn.training.augmentation import with_typos
from textcnn.training.calibration import calibration_for
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job, Outcome, train
from textcnn.training.splits import dev_rows, duplicate_groups
from textcnn.vectors.embedding import Embedding, embedding_for
from textcnn.weights import Weights

# For the default preset:
MAX_DEV_ROWS = 5000  # More would say little more.
SMALL_ROWS = 50_000  # Up to here, training is repeated with the dev rows put back,
SMALL_TOKENS = 2_000_000  # and up to here it also sees copies of the texts with typos.
TYPO_COPIES = 3


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in training, with the best epoch so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


def fit(
    rows: TrainingRows,
    settings: Settings,
    job: Job,
    dev: TrainingRows | None = None,
    start: Model | None = None,
    embedding: Embedding | None = None,
) -> Model:
    """Train anew, or on from `start`. An `embedding` that was made for these rows saves making it again."""
    check_device(job.device)
    labels = rows.targets.labels
    if dev and dev.targets.labels != labels:
        raise TextCNNError(
            f"The dev rows have labels that the training rows lack: {dev.targets.labels.names[len(labels) :]}."
        )
    if not embedding:
        embedding = warm_start.continued_embedding(start, rows, job) if start else seeded_embedding(rows, settings, job)
    source = "auto" if settings.vectors == "auto" else embedding.source
    settings = replace(settings, embedding_dim=embedding.vectors.shape[1], vectors=source)
    rng, bias = np.random.default_rng(job.seed), recipe.starting_bias(rows.targets)
    if start:
        first = warm_start.continued_weights(start, embedding.vectors, bias, settings)
        rows = warm_start.rebalanced(rows, start)
    else:
        first = recipe.starting_weights(embedding.vectors, bias, settings, rng)

    everything = _examples(rows, embedding, settings, job)
    if not len(everything.tokens.ids):
        raise TextCNNError("Every text is empty, so there is nothing to learn from. Is it the right column?")
    held = np.zeros(len(rows), bool) if dev else held_out(rows, settings, rng)
    checking = _examples(dev, embedding, settings, job) if dev else everything.take(np.flatnonzero(held))
    copies = [everything, *_with_typos(everything, rows, embedding, settings, rng, job)]
    pace = warm_start.pace_of(rows, start, job) if start else 1
    outcome = _train_network(first, copies, held, checking, settings, pace, rng, job)
    ngrams, votes = _ngrams(everything, held, checking, first, settings, start, rng, job.n_jobs)

    if start and warm_start.keeps_calibration(start, len(checking)):
        (blend, thresholds), dev_size = warm_start.calibration_of(start, len(labels)), start.record.dev_rows
    else:
        (blend, thresholds), dev_size = calibration_for(outcome.dev_logits, votes, checking), len(checking)
    weights = blend.into(outcome.whole(first))
    record = Record(
        embedding.source, embedding.coverage, max(len(rows), start.record.rows if start else 0), dev_size, job.seed,
        outcome.curve, outcome.best_epoch, blend.temperature, blend.vote_weight, blend.shift,
    )  # fmt: skip
    model = Model(
        embedding.tokenizer, weights, labels, settings, record, rescaled(ngrams, blend.vote_weight),
        thresholds, _origins(first, weights, outcome.tokens, start), link=blend.link,
    )  # fmt: skip
    if outcome.interrupted:
        raise Interrupted(model)
    return model


def _train_network(
    first: Weights, copies: list[Examples], held: np.ndarray, checking: Examples,
    settings: Settings, pace: float, rng: np.random.Generator, job: Job,
) -> Outcome:  # fmt: skip
    """The curve, the best epoch and the dev logits always come from the run that left out the `held` rows."""
    kept = np.flatnonzero(~held)
    settings = recipe.adapted(settings, len(kept), pace)
    job.note(
        "Training on %s rows and %d classes, with %s dev rows.", f"{len(kept):,}", first.classes, f"{len(checking):,}"
    )
    examples, seed = Examples.join(copies), rng.integers(2**32)

    def on_kept_rows(job: Job) -> Outcome:
        return train(first, examples, checking or None, settings, rng, job, None, len(copies), kept)

    def on_all_rows(job: Job, epochs: int | None = None) -> Outcome:
        own, quietly = np.random.default_rng(seed), replace(job, quiet=True)
        return train(first, examples, None, settings, own, quietly, epochs, len(copies))

    if not (settings.preset == "default" and held.any() and len(held) <= SMALL_ROWS):
        return on_kept_rows(job)
    with ExitStack() as stack:
        # The last epoch is usually the best, so the second run starts at once. Two runs use cores better than one.
        threads, ahead = thread_count(job.n_jobs), None
        if threads > 1 and job.device == "cpu":
            spare = replace(job, n_jobs=threads // 2)
            ahead = stack.enter_context(meanwhile(lambda check: on_all_rows(replace(spare, progress=check))))
        outcome = on_kept_rows(replace(job, n_jobs=threads - threads // 2) if ahead else job.part(0, 0.5))
        if outcome.interrupted:
            return outcome
        job.note("The model is trained on all %s rows, to epoch %d.", f"{len(held):,}", outcome.best_epoch)
        with suppress(KeyboardInterrupt):
            if ahead and outcome.best_epoch == settings.epochs:
                final = ahead()
            else:
                stack.close()
                final = on_all_rows(job.part(0.5, 1), outcome.best_epoch)
            if not final.interrupted:
                return replace(outcome, weights=final.weights, tokens=final.tokens)
    return replace(outcome, interrupted=True)


def _with_typos(
    clean: Examples, rows: TrainingRows, embedding: Embedding, settings: Settings, rng: np.random.Generator, job: Job
) -> Iterator[Examples]:
    if settings.preset == "default" and len(clean.tokens.ids) <= SMALL_TOKENS:
        for _ in range(TYPO_COPIES):
            tokens = embedding.tokenizer.encode(with_typos(rows.texts, rng), job.n_jobs)
            yield replace(clean, tokens=shortened(tokens, settings.max_length)[0])


def _examples(rows: TrainingRows, embedding: Embedding, settings: Settings, job: Job) -> Examples:
    tokens, cut = shortened(embedding.tokenizer.encode(rows.texts, job.n_jobs), settings.max_length)
    report_cuts(cut, settings.max_length)
    return Examples(
        tokens, rows.targets.rows, rows.weights, rows.targets.labels.multi_label, embedding.tokenizer.unknown
    )


def held_out(rows: TrainingRows, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    most = MAX_DEV_ROWS / len(rows) if settings.preset == "default" else 1
    return dev_rows(duplicate_groups(rows.texts), rows.targets, min(settings.dev_fraction, most), rng)


def seeded_embedding(rows: TrainingRows, settings: Settings, job: Job) -> Embedding:
    return embedding_for(rows.texts, settings, np.random.default_rng([job.seed, 1]), job.n_jobs)


def _ngrams(
    everything: Examples, held: np.ndarray, checking: Examples, weights: Weights,
    settings: Settings, start: Model | None, rng: np.random.Generator, n_jobs: int | None,
) -> tuple[Ngrams | None, np.ndarray]:  # fmt: skip
    """The votes counted on all rows; and what the dev rows get from those counted without them."""
    votes = np.zeros((len(checking), weights.classes), np.float32)
    if not settings.ngrams or len(weights.vectors) >= 2**ID_BITS:
        return None, votes
    counts = NgramCounts(everything, weights.classes, settings.ngrams, rng)
    subsets = [~held, np.ones_like(held)] if held.any() else [~held]
    ngrams = map_in_threads(counts.votes, subsets, n_jobs)
    if start and (earlier := rescaled(start.ngrams, 1 / start.record.vote_weight)):
        says = np.where(np.arange(weights.classes) < len(start.labels), warm_start.say_of(len(held), start), 1)
        ngrams = [merged(each, says, earlier, everything.multi_label) for each in ngrams]
    return ngrams[-1], Voter(ngrams[0], weights.classes).add_to(votes, checking.tokens)


def _origins(first: Weights, last: Weights, tokens: np.ndarray, start: Model | None) -> Origins:
    """A continued model keeps the earliest values."""
    moved = tokens[(first.vectors[tokens] != last.vectors[tokens]).any(axis=1)].astype(np.int32)
    if not (start and start.origins):
        return Origins(moved, first.vectors[moved])
    ids, index = np.unique(np.concatenate([start.origins.ids, moved]), return_index=True)
    return Origins(ids, np.concatenate([start.origins.vectors, first.vectors[moved]])[index])
