"""A trained model: what it holds, how it predicts, and its file."""

from textcnn.model.file import load_model, save_model
from textcnn.model.model import Model
from textcnn.model.record import Epoch, Record

__all__ = ["Epoch", "Model", "Record", "load_model", "save_model"]
