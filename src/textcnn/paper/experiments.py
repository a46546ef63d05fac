"""The paper's results as plain records. Accuracies run from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from statistics import fmean, stdev
from typing import Any

from textcnn.paper.corpus import Corpus
from textcnn.paper.pretrained import Vectors
from textcnn.paper.protocol import FOLDS, Result, Run, Task
from textcnn.paper.published import TABLE_1, TABLE_2
from textcnn.paper.schedule import results_of
from textcnn.settings import Settings
from textcnn.training.loop import Job

Record = dict[str, Any]

REMOVALS: dict[str, dict[str, Any]] = {
    "dropout": {"dropout": 0},
    "max-norm": {"max_norm": 0},
    "both": {"dropout": 0, "max_norm": 0},
}


@dataclass(frozen=True)
class Study:
    corpora: Sequence[Corpus]
    variants: Sequence[str]
    pretrained: Vectors | None  # None if the only variant is rand.
    source: str
    seeds: int  # Runs for a data set that has its own test rows.
    epochs: int | None
    job: Job

    def statistics(self) -> list[Record]:
        """Table 1."""
        known = None if self.pretrained is None else set(self.pretrained)
        return [
            {"dataset": corpus.name, **corpus.statistics(known)._asdict()}
            | {"vectors": None if known is None else self.source, "paper": TABLE_1[corpus.name]._asdict()}
            for corpus in self.corpora
        ]

    def accuracies(self) -> list[Record]:
        """Table 2."""
        return [cell for (cell,) in self._cells([{}])]

    def regularization(self) -> list[Record]:
        """Table 2's cells, each with what its runs lose when dropout, the cap on the norm, or both are taken away."""
        return [
            cell | {"without": {name: _loss(cell, other) for name, other in zip(REMOVALS, others, strict=True)}}
            for cell, *others in self._cells([{}, *REMOVALS.values()])
        ]

    @cached_property
    def _tasks(self) -> dict[tuple[str, bool], Task]:
        """By data set, and by whether it starts from random vectors."""
        return {
            (corpus.name, rand): Task.of(corpus, None if rand else self.pretrained, self.source)
            for corpus, rand in product(self.corpora, {variant == "rand" for variant in self.variants})
        }

    def _runs(self, corpus: Corpus, variant: str, change: dict[str, Any]) -> list[Run]:
        task = self._tasks[corpus.name, variant == "rand"]
        settings = Settings.of("paper", variant=variant, epochs=self.epochs, **change)
        repeats = range(FOLDS if corpus.cross_validated else self.seeds)
        return [Run(task, settings, self.job.seed, repeat) for repeat in repeats]

    def _cells(self, changes: list[dict[str, Any]]) -> list[list[Record]]:
        """For each data set and variant, a record for each change to the paper's settings."""
        plan = [[self._runs(*cell, change) for change in changes] for cell in product(self.corpora, self.variants)]
        results = iter(results_of([run for cell in plan for runs in cell for run in runs], self.job))
        return [[self._record(runs[0], list(islice(results, len(runs)))) for runs in cell] for cell in plan]

    def _record(self, run: Run, results: list[Result]) -> Record:
        corpus, variant = run.task.corpus, run.settings.variant
        accuracies, paper = [result.accuracy for result in results], TABLE_2[variant][corpus.name]
        return {
            "dataset": corpus.name,
            "variant": variant,
            "accuracy": fmean(accuracies),
            "spread": _spread(accuracies),
            "paper": paper,
            "difference": fmean(accuracies) - paper,
            "vectors": None if variant == "rand" else self.source,
            "epochs": run.settings.epochs,
            "over": "folds" if corpus.cross_validated else "seeds",
            "accuracies": accuracies,
            "dev_accuracies": [result.dev_accuracy for result in results],
            "best_epochs": [result.epoch for result in results],
        }


def _spread(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def _loss(cell: Record, other: Record) -> Record:
    """Runs are compared in pairs, which share their rows, starting weights and order of batches."""
    losses = [own - without for own, without in zip(cell["accuracies"], other["accuracies"], strict=True)]
    spread = _spread(losses)
    return {
        "accuracy": other["accuracy"],
        "accuracies": other["accuracies"],
        "loss": fmean(losses),
        "standard_error": spread and spread / len(losses) ** 0.5,
    }
