from typing import Annotated

from typer import Option

from textcnn.cli.options import ModelPath


def serve(
    model_path: ModelPath,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 is every one.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, help="Processes, each with its own copy of the model.")] = 1,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name that a reverse proxy passes on. Repeat for more.")
    ] = None,
) -> None:
    """Answer over HTTP, with a page to try texts on. Set TEXTCNN_TOKEN to ask for a bearer token."""
    from textcnn.deploy import server

    server.run(model_path, host, port, workers, allow_host or [])
