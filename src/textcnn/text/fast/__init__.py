"""The compiled tokenizer, which gives the same ids as the `tokenizers` library."""
