from typing import TYPE_CHECKING, Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Reading, Verbatim
from textcnn.cli.rows import column_of, rows_for

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.metrics import Decisions


def predict(
    model_path: ModelPath,
    data: OptionalData = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", help=".csv, .tsv, .xlsx, .jsonl or .parquet. [default: CSV on standard output]"),
    ] = None,
    top_k: Annotated[int, Option(min=1, help="Also give the runners-up, to this rank.")] = 1,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Leave rows below this confidence unlabelled.")] = 0.0,
    verbatim: Verbatim = False,
    *,
    reading: Reading,
    machine: Machine,
) -> None:
    """Label texts: your columns, plus prediction and confidence."""
    from textcnn.data import open_output
    from textcnn.data.arrays import strings
    from textcnn.model import load_model

    model = load_model(model_path)
    names = strings(model.labels.as_text.names)
    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        for rows in rows_for(data, reading, model):
            decisions = model.decide(rows.texts, top_k, min_confidence, machine.threads, machine.device)
            out.write(rows.table, _columns(decisions, names))


def _columns(decisions: "Decisions", names: "pa.Array") -> dict[str, "pa.Array"]:
    import numpy as np
    import pyarrow as pa

    columns = {}
    for rank in range(decisions.best.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"prediction{suffix}"] = names.take(column_of(decisions.best[:, rank], decisions.answered))
        columns[f"confidence{suffix}"] = column_of(decisions.confidence[:, rank])
    if decisions.chosen is not None:
        ends = np.append(0, decisions.chosen.sum(axis=1).cumsum()).astype(np.int32)
        chosen = names.take(column_of(decisions.chosen.nonzero()[1]))
        ranked = {"prediction_1": columns["prediction"]} if decisions.best.shape[1] > 1 else {}
        columns |= {"prediction": pa.ListArray.from_arrays(column_of(ends), chosen), **ranked}
    return columns
