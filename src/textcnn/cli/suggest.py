from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from textcnn.cli.options import Data, Machine, ModelPath, Seed, Verbatim
from textcnn.cli.reading import Reading, for_all_rows, rows_for
from textcnn.cli.terminal import say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from textcnn.data import Rows
    from textcnn.model import Model

MAX_ROWS = 10_000


def suggest(
    model_path: ModelPath,
    data: Data,
    count: Annotated[int, Option("--count", "-n", min=1, max=MAX_ROWS, help="How many rows to suggest.")] = 200,
    output: Annotated[
        str | None,
        Option("--output", "-o", help=".xlsx, .csv, .tsv, .jsonl or .parquet. [default: CSV on standard output]"),
    ] = None,
    labelled: Annotated[
        list[str] | None, Option(metavar="DATA", help="Files whose rows are not to be suggested again. Repeatable.")
    ] = None,
    seed: Seed = 0,
    verbatim: Verbatim = False,
    *,
    reading: Reading,
    machine: Machine,
) -> None:
    """Pick the rows most worth labelling next: your columns, plus an empty label column."""
    import numpy as np

    from textcnn.data import open_output
    from textcnn.data.arrays import strings
    from textcnn.model import load_model
    from textcnn.training.loop import Job
    from textcnn.training.suggestions import doubts, suggestions

    model = load_model(model_path)
    label_names, shortlist = _label_names(model, reading), _Shortlist(count)
    # A name may be that of a column still to be added, so the reader is told of positions only.
    reading = replace(reading, label=[name for name in reading.label or () if name.isdecimal()])

    def scored(rows: Rows) -> tuple[Rows, np.ndarray, np.ndarray]:
        return rows, doubts(model, rows.texts, machine.threads, machine.device), _has_label(rows.table, label_names)

    with open_output(output, [model_path, *data, *(labelled or [])], verbatim) as out:
        _check_not_filled_in(output, model, label_names)
        # A file that is also DATA holds the very rows to choose from. Its labelled ones are left out as it is read.
        in_data = {Path(source).resolve() for source in data}
        if others := [source for source in labelled or [] if Path(source).resolve() not in in_data]:
            for rows in rows_for(others, replace(reading, sheet=None), model):
                shortlist.exclude(rows.texts)
        for_all_rows(data, rows_for(data, reading, model), scored, lambda each: shortlist.add(*each), machine.threads)
        table, texts, doubt = shortlist.result()
        if not len(texts):
            raise TextCNNError("There is no row to suggest: each is empty, has a label, or is in a --labelled file.")
        chosen = suggestions(model, texts, count, Job(seed, machine.threads, machine.device), doubt)
        own = np.setdiff1d(range(table.num_columns), _label_columns(table, label_names)).tolist()
        out.write(table.select(own).take(chosen), dict.fromkeys(label_names, strings([""] * len(chosen))))
    if len(chosen) < count:
        say(f"Only {len(chosen):,} distinct rows are left to label.")
    if output and output != "-":
        say(f"Wrote {len(chosen):,} rows to {output}. Fill in their labels, and add the file to `textcnn train`.")


@dataclass
class _Shortlist:
    """The most doubtful rows so far, so that memory does not grow with the unlabelled rows."""

    count: int
    excluded: set[int] = field(default_factory=set)
    parts: list[tuple[pa.Table, pa.Array, np.ndarray]] = field(default_factory=list)

    def exclude(self, texts: pa.Array) -> None:
        self.excluded.update(_keys(texts))

    def add(self, rows: Rows, doubt: np.ndarray, has_label: np.ndarray) -> None:
        self.exclude(rows.texts.filter(has_label))
        self.parts.append((rows.table, rows.texts, doubt))
        self.parts = [self.result()]

    def result(self) -> tuple[pa.Table, pa.Array, np.ndarray]:
        import numpy as np
        import pyarrow as pa

        from textcnn.data.arrays import conformed, merged_schema
        from textcnn.training.suggestions import candidates

        tables, parts, doubts = zip(*self.parts, strict=True)
        texts, doubt = pa.concat_arrays(parts), np.concatenate(doubts)
        if self.excluded:
            doubt[np.fromiter(map(self.excluded.__contains__, _keys(texts)), bool, len(texts))] = -1
        kept, schema = candidates(texts, doubt, self.count), merged_schema([table.schema for table in tables])
        batches = [conformed(batch, schema) for table in tables for batch in table.to_batches()]
        return pa.Table.from_batches(batches, schema).take(kept), texts.take(kept), doubt[kept]


def _keys(texts: pa.Array) -> list[int]:
    """The same for texts that differ only in case and spacing."""
    return [hash(" ".join(text.casefold().split())) for text in texts.to_pylist()]


def _label_names(model: Model, reading: Reading) -> list[str]:
    """As in the model's training file, so that the same options read both files."""
    from textcnn.data.options import SavedLayout

    saved = SavedLayout.load(model.record.columns or None)
    return [*(reading.label or (saved.labels if saved.layout == "header" else ()))] or ["label"]


def _label_columns(table: pa.Table, names: list[str]) -> list[int]:
    from textcnn.data.paths import position

    return [index for name in names if (index := position(name, table.column_names)) is not None]


def _has_label(table: pa.Table, names: list[str]) -> np.ndarray:
    import numpy as np
    import pyarrow.compute as pc

    from textcnn.data.arrays import as_text, contiguous

    filled = np.zeros(len(table), bool)
    for index in _label_columns(table, names):
        filled |= np.asarray(pc.match_substring_regex(as_text(contiguous(table[index])), r"[^\s\pZ\[\]]"))
    return filled


def _check_not_filled_in(output: str | None, model: Model, names: list[str]) -> None:
    """Repeating the last command must not cost the user an afternoon's labelling."""
    if not (output and Path(output).is_file() and Path(output).stat().st_size):
        return
    if any(_has_label(rows.table, names).any() for rows in rows_for([output], Reading(), model)):
        raise TextCNNError(f"Will not write over {output}: it holds labels. Choose another output name.")
