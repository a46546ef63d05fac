from typing import Annotated

from typer import Option

from textcnn.cli.options import Machine, ModelPath, OptionalData, Verbatim
from textcnn.cli.reading import Reading, for_all_rows, rows_for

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
    from textcnn.data.arrays import from_numpy
    from textcnn.model import load_model

    model = load_model(model_path)
    features = model.weights.features

    def vectors_of(rows: Rows) -> tuple[pa.Table, dict[str, pa.Array], bool]:
        numbers = from_numpy(model.embed(rows.texts, machine.threads, machine.device).ravel())
        return rows.table, {"embedding": pa.FixedSizeListArray.from_arrays(numbers, features)}, rows.steady

    with open_output(output, [model_path, *(data or ["-"])], verbatim) as out:
        most = _NUMBERS_AT_ONCE // features
        batches = (
            rows.slice(start, most)
            for rows in rows_for(data, reading, model, records=out.takes_records)
            for start in range(0, len(rows.texts) or 1, most)
        )
        for_all_rows(data, batches, vectors_of, lambda batch: out.write(*batch), machine.threads)
