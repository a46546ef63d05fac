from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn._utils.terminal import escape_controls
from textcnn.cli.options import AsJson, ModelPath
from textcnn.cli.reading import Reading, rows_for
from textcnn.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from textcnn.model import Model

_CURVE_ROWS = 25


def inspect(
    model_path: ModelPath,
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="DATA", help="Show the phrases that most drive each class in these texts."),
    ] = None,
    word: Annotated[
        str | None, Option("--neighbors", metavar="WORD", help="Show a word's nearest words, before and after tuning.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Phrases for each class, or neighbours.")] = 5,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Describe a model, the phrases behind its classes, or a word's neighbours."""
    from textcnn.explain.neighbors import neighbors
    from textcnn.explain.phrases import Drivers
    from textcnn.model import load_model

    model = load_model(model_path)
    facts = _facts(model, Path(model_path))
    if word is not None:
        facts["neighbors"] = asdict(neighbors(model, word, top))
    if data:
        drivers = Drivers(model)
        for rows in rows_for(data, reading, model):
            drivers.add(rows.texts)
        facts["phrases"] = {
            name: list(map(asdict, drivers.of(number, top))) for number, name in enumerate(model.labels.as_text.names)
        }
    if as_json:
        print_json(facts)
        return
    if word is None:
        _print_facts(facts)
    else:
        _print_neighbors(facts["neighbors"])
    if data:
        print()
        lines = (
            [name, " | ".join(f"{each['phrase']} ({each['texts']:,})" for each in phrases)]
            for name, phrases in facts["phrases"].items()
        )
        print_table(["label", "phrases (texts)"], lines, left=2)


def _facts(model: "Model", path: Path) -> dict[str, Any]:
    weights = model.weights
    arrays = (weights.vectors, *weights.filters, weights.filter_bias, weights.output, weights.output_bias)
    return {
        "bytes": path.stat().st_size,
        "parameters": sum(array.size for array in arrays),
        "vocabulary": model.tokenizer.size,
        "voting_ngrams": len(model.ngrams.keys) if model.ngrams else 0,
        "labels": model.labels.names,
        "multi_label": model.labels.multi_label,
        "thresholds": None if model.thresholds is None else model.thresholds.tolist(),
        "label_noise": model.link.noise,
        **{name: value for name, value in asdict(model.link).items() if name != "noise"},
        "settings": asdict(model.settings),
        **asdict(model.record),
    }


def _print_facts(facts: dict[str, Any]) -> None:
    labels, curve, coverage = facts["labels"], facts["curve"], facts["coverage"]
    if facts["multi_label"]:
        labels = [f"{label} ({level:.2f})" for label, level in zip(labels, facts["thresholds"], strict=True)]
    covering = "" if coverage is None else f", covering {coverage:.1%} of the training words whole"
    name = "rivalry" if facts["multi_label"] else "label_noise"
    summary = {
        "size": f"{facts['bytes'] / 1e6:.1f} MB; {facts['parameters']:,} parameters",
        "vectors": f"{facts['vectors']}{covering}; {facts['vocabulary']:,} tokens",
        "n-grams": f"{facts['voting_ngrams']:,} vote beside the network",
        "trained on": f"{facts['rows']:,} rows, {facts['dev_rows']:,} dev rows, seed {facts['seed']}",
        "temperature": f"{facts['temperature']:.2f}",
        name.replace("_", " "): f"{facts[name]:.0%}" if facts[name] else "none found",
        "classes": f"{len(labels):,}, "
        + ("several a text, each above its threshold" if facts["multi_label"] else "one a text"),
        "labels": ", ".join(map(str, labels)),
    }
    print_table(["model", ""], summary.items(), left=2)
    print()
    settings = ((name, "unset" if value is None else value) for name, value in facts["settings"].items())
    print_table(["setting", "value"], settings, left=2)
    print()
    best, step = facts["best_epoch"], -(-len(curve) // _CURVE_ROWS)
    epochs = (
        [
            number,
            f"{epoch['loss']:.4f}",
            "" if epoch["dev_score"] is None else f"{epoch['dev_score']:.2%}",
            "kept" * (number == best),
        ]
        for number, epoch in enumerate(curve, 1)
        if number in (1, best, len(curve)) or number % step == 0
    )
    print_table(["epoch", "loss", "dev score", ""], epochs, left=0)


def _print_neighbors(found: dict[str, Any]) -> None:
    if len(found["tokens"]) > 1:
        print(escape_controls(f"The vector of {found['word']} is the mean of {', '.join(found['tokens'])}.\n"))
    if found["before"] is None:
        say("This model does not keep its starting vectors. Inspect the one that it was exported from to see both.")
    columns = {
        f"{when} tuning": [f"{each['word']} ({each['similarity']:.2f})" for each in found[when]]
        for when in ("before", "after")
        if found[when] is not None
    }
    print_table(list(columns), zip(*columns.values(), strict=True), left=2)
