"""The command line as a process: signals, encodings, and outputs that another program has open."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import textcnn, tickets, write_csv

from textcnn import load
from textcnn._utils.files import check_writable, replacing
from textcnn.errors import TextCNNError

posix = pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")


def writing(model_path, folder, hang_up):
    """A `predict` that has begun its output and waits for more rows."""
    process = subprocess.Popen(
        [sys.executable, "-m", "textcnn", "predict", model_path, "-o", folder / "out.csv"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hang_up),
    )
    process.stdin.write(b"my refund\n" * 10)
    process.stdin.flush()
    while not any(folder.iterdir()) and process.poll() is None:
        time.sleep(0.02)
    return process


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_draft_of_the_users_rows(model_path, tmp_path, name):
    with writing(model_path, tmp_path, signal.SIG_DFL) as process:
        time.sleep(0.1)
        process.send_signal(signal.Signals[name])
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == 128 + signal.Signals[name]
    assert not list(tmp_path.iterdir())


@posix
def test_a_hang_up_in_training_saves_the_best_model_although_nothing_can_be_printed(tmp_path):
    data = write_csv(tmp_path / "data.csv", *tickets())
    small = ["--variant", "rand", "--embedding-dim", "16", "--num-filters", "12", "--epochs", "5000", "--threads", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "textcnn", "train", data, "-o", tmp_path / "model", *small],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith(b"Epoch") for line in process.stderr)
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP
    assert load(tmp_path / "model").score(*tickets(seed=1)) > 0.5


@posix
def test_under_nohup_a_hang_up_is_ignored(model_path, tmp_path):
    with writing(model_path, tmp_path, signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0
    assert (tmp_path / "out.csv").read_text().count("billing") == 10


def test_piped_output_is_utf8_under_a_windows_code_page(model_path):
    result = textcnn("explain", model_path, "환불 please", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "환불" in result.stdout


def locked(*_):
    """What Windows answers for a file that Excel has open."""
    raise PermissionError(13, "Permission denied")


def test_an_output_that_is_open_elsewhere_is_refused_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "out.xlsx").touch()
    monkeypatch.setattr(Path, "open", locked)
    with pytest.raises(TextCNNError, match="another program has it open"):
        check_writable(tmp_path / "out.xlsx")


def test_the_result_is_kept_when_the_output_is_opened_during_the_work(tmp_path, monkeypatch):
    (tmp_path / "out.csv.gz").write_text("old")
    monkeypatch.setattr(Path, "replace", locked)
    for result in ("first", "second"):
        with (
            pytest.raises(TextCNNError, match=r"result is in .*-new\.csv\.gz"),
            replacing(tmp_path / "out.csv.gz") as draft,
        ):
            draft.write_text(result)
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"out.csv.gz": "old", "out-new.csv.gz": "first", "out-new-new.csv.gz": "second"}
