from string import ascii_lowercase

import numpy as np
import pytest
from support import FILLER


class Topics:
    """Each text holds a few of its topic's many words, so that a few labelled rows show only some of them."""

    names = ("billing", "login", "shipping")
    others = tuple(f"other{letter}" for letter in "abcdefghijklmnopqrst")

    def __init__(self):
        letters = np.random.default_rng(0).choice(list(ascii_lowercase), (3, 36, 5))
        self.words = {name: list(map("".join, own)) for name, own in zip(self.names, letters, strict=True)}

    def text(self, names, rng, cues=2):
        words = [*rng.choice(FILLER, 3), *(word for name in names for word in rng.choice(self.words[name], cues))]
        return " ".join(rng.permutation(words))

    def rows(self, count, seed, cues=2):
        rng, labels = np.random.default_rng(seed), [self.names[row % 3] for row in range(count)]
        return [self.text([label], rng, cues) for label in labels], labels


@pytest.fixture(scope="session")
def topics():
    return Topics()


@pytest.fixture(scope="session")
def teacher(topics, tmp_path_factory):
    """The folder of a transformer with no layers and a window of 16 tokens, which knows each word's topic."""
    import torch
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=24) for word in ["[PAD]", "[UNK]", *FILLER, *topics.others]}
    for name, words in topics.words.items():
        centre = rng.normal(size=24)
        vectors |= {word: centre + 0.3 * rng.normal(size=24) for word in [name, *words]}
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vectors)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 24, "num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 16}
    bert = BertModel(BertConfig(vocab_size=len(vectors), **sizes))
    bert.embeddings.word_embeddings.weight.data = torch.tensor(np.array([*vectors.values()]), dtype=torch.float32)
    bert.embeddings.position_embeddings.weight.data.zero_()
    bert.embeddings.token_type_embeddings.weight.data.zero_()
    parts, folder = tmp_path_factory.mktemp("parts"), tmp_path_factory.mktemp("models") / "tiny-teacher"
    bert.save_pretrained(parts)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]", pad_token="[PAD]").save_pretrained(parts)
    SentenceTransformer(str(parts), device="cpu").save(str(folder), create_model_card=False)
    return str(folder)
