"""Choosing a device, and working on it without changing PyTorch's state for anyone else."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from textcnn.errors import TextCNNError

_OPENMP = ThreadpoolController().select(user_api="openmp")


def device_named(name: str) -> torch.device:
    """From "torch-cpu", "cuda" or "cuda:N"."""
    if name == "torch-cpu":
        return torch.device("cpu")
    count, number = torch.cuda.device_count(), name.partition(":")[2]
    if not torch.cuda.is_available():
        reason = "finds none" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise TextCNNError(f"device {name!r} needs a GPU, but PyTorch {torch.__version__} {reason}. Use device 'cpu'.")
    if number and int(number) >= count:
        raise TextCNNError(f"There is no device {name!r}: the last GPU here is 'cuda:{count - 1}'.")
    # Always with a number, since each thread has a current GPU of its own.
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def upload(array: np.ndarray, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Always a copy."""
    return torch.tensor(np.ascontiguousarray(array), device=device).to(dtype)


def download(tensor: torch.Tensor) -> np.ndarray:
    """Always a copy, in float32."""
    return tensor.detach().to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()


@contextmanager
def working(device: torch.device, threads: int, task: str) -> Iterator[None]:
    """Full precision, no autograd, and at most `threads` threads. `task` ends the message if memory runs out.

    OpenMP's limit belongs to the calling thread, whereas `torch.set_num_threads` would reach threads started later.
    """
    torch.get_num_threads()  # A thread's first call sets its limit, and would undo ours.
    try:
        with _OPENMP.limit(limits=threads), torch.inference_mode(), torch.autocast(device.type, enabled=False):
            yield
    except torch.OutOfMemoryError as error:
        raise TextCNNError(f"The device {device} ran out of memory {task}") from error
