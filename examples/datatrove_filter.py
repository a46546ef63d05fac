"""textcnn as a step in a datatrove pipeline: python examples/datatrove_filter.py MODEL INPUT OUTPUT MIN_SCORE [LABEL]

It keeps the documents whose probability of LABEL, or whose predicted value, is at least MIN_SCORE. To run on a cluster,
put SlurmPipelineExecutor or RayPipelineExecutor in the place of LocalPipelineExecutor.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


class TextCNNFilter(BaseFilter):
    """Scores documents in batches, and saves each score in the metadata. Give no label for a regression model."""

    name = "textcnn"

    def __init__(self, model_path, min_score, label=None, exclusion_writer=None):
        super().__init__(exclusion_writer, batch_size=512)
        self.model_path, self.min_score, self.label = model_path, min_score, label
        self.model = None

    def filter_batch(self, batch):
        import textcnn

        if self.model is None:  # The step is pickled and sent to each worker, which then loads its own model.
            self.model = textcnn.load(self.model_path).set_params(n_jobs=1)
        texts = [document.text for document in batch]
        if self.label is None:
            scores = self.model.predict(texts).tolist()
        else:
            column = [str(label) for label in self.model.classes_].index(self.label)
            scores = self.model.predict_proba(texts)[:, column].tolist()
        for document, score in zip(batch, scores, strict=True):
            document.metadata["textcnn_score"] = score
        return [score >= self.min_score for score in scores]

    def filter(self, doc):
        return self.filter_batch([doc])[0]


def executor(model_path, source, target, min_score, label=None, tasks=2):
    steps = [
        JsonlReader(source, glob_pattern="**/*.jsonl*"),
        TextCNNFilter(model_path, float(min_score), label),
        JsonlWriter(f"{target}/kept", compression="zstd"),
    ]
    return LocalPipelineExecutor(steps, tasks=tasks, logging_dir=f"{target}/logs")


if __name__ == "__main__":
    executor(*sys.argv[1:]).run()
