"""Tiny stand-ins for Hugging Face models."""

import numpy as np
from safetensors.numpy import save_file
from support import CUES, FILLER
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WORDS = [*FILLER, *(cue for cues in CUES.values() for cue in cues if cue.isascii()), "reimbursement"]
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789.,'!é中文한국어한กาน่"


def word_piece(lowercase=True):
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", *WORDS, *LETTERS, *(f"##{c}" for c in [*LETTERS, "ing", "ed"])])
    tokenizer = Tokenizer(
        models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]", max_input_chars_per_word=14)
    )
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(["[PAD]", "[UNK]", "[CLS]"])
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer


def unigram():
    pieces = dict.fromkeys(
        ["▁", *LETTERS, *(f"▁{word}" for word in WORDS), "ab", "ba", "aba", "▁a", "한국", "xé中", "☃☃"]
    )
    scores = -np.random.default_rng(0).integers(2, 6, len(pieces))  # Whole numbers, so that splits tie.
    tokenizer = Tokenizer(
        models.Unigram([("<mask>", 0.0), ("<unk>", 0.0), *zip(pieces, map(float, scores), strict=True)], 1)
    )
    tokenizer.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.add_special_tokens(["<mask>", "<unk>"])
    return tokenizer


def byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(WORDS, trainer)
    return tokenizer


def write_model(folder, tokenizer, name="embeddings.word_embeddings.weight", dtype=np.float32, dim=24):
    """Random embeddings, in which "reimbursement" means what "refund" does."""
    matrix = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size() + 2, dim))
    if (synonym := tokenizer.token_to_id("reimbursement")) is not None:
        matrix[synonym] = matrix[tokenizer.token_to_id("refund")]
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file({name: matrix.astype(dtype), "encoder.weight": np.zeros(3, np.float32)}, folder / "model.safetensors")
    return folder
