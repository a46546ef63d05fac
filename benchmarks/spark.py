"""Labelling Parquet rows on local Spark, against the same model on the same texts in memory, on the same cores."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from corpora import load, unseen_english
from pyspark.sql import SparkSession, functions
from timing import best_of

from textcnn import TextCNNClassifier
from textcnn._utils.threads import thread_count
from textcnn.deploy.spark import with_predictions
from textcnn.model import load_model


def best_time(work):
    """Of three runs; the first also starts workers and fills caches."""
    return best_of(3, work=work)["work"]


def zeros(texts: pa.Array) -> pa.Array:
    return pa.array(np.zeros(len(texts), np.float32))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model file (default: train one on banking77)")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--cores", type=int, default=thread_count(None))
    options = parser.parse_args()
    rows, cores = options.rows, options.cores
    if options.model:
        model = load_model(options.model)
    else:
        model = TextCNNClassifier(random_state=0).fit(*load("banking77")[:2]).model_
    distinct = pa.array(unseen_english(), pa.large_string())
    texts = distinct.take(np.arange(rows) % len(distinct))
    print(f"{rows:,} rows of {texts.nbytes / rows - 8:.0f} bytes on average; {cores} cores")
    in_memory = best_time(lambda: model.decide(texts, n_jobs=cores))

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.driver.memory": "2g"}
    with (
        tempfile.TemporaryDirectory() as folder,
        SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate() as spark,
    ):
        source, target = str(Path(folder, "texts.parquet")), str(Path(folder, "labelled"))
        pq.write_table(pa.table({"id": np.arange(rows), "text": texts}), source, row_group_size=100_000)
        frame = spark.read.parquet(source)
        labelled = with_predictions(frame, model)
        idle = frame.withColumn("confidence", functions.arrow_udf(zeros, "float")("text"))
        times = {
            "In memory": in_memory,
            "Spark: read and label": best_time(lambda: labelled.write.format("noop").mode("overwrite").save()),
            "Spark: read, label and write": best_time(lambda: labelled.write.parquet(target, "overwrite")),
            "Spark: the same, with no model": best_time(lambda: idle.write.parquet(f"{target}-0", "overwrite")),
        }
        written = pq.read_table(target, columns=["id", "confidence"]).sort_by("id")["confidence"].to_numpy()
    expected = model.decide(distinct).confidence[:, 0]
    np.testing.assert_allclose(written, np.resize(expected, rows), atol=1e-6)

    print("| Work | Rows/s | Share of in-memory rate |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {rows / seconds:,.0f} | {in_memory / seconds:.2f} |")
    core_minutes = 1e9 / rows * times["Spark: read, label and write"] * cores / 60
    print("\n| Cores | Minutes for a billion rows |\n|---|---|")
    for count in (8, 32, 128):
        print(f"| {count} | {core_minutes / count:.1f} |")


if __name__ == "__main__":
    main()
