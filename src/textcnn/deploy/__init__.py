"""A model outside the training process: behind HTTP, in ONNX, on Spark. Each module needs an extra of its own."""
