from textcnn.cli.options import ModelPath
from textcnn.cli.terminal import say


def compile(model_path: ModelPath) -> None:
    """Compile a model's kernels ahead of time, for an image that will run on other processors."""
    from textcnn.deploy import precompile

    folder = precompile.make_readable()
    for family, features in precompile.FAMILIES.items():
        precompile.compile_for(model_path, features)
        say(f"Compiled for {family}.")
    say(f"The kernels are in {folder}")
