import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from textcnn._utils.terminal import escape_controls
from textcnn.cli.options import AsJson, Machine, Seed
from textcnn.cli.terminal import print_json, print_table, progress_bar, say
from textcnn.paper.published import DATASETS, chosen
from textcnn.settings import VARIANTS, Settings

if TYPE_CHECKING:
    from textcnn.paper.tables import Table


class Format(StrEnum):
    terminal = "terminal"
    markdown = "markdown"
    latex = "latex"
    json = "json"


class Experiment(StrEnum):
    accuracy = "accuracy"
    statistics = "statistics"
    regularization = "regularization"


def paper(
    data: Annotated[
        Path | None,
        Option(metavar="DIR", exists=True, file_okay=False, help="A folder with the data sets. [default: download]"),
    ] = None,
    dataset: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"{', '.join(DATASETS)}. Repeat for several. [default: all]")
    ] = None,
    variant: Annotated[
        list[str] | None,
        Option(metavar="V", help=f"{', '.join(VARIANTS)}. [default: all; for regularization, non-static]"),
    ] = None,
    vectors: Annotated[
        str | None,
        Option(help="A vector file, a spaCy pipeline, or a Hugging Face id or folder. [default: GoogleNews, 1.7 GB]"),
    ] = None,
    experiment: Annotated[
        Experiment, Option(help="Tables 1 and 2; Table 1 alone; or the effect of dropout and max-norm.")
    ] = Experiment.accuracy,
    seeds: Annotated[int, Option(min=1, max=1000, help="Runs for SST and TREC, which have no folds.")] = 3,
    epochs: Annotated[int | None, Option(help="Passes over the data. [default: the paper's 25]")] = None,
    seed: Seed = 0,
    form: Annotated[Format, Option("--format", help="How to print the tables.")] = Format.terminal,
    as_json: AsJson = False,
    *,
    machine: Machine,
) -> None:
    """Reproduce the results of Kim (2014). Finished runs are stored, so an interrupted table resumes."""
    began = time.monotonic()
    from textcnn.paper import tables
    from textcnn.paper.corpus import read_corpus
    from textcnn.paper.experiments import Study
    from textcnn.paper.pretrained import name_of, pretrained_vectors
    from textcnn.training.loop import Job

    usual = ["non-static"] if experiment is Experiment.regularization else VARIANTS
    names, variants = chosen(dataset or DATASETS, DATASETS, "data set"), chosen(variant or usual, VARIANTS, "variant")
    Settings.of("paper", epochs=epochs, vectors=vectors)  # Fail before any download.
    form = Format.json if as_json else form
    corpora, pretrained = [read_corpus(name, data) for name in names], None
    if variants != ["rand"]:
        with progress_bar("Downloading") as progress:
            pretrained = pretrained_vectors(vectors, corpora, data, progress)

    with progress_bar("Training") as progress:
        job = Job(seed, machine.threads, machine.device, progress)
        study = Study(corpora, variants, pretrained, name_of(vectors), seeds, epochs, job)
        measure, tabulate = {
            Experiment.accuracy: (study.accuracies, tables.accuracy_table),
            Experiment.statistics: (study.statistics, tables.statistics_table),
            Experiment.regularization: (study.regularization, tables.regularization_table),
        }[experiment]
        if experiment is Experiment.accuracy and form is not Format.json:
            _show(tables.statistics_table(study.statistics()), form)
        try:
            records = measure()
        except KeyboardInterrupt:
            say("Interrupted. The finished runs are stored: the same command goes on from here.")
            raise Exit(130) from None
    if form is Format.json:
        print_json(records)
    else:
        _show(tabulate(records), form)
    say(f"Took {time.monotonic() - began:,.0f} s.")


def _show(table: Table, form: Format) -> None:
    if form is Format.terminal:
        print(table.title)
        print_table(table.header, table.rows, table.left)
        text = "\n".join(table.notes)
    else:
        text = table.markdown() if form is Format.markdown else table.latex()
    print(escape_controls(text), end="\n\n", flush=True)
