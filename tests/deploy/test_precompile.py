import os
import platform
import subprocess
import sys

import pytest
from support import textcnn

from textcnn.deploy import precompile

# This processor is taken to be too poor to run the family, which is the harder case.
BUILD = """
import sys
from textcnn._utils import kernel_cache
from textcnn.deploy import precompile
kernel_cache.folders()
precompile._can_run = lambda _: False
precompile.os.environ["TEXTCNN_CACHE"] = sys.argv[2]
precompile.compile_for(sys.argv[1], precompile.FAMILIES["AVX2"])
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_kernels_compiled_ahead_serve_another_processor(model_path, tmp_path):
    if not precompile._can_run(features := precompile.FAMILIES["AVX2"]):
        pytest.skip("this processor lacks AVX2")
    subprocess.run([sys.executable, "-c", BUILD, model_path, tmp_path], check=True)
    other = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features.split())}
    environment = os.environ | other | {"TEXTCNN_CACHE": str(tmp_path)}
    for arguments in (("predict", model_path, "--top-k", 2, "--explain"), ("explain", model_path, "my 환불")):
        result = textcnn(*arguments, stdin="my 환불\n", env=environment)
        assert "billing" in result.stdout and "Compiling" not in result.stderr
