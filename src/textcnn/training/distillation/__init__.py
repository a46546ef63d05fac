"""Learning from unlabelled rows and from a teacher.

`with_teaching` checks the inputs and attaches them to the training rows. `distil` then gives pseudo-labels to the
unlabelled rows, or to spans of the labelled ones, and trains an ordinary model, the student, on real and pseudo-labels.
"""

from textcnn.training.distillation.pool import with_teaching
from textcnn.training.distillation.students import distil

__all__ = ["distil", "with_teaching"]
