"""Output heads: what the logits mean, and so how they become a loss, probabilities and decisions."""

from textcnn.heads.base import Decisions, Head
from textcnn.heads.score import Score
from textcnn.heads.sigmoid import Sigmoid
from textcnn.heads.softmax import Softmax
from textcnn.targets import SCORE, Labels

__all__ = ["Decisions", "Head", "Score", "Sigmoid", "Softmax", "head_for"]


def head_for(labels: Labels) -> Head:
    """The uncalibrated head for labels of this form."""
    if labels.form == SCORE:
        return Score(bins=labels.names)
    return Sigmoid() if labels.multi_label else Softmax()
