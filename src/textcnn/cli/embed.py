from typing import Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Reading, Verbatim
from textcnn.cli.rows import rows_for

_NUMBERS_AT_ONCE = 1 << 23


def embed(
    model_path: ModelPath,
    data: OptionalData = None,
    *,
    output: Annotated[
        str, Option("--output", "-o", help=".npy for the matrix alone; .parquet, .jsonl, .csv, .tsv, .xlsx.")
    ],
    verbatim: Verbatim = False,
    reading: Reading,
    machine: Machine,
) -> None:
    """Write each text's sentence vector."""
    import pyarrow as pa

    from textcnn.data import open_output
    from textcnn.deploy.columns import column_of
    from textcnn.model import load_model

    model = load_model(model_path)
    size = _NUMBERS_AT_ONCE // model.weights.features
    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        for rows in rows_for(data, reading, model):
            for start in range(0, len(rows.texts) or 1, size):
                vectors = model.embed(rows.texts.slice(start, size), machine.threads, machine.device)
                column = pa.FixedSizeListArray.from_arrays(column_of(vectors.ravel()), model.weights.features)
                out.write(rows.table.slice(start, size), {"embedding": column})
