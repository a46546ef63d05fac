"""Users' files to texts and labels, and results back to files."""

from textcnn.data.labelled import Labelled, read_labelled
from textcnn.data.labels.checks import check_classes
from textcnn.data.options import ReadOptions
from textcnn.data.rows import Rows, read_rows
from textcnn.data.writers.output import Output, check_not_input, open_output

__all__ = [
    "Labelled",
    "Output",
    "ReadOptions",
    "Rows",
    "check_classes",
    "check_not_input",
    "open_output",
    "read_labelled",
    "read_rows",
]
