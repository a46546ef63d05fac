import io
import sys

import pytest

from textcnn._utils import terminal
from textcnn._utils.terminal import progress_bar, say

Terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})
Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_bar_shows_its_stage_and_the_time_left_and_makes_room_for_messages(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress_bar("Training") as bar:
        bar(0.25)
        say("A notice.")
        bar.title = "Calibrating\x1b[2J"
        bar(0.5)
    drawn = sys.stderr.getvalue().split("\r")
    assert any(line.startswith("Training  25%") for line in drawn)
    assert any(line.startswith(r"Calibrating\x1b[2J  50%") and "00:00 left" in line for line in drawn)
    assert "A notice.\n" in drawn


def test_a_log_gets_progress_only_when_forced_and_then_a_few_lines(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: clock[0])
    for force in (False, True):
        clock[0] = 0
        with progress_bar("Training", force) as bar:
            for clock[0] in range(100):
                bar.title = "Training" if clock[0] < 75 else "Calibrating"
                bar(clock[0] / 100)
    assert capsys.readouterr().err.splitlines() == [
        "Training: 0%",
        "Training: 30%, 01:10 left",
        "Training: 60%, 00:40 left",
        "Calibrating: 75%, 00:25 left",
    ]
