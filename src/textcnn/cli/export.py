from pathlib import Path
from typing import Annotated

from typer import Option

from textcnn.cli.options import ModelPath
from textcnn.cli.terminal import say
from textcnn.errors import TextCNNError


def export(
    model_path: ModelPath,
    output: Annotated[str, Option("--output", "-o", metavar="PATH", help="A folder for --onnx, a file for --int8.")],
    onnx: Annotated[bool, Option("--onnx", help="Write model.onnx, tokenizer.json and labels.json.")] = False,
    int8: Annotated[bool, Option("--int8", help="Write a smaller textcnn model, with 8-bit weights.")] = False,
) -> None:
    """Convert a model to ONNX, or to 8 bits."""
    if onnx == int8:
        raise TextCNNError("Give one of --onnx and --int8.")
    from textcnn.data import check_not_input
    from textcnn.model import load_model, save_model
    from textcnn.model.file import check_replaceable

    if onnx:
        from textcnn.deploy.onnx_export import FILES, export_onnx

        paths = [Path(output, name) for name in FILES]
    else:
        from textcnn.model.quantization import quantized

        paths = [Path(output)]
    for path in paths:
        check_not_input(str(path), [model_path])
    if int8:
        check_replaceable(output)
    model = load_model(model_path)
    if onnx:
        export_onnx(model, output)
    else:
        save_model(quantized(model), output)
    say(f"Saved {output} ({sum(path.stat().st_size for path in paths) / 1e6:.1f} MB).")
