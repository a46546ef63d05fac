"""Users' files to texts and labels, and results back to files."""

from textcnn.data.options import ReadOptions
from textcnn.data.reading import Labelled, Rows, read_labelled, read_rows
from textcnn.data.writing import Output, check_not_input, open_output

__all__ = [
    "Labelled",
    "Output",
    "ReadOptions",
    "Rows",
    "check_not_input",
    "open_output",
    "read_labelled",
    "read_rows",
]
