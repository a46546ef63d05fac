from typing import TYPE_CHECKING, Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Verbatim
from textcnn.cli.reading import Reading, for_all_rows
from textcnn.cli.terminal import say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Rows
    from textcnn.heads import Decisions
    from textcnn.model import Model

_Labelled = tuple["Rows", dict[str, "pa.Array"]]


def predict(
    model_path: ModelPath,
    data: OptionalData = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", help=".csv, .tsv, .xlsx, .jsonl or .parquet. [default: CSV on standard output]"),
    ] = None,
    top_k: Annotated[int, Option(min=1, help="Also give the runners-up, to this rank.")] = 1,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Leave rows below this confidence unlabelled.")] = 0.0,
    explain: Annotated[bool, Option("--explain", help="Add each row's strongest phrase for its label.")] = False,
    verbatim: Verbatim = False,
    *,
    reading: Reading,
    machine: Machine,
) -> None:
    """Label texts: your columns, plus prediction and confidence."""
    from textcnn.data import open_output
    from textcnn.data.arrays import strings
    from textcnn.deploy.columns import decision_columns
    from textcnn.model import load_model

    model = load_model(model_path)
    names = strings(model.labels.as_text.names)
    prefix = None

    def label(rows: "Rows", threads: int | None) -> _Labelled:
        decisions = model.decide(rows.texts, top_k, min_confidence, threads, machine.device)
        columns = decision_columns(decisions, names)
        if explain:
            columns["explanation"] = _phrases(model, rows.texts, decisions)
        return rows, columns

    def write(labelled: _Labelled) -> None:
        nonlocal prefix
        rows, columns = labelled
        prefix = _prefix(rows.table.column_names, list(columns), prefix) if top_k > 1 else ""
        out.write(rows.table, {prefix + name: column for name, column in columns.items()}, rows.steady)

    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        for_all_rows(data, reading, model, machine.threads, label, write)


def _prefix(own: list[str], added: list[str], earlier: str | None) -> str:
    """What keeps our names apart from the user's. The writer's way, `prediction_2`, would read as a runner-up."""
    from textcnn.data.names import fold

    taken, prefix = set(map(fold, own)), earlier or ""
    while clash := next((prefix + name for name in added if prefix + name in taken), None):
        if earlier is not None:
            raise TextCNNError(f"Later rows bring a column {clash!r}, as --top-k does. Rename it, or put them first.")
        prefix += "new_"
    if prefix and earlier is None:
        say(f"The data already has columns with the usual names, so those of the results start with {prefix!r}.")
    return prefix


def _phrases(model: "Model", texts: "pa.Array", decisions: "Decisions") -> "pa.Array":
    import numpy as np

    from textcnn.data.arrays import strings
    from textcnn.deploy.columns import column_of
    from textcnn.explain.phrases import strongest_phrases

    phrases = strongest_phrases(model, texts, decisions)
    return strings(phrases).take(column_of(np.arange(len(phrases)), np.fromiter(map(bool, phrases), bool)))
