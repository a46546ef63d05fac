"""From a source of pretrained vectors, or none, to a tokenizer and the matrix that training starts from."""
