import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn._utils.terminal import say
from textcnn.cli.options import Machine, ModelPath, OptionalData, Verbatim
from textcnn.cli.reading import Reading, for_all_rows, known_labels, rows_for
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.cli.shards import Results
    from textcnn.data import Rows
    from textcnn.heads import Decisions
    from textcnn.model import Model


def predict(
    model_path: ModelPath,
    data: OptionalData = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            help=".csv, .tsv, .xlsx, .jsonl or .parquet; or FOLDER/ for an output like each input. "
            "[default: CSV on standard output]",
        ),
    ] = None,
    top_k: Annotated[int, Option(min=1, help="Also give the runners-up, to this rank.")] = 1,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Leave rows below this confidence unlabelled.")] = 0.0,
    score: Annotated[str | None, Option(metavar="LABEL", help="Add this class's probability, as score.")] = None,
    min_score: Annotated[
        float | None, Option(help="Keep only the rows whose score, or predicted value, is at least this.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add each row's strongest phrase for its label.")] = False,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="Set aside the rows that cannot be read, in a file, and go on.")
    ] = False,
    verbatim: Verbatim = False,
    *,
    reading: Reading,
    machine: Machine,
) -> None:
    """Label texts: your columns, plus prediction and confidence."""
    from textcnn.data.arrays import from_numpy, strings
    from textcnn.data.writers.shards import is_folder
    from textcnn.deploy.columns import decision_columns, reaching
    from textcnn.model import load_model

    model = load_model(model_path)
    names = strings(known_labels(model.labels) or ())
    _check_filter(model, score, min_score)

    def label(rows: Rows) -> Results:
        decisions = model.decide(rows.texts, top_k, min_confidence, machine.threads, machine.device, score=score)
        read = len(rows.texts)
        if min_score is not None:
            kept = reaching(decisions, min_score)
            decisions, mask = decisions.take(kept), from_numpy(kept)
            rows = replace(
                rows, table=rows.table.filter(mask), texts=rows.texts.filter(mask) if explain else rows.texts[:0]
            )
        columns = decision_columns(decisions, names)
        if explain:
            columns["explanation"] = _phrases(model, rows.texts, decisions)
        return rows, columns, read

    job = _Job(model, model_path, data or [], reading, label, verbatim, skip_bad_rows, machine.threads)
    if output is not None and is_folder(output):
        options = {"top_k": top_k, "min_confidence": min_confidence, "score": score, "min_score": min_score}
        read, kept, bad, bad_path = job.to_folder(output, options | {"explain": explain, "verbatim": verbatim})
    else:
        read, kept, bad, bad_path = job.to_file(output)
    if min_score is not None:
        say(f"Kept {kept:,} of {read:,} rows ({kept / max(read, 1):.1%}).")
    if skip_bad_rows or bad:
        say(f"Bad rows set aside: {bad:,}, in {bad_path}" if bad else "No row was bad.")


def _check_filter(model: Model, score: str | None, min_score: float | None) -> None:
    classes = known_labels(model.labels)
    if classes is None and score is not None:
        raise TextCNNError("This model predicts a value, so it has no class for --score. Give --min-score alone.")
    if score is not None:
        model.class_of(score)
    if min_score is None:
        return
    if classes is not None and score is None:
        raise TextCNNError(f"--min-score needs the class to score. Add it, as in --score {classes[0]}.")
    if math.isnan(min_score) or (classes is not None and not 0 <= min_score <= 1):
        raise TextCNNError(f"--min-score must be a number, and for a probability lie from 0 to 1; got {min_score}.")


@dataclass(frozen=True)
class _Job:
    """Each method gives the rows read, kept and bad, and where the bad ones are."""

    model: Model
    model_path: str
    sources: list[str]
    reading: Reading
    label: Callable[[Rows], Results]
    verbatim: bool
    skip_bad_rows: bool
    threads: int | None

    def to_file(self, path: str | None) -> tuple[int, int, int, Path]:
        from textcnn._utils.files import unused_name
        from textcnn.data import open_output
        from textcnn.data.writers.bad_rows import open_bad_rows

        read = kept = 0
        bad_path = unused_name(Path("bad-rows.txt" if path in (None, "-") else f"{path}.bad-rows.txt"), "new")

        def write(results: Results) -> None:
            nonlocal read, kept
            rows, columns, count = results
            out.write(rows.table, columns, rows.steady)
            read, kept = read + count, kept + len(rows.table)

        inputs = [self.model_path, *(self.sources or ["-"])]
        with open_output(path, inputs, self.verbatim) as out, open_bad_rows(bad_path) as bad_rows:
            on_bad_row = bad_rows.add if self.skip_bad_rows else None
            batches = rows_for(self.sources, self.reading, self.model, records=out.takes_records, on_bad_row=on_bad_row)
            for_all_rows(self.sources, batches, self.label, write, self.threads)
        return read, kept, bad_rows.count, bad_path

    def to_folder(self, path: str, options: dict[str, Any]) -> tuple[int, int, int, Path]:
        import hashlib

        from textcnn.cli.shards import label_shards
        from textcnn.data.options import Request, SavedLayout
        from textcnn.data.readers.folders import BAD_ROWS
        from textcnn.data.writers.shards import ShardFolder

        with Path(self.model_path).open("rb") as file:
            recipe = {"model": hashlib.file_digest(file, "sha256").hexdigest(), **options, **asdict(self.reading)}
        saved = SavedLayout.load(self.model.record.columns or None)
        request = Request(self.reading.options, saved, known_labels(self.model.labels), False, True, records=True)
        folder = ShardFolder(path, self.sources or ["-"], request, recipe, self.verbatim)
        label_shards(folder, request, self.label, self.skip_bad_rows, self.threads)
        read, kept, bad = (sum(getattr(shard, count) for shard in folder.finished) for count in ("rows", "kept", "bad"))
        say(f"Finished {path}. Shards: {len(folder.finished):,}. Rows: {kept:,}.")
        return read, kept, bad, folder.path / BAD_ROWS


def _phrases(model: Model, texts: pa.Array, decisions: Decisions) -> pa.Array:
    import numpy as np

    from textcnn.data.arrays import from_numpy, strings
    from textcnn.explain.phrases import strongest_phrases

    phrases = strongest_phrases(model, texts, decisions)
    return strings(phrases).take(from_numpy(np.arange(len(phrases)), np.fromiter(map(bool, phrases), bool)))
