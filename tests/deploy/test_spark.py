import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest
from pyspark.sql import SparkSession, functions
from support import tickets

from textcnn import TextCNNClassifier, TextCNNError
from textcnn.deploy.spark import with_predictions
from textcnn.model import save_model
from textcnn.targets import Labels

pytestmark = pytest.mark.skipif(
    not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java 17, and none is installed"
)
CONNECT_BYTES = 200_000
TEXTS = tickets(60, seed=1)[0]

# Spark forks its workers from this module. It records the loads and calls of models, and changes neither.
SPY = """
import os
from textcnn.model import Model
from pyspark.daemon import manager

def note(*words):
    with open({log!r}, "a") as file:
        print(os.getpid(), *words, file=file)

def load(model, state):
    vars(model).update(state)
    note("load", model.labels.names[0])

def decide(model, texts, top_k, min_confidence, n_jobs, real=Model.decide, **named):
    note("decide", model.labels.names[0], len(texts), n_jobs)
    return real(model, texts, top_k, min_confidence, n_jobs, **named)

Model.__setstate__, Model.decide = load, decide
manager()
"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("spark") / "log"


@pytest.fixture(scope="module")
def connect_port(free_port):
    return free_port()


@pytest.fixture(scope="module")
def spark(log, connect_port):
    """Two tasks at a time, with two cores each. It is also a Spark Connect server, with a low limit on messages."""
    (log.parent / "pyspark_spy.py").write_text(SPY.format(log=str(log)))
    settings = {
        "spark.task.cpus": 2,
        "spark.sql.execution.arrow.maxRecordsPerBatch": 7,
        "spark.python.daemon.module": "pyspark_spy",
        "spark.sql.warehouse.dir": str(log.parent),
        "spark.ui.enabled": False,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": connect_port,
        "spark.connect.grpc.maxInboundMessageSize": CONNECT_BYTES,
        "spark.connect.session.planCompression.threshold": -1,  # It finds the repeats only in a model this small.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # Starts sooner.
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(log.parent), prepend=os.pathsep)
        with SparkSession.builder.master("local[4]").config(map=settings).getOrCreate() as session:
            yield session


def test_rows_and_columns_stay_and_answers_are_those_of_python(spark, classifier):
    texts = [None] * 20 + ["", *TEXTS, None]
    rows = [(text, Decimal(index) / 4, date(2020, 1, 1), {"a": [index]}) for index, text in enumerate(texts)]
    frame = spark.createDataFrame(rows, "text string, `a.b` decimal(9, 2), day date, nested map<string, array<int>>")
    result = with_predictions(frame, classifier, top_k=2)
    assert result.columns == [*frame.columns, "prediction", "confidence", "prediction_2", "confidence_2"]
    got = result.collect()
    assert [row[:4] for row in got] == rows
    for row, probabilities in zip(got, classifier.predict_proba(texts), strict=True):
        first, second = (-probabilities).argsort()[:2]
        labels = classifier.classes_ if row.text else [None] * 3
        expected = labels[first], probabilities[first], labels[second], probabilities[second]
        assert row[4:] == ((None,) * 4 if row.text is None else pytest.approx(expected))


def test_each_worker_loads_once_predicts_once_and_uses_its_task_s_cores(spark, classifier, log):
    model = replace(classifier.model_, labels=Labels(("watched", "b", "c")))
    frame = spark.range(120, numPartitions=6).select(functions.lit("refund").alias("body"), "id")
    for _ in range(2):
        labelled = with_predictions(frame, model, functions.concat_ws(" ", "body", "id"))
        assert len(labelled.where("confidence > 0").collect()) == 120
    events = [line.split() for line in log.read_text().splitlines() if "watched" in line]
    loads, calls = ([event for event in events if event[1] == kind] for kind in ("load", "decide"))
    workers = {call[0] for call in calls}
    assert sorted(load[0] for load in loads) == sorted(workers)
    assert 2 <= len(workers) < 12 and str(os.getpid()) not in workers
    assert sum(int(call[3]) for call in calls) == 240 and {call[4] for call in calls} == {"2"}


def test_lists_of_integer_labels_a_threshold_and_a_taken_name(spark, multi_label_classifier):
    model = replace(multi_label_classifier.model_, labels=Labels((0, 7, 9), "lists"))
    texts = tickets(30, seed=2, multi_label=True)[0]
    frame = spark.createDataFrame([(text, "mine") for text in [*texts, None]], ["text", "Prediction"])
    got = with_predictions(frame, model, min_confidence=0.9).collect()
    assert [row.prediction_2 for row in got] == [*model.predict(texts, 0.9), None]
    assert {row.Prediction for row in got} == {"mine"}


def test_scores_and_a_minimum_score(spark, classifier, regressor):
    frame = spark.createDataFrame([(text,) for text in [None, "", *TEXTS]], "text string")
    for model, score, column, expected, least in (
        (classifier, "login", "score", classifier.predict_proba(TEXTS)[:, 1], 0.5),
        (regressor, None, "prediction", regressor.predict(TEXTS), 1),
    ):
        every = with_predictions(frame, model, score=score).collect()
        assert [row[column] for row in every] == [None, None, *map(pytest.approx, expected)]
        kept = with_predictions(frame, model, score=score, min_score=least).collect()
        assert kept == [row for row in every[2:] if row[column] >= least] and 0 < len(kept) < len(TEXTS)


def test_bytes_that_are_not_utf8_and_a_frame_with_no_rows(spark, classifier):
    result = with_predictions(spark.sql("select cast(concat(x'ff', binary(' refund')) as string) text"), classifier)
    assert result.select("prediction").first() == ("billing",)
    assert with_predictions(spark.createDataFrame([], "text string"), classifier).collect() == []


def test_mistakes_are_reported_before_any_job(spark, classifier):
    frame = spark.createDataFrame([("a",)], ["body"])
    with pytest.raises(TextCNNError, match="'text' among 'body'"):
        with_predictions(frame, classifier)
    with pytest.raises(TextCNNError, match="fitted classifier"):
        with_predictions(frame, TextCNNClassifier(), "body")
    with pytest.raises(TextCNNError, match="min_confidence"):
        with_predictions(frame, classifier, "body", min_confidence=2)
    with pytest.raises(TextCNNError, match="needs a label"):
        with_predictions(frame, classifier, "body", min_score=0.5)


@pytest.mark.usefixtures("spark")
def test_the_docs_example(examples):
    names = {}
    exec(examples("spark.md", "python")[0], names)
    assert [row.prediction for row in names["labelled"].collect()] == ["billing", "shipping", None]


CONNECT_CLIENT = """
import sys
from pyspark.sql import SparkSession
from textcnn.deploy.spark import with_predictions

spark = SparkSession.builder.remote(f"sc://127.0.0.1:{sys.argv[1]}").getOrCreate()
frame = spark.createDataFrame([("my refund",)], ["text"])
print(*with_predictions(frame, sys.argv[2], top_k=3).first()[1::2])
"""


@pytest.mark.usefixtures("spark")
def test_spark_connect_gets_the_model_once_for_all_columns(connect_port, classifier, tmp_path):
    model = replace(classifier.model_, record=replace(classifier.model_.record, vectors="x" * (CONNECT_BYTES // 2)))
    assert len(pickle.dumps(model)) < 0.9 * CONNECT_BYTES
    save_model(model, tmp_path / "model")
    command = [sys.executable, "-c", CONNECT_CLIENT, str(connect_port), tmp_path / "model"]
    ranked = classifier.classes_[(-classifier.predict_proba(["my refund"])[0]).argsort()]
    assert subprocess.check_output(command, text=True, timeout=120).split() == ranked.tolist()
