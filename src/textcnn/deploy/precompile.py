"""Filling the kernel cache for other processors than this one, as when an image is built."""

import os
import pickle
import platform
import subprocess
import sys

from llvmlite import binding

from textcnn._utils import jit, kernel_cache
from textcnn.errors import TextCNNError
from textcnn.explain.explanation import explain
from textcnn.explain.phrases import strongest_phrases
from textcnn.model import Model, load_model

_AVX2 = "avx2 bmi bmi2 f16c fma lzcnt movbe popcnt"
_AVX512 = f"{_AVX2} avx512bw avx512cd avx512dq avx512f avx512vl"
# Each family's features. The richest come first, or they would find the poorer ones' code in the cache and keep it.
_X86_FAMILIES = {
    "AVX-512 with VNNI": f"{_AVX512} avx512vnni",
    "AVX-512": _AVX512,
    "AVX2 with VNNI": f"{_AVX2} avxvnni",
    "AVX2": _AVX2,
}
FAMILIES = _X86_FAMILIES if platform.machine().lower() in ("x86_64", "amd64") else {f"any {platform.machine()}": ""}
_SAMPLE = "Don't wait, 준비! e\u0301\u0323"  # The last word takes the tokenizer's path for marks that combine.


def compile_for(model_path: str, features: str) -> None:
    """Store the kernels that a model predicts and explains with, for any processor that has the `features`."""
    _use(load_model(model_path))
    # Numba settles on a processor when it is imported, so another one takes another process.
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features.split())}
    command = [sys.executable, "-m", __name__, *([model_path] if _can_run(features) else [])]
    if subprocess.run(command, input=pickle.dumps(jit.used_signatures()), env=os.environ | target).returncode:
        raise TextCNNError(f"Compiling for a processor with {features or 'no extensions'} failed.")


def make_readable() -> str:
    """Let other users read this user's kernels, and return their folder."""
    for folder in kernel_cache.folders():
        if os.access(folder, os.W_OK):
            folder.chmod(0o755)
            return str(folder)
    raise TextCNNError("There is no folder to keep the kernels in. Set TEXTCNN_CACHE to one that you can write.")


def _can_run(features: str) -> bool:
    here = binding.get_host_cpu_features() if features else {}
    return all(here.get(name) for name in features.split())


def _use(model: Model) -> None:
    for texts in ([_SAMPLE], [_SAMPLE, ""] * 20, ["a long text " * 2000]):
        model.predict(texts, n_jobs=1)
        strongest_phrases(model, texts, model.decide(texts, n_jobs=1))
        model.embed(texts, n_jobs=1)
    explain(model, _SAMPLE)


if __name__ == "__main__":
    # Running the model shows which kernels the family really takes. Where it cannot run, this processor's stand in.
    used = sys.stdin.buffer.read()
    if sys.argv[1:]:
        _use(load_model(sys.argv[1]))
    else:
        jit.compile_signatures(pickle.loads(used))
