from typing import TYPE_CHECKING, Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Verbatim
from textcnn.cli.reading import Reading, for_all_rows, rows_for

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Rows
    from textcnn.heads import Decisions
    from textcnn.model import Model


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

    def label(rows: "Rows") -> tuple["pa.Table", dict[str, "pa.Array"], bool]:
        decisions = model.decide(rows.texts, top_k, min_confidence, machine.threads, machine.device)
        columns = decision_columns(decisions, names)
        if explain:
            columns["explanation"] = _phrases(model, rows.texts, decisions)
        return rows.table, columns, rows.steady

    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        batches = rows_for(data, reading, model, records=out.takes_records)
        for_all_rows(data, batches, label, lambda batch: out.write(*batch), machine.threads)


def _phrases(model: "Model", texts: "pa.Array", decisions: "Decisions") -> "pa.Array":
    import numpy as np

    from textcnn.data.arrays import from_numpy, strings
    from textcnn.explain.phrases import strongest_phrases

    phrases = strongest_phrases(model, texts, decisions)
    return strings(phrases).take(from_numpy(np.arange(len(phrases)), np.fromiter(map(bool, phrases), bool)))
