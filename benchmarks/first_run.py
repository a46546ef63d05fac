"""What compiling adds to the first `train` and `predict` on a machine, with and without `textcnn compile`."""

import os
import resource
import sys
import tempfile
from pathlib import Path

from timing import row, run, seconds

EXAMPLES = Path(__file__).parent.parent / "examples"


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(cache, *commands):
    """Seconds on the clock and on a CPU, with the kernels kept in `cache`."""
    environment, began = os.environ | {"TEXTCNN_CACHE": str(cache)}, cpu_seconds()
    wall = seconds(lambda: [run(sys.executable, "-m", "textcnn", *command, env=environment) for command in commands])
    return wall, cpu_seconds() - began


def compare(name, cache, *commands):
    (first, first_cpu), *others = [cost(cache, *commands) for _ in range(4)]
    later, later_cpu = map(min, zip(*others, strict=True))
    row(name, f"{first:.2f}", f"{later:.2f}", f"{first / later:.1f}", f"{first_cpu - later_cpu:.1f}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train = "train", EXAMPLES / "tickets.csv", "-o", folder / "model"
        predict = "predict", folder / "model", EXAMPLES / "new_tickets.txt"
        run(sys.executable, "-m", "textcnn", *train)  # Downloads the vectors, and reads the packages from disk.
        row("Work", "First, s", "Later, s", "Ratio", "CPU s compiling")
        row("---", *["--:"] * 4)
        compare("`train`, then `predict`", folder / "both", train, predict)
        compare("`predict`", folder / "predict", predict)
        cost(folder / "image", ("compile", folder / "model"))
        compare("`predict` after `compile`", folder / "image", predict)


if __name__ == "__main__":
    main()
