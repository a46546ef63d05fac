"""Tests of PyTorch code run on the CPU, and on a GPU too if there is one."""

import pytest
import torch

on_each_device = pytest.mark.parametrize("device", ["torch-cpu", *["cuda"] * torch.cuda.is_available()])
