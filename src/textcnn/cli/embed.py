from typing import Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Verbatim
from textcnn.cli.reading import Reading, for_all_rows

_NUMBERS_AT_ONCE = 1 << 22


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

    from textcnn.data import Rows, open_output
    from textcnn.deploy.columns import column_of
    from textcnn.model import load_model

    model = load_model(model_path)
    features = model.weights.features

    def vectors_of(rows: Rows, threads: int | None) -> tuple[pa.Table, dict[str, pa.Array], bool]:
        numbers = column_of(model.embed(rows.texts, threads, machine.device).ravel())
        return rows.table, {"embedding": pa.FixedSizeListArray.from_arrays(numbers, features)}, rows.steady

    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        most = _NUMBERS_AT_ONCE // features
        for_all_rows(data, reading, model, machine.threads, vectors_of, lambda batch: out.write(*batch), most)
