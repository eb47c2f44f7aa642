"""Finds the sentences that mean most nearly what a query does, with MiniLM.

pip install huggingface-hub tokenizers
python examples/sentence_search.py "what do cats eat?" --sentences notes.txt
"""

import argparse
from pathlib import Path

import numpy as np
import pretrained
from command_line import run

import accel_sdk as accel
from accel_sdk import units

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LONGEST = 32, 256  # sentences, and tokens in one
SENTENCES = [
    "Kittens need meat, and are fed several times a day.",
    "The train to the coast leaves every hour.",
    "A compiler turns source code into machine instructions.",
    "Bread rises because yeast gives off gas.",
    "The storm brought down power lines across the valley.",
]


class Encoder:
    """A BERT model. Each call may have another number of sentences, and of tokens."""

    def __init__(self, model: str, device: accel.Device | str | None = None) -> None:
        config, saved = pretrained.config(model), pretrained.Weights(model)
        self.words = units.Embedding(weights=saved["embeddings.word_embeddings.weight"])
        places = saved["embeddings.position_embeddings.weight"]
        first_segment = saved["embeddings.token_type_embeddings.weight"][0]
        self.places = units.Embedding(weights=places + first_segment)
        self.mask = units.Copy()
        heads, width = config["num_attention_heads"], config["hidden_size"]
        layers = [self.words, self.places, self.mask]

        def add(layer: accel.Unit) -> accel.Array:
            layers.append(layer)
            return layer.y

        def dense(x: accel.Array, name: str, features=width, **settings) -> accel.Array:
            return add(
                units.Dense(x=x, features=features, batch_axes=2, **saved.of(name), **settings)
            )

        def normed_sum(a: accel.Array, b: accel.Array, name: str) -> accel.Array:
            total, ports = add(units.Add(a=a, b=b)), saved.of(f"{name}.LayerNorm")
            return add(units.LayerNorm(x=total, epsilon=config["layer_norm_eps"], **ports))

        def swap_heads(x: accel.Array) -> accel.Array:
            return add(units.Transpose(x=x, axes=(0, 2, 1, 3)))

        x = normed_sum(self.words.y, self.places.y, "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
            q, k, v = (
                swap_heads(dense(x, f"{layer}.attention.self.{name}", (heads, width // heads)))
                for name in ("query", "key", "value")
            )
            mixed = swap_heads(add(units.Attention(q=q, k=k, v=v, mask=self.mask.y)))
            name = f"{layer}.attention.output"
            x = normed_sum(dense(mixed, f"{name}.dense"), x, name)
            wide = dense(
                x, f"{layer}.intermediate.dense", config["intermediate_size"], activation="gelu"
            )
            x = normed_sum(dense(wide, f"{layer}.output.dense"), x, f"{layer}.output")
        self.y, self.flow = x, accel.Workflow(layers)
        self._give(np.zeros((1, 16), np.int64), np.ones((1, 16), bool))
        self.flow.init(device)

    def _give(self, ids: np.ndarray, mask: np.ndarray) -> None:
        self.words.x, self.places.x = ids, np.arange(ids.shape[1])
        self.mask.x = mask[:, None, None, :]

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """A vector for each token. `mask` is False where a sentence is padded."""
        self._give(ids, mask)
        self.flow.run()
        return self.y.numpy()


def embed(sentences: list[str], model: str, device: str | None) -> np.ndarray:
    """For each sentence, the mean of its tokens' vectors, scaled to length 1."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise OSError("this example needs `pip install tokenizers`") from None
    tokenizer = Tokenizer.from_file(str(pretrained.find(model, "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    encoder, sums = Encoder(model, device), []
    for start in range(0, len(sentences), BATCH):
        batch = tokenizer.encode_batch(sentences[start : start + BATCH])
        mask = np.array([each.attention_mask for each in batch], bool)
        sums += [
            *encoder(np.array([each.ids for each in batch]), mask).sum(1, where=mask[..., None])
        ]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(query: str, sentences: str | None, model: str, device: str | None) -> None:
    device = accel.device(device).spec
    try:
        text = Path(sentences).read_text("utf-8-sig").splitlines() if sentences else SENTENCES
    except UnicodeDecodeError:
        raise OSError(f"{sentences} is not UTF-8 text: save it as that") from None
    if not (lines := [line.strip() for line in text if line.strip()]):
        raise OSError(f"{sentences} has no sentences")
    wanted, *vectors = embed([query, *lines], model, device)
    scores = np.array(vectors) @ wanted
    for n in np.argsort(-scores, kind="stable")[:3]:
        print(f"{scores[n]:.3f}  {lines[n]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default="what do cats eat?", help="what to look for")
    parser.add_argument("--sentences", metavar="FILE", help="what to search, one on each line")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    run(main, **vars(parser.parse_args()))
