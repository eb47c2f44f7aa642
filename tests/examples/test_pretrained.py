"""The examples that load weights, on tiny models in folders. tests/models has the real ones."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

EXAMPLES = Path(__file__).parents[2] / "examples"


def write_model(folder, config, shapes):
    rng = np.random.default_rng(0)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {key: rng.uniform(-0.5, 1, shape) for key, shape in shapes.items()}
    variances = {key: abs(value) for key, value in tensors.items() if key.endswith("var")}
    save_file(tensors | variances, folder / "model.safetensors")
    return folder


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


@pytest.fixture
def resnet(tmp_path):
    shapes = layer("fc", 7, 4)
    for block in "", "layer1.0.":
        for n in "12":
            shapes[f"{block}conv{n}.weight"] = 4, 4 if block else 3, 3, 3
            shapes |= layer(norm := f"{block}bn{n}", 4)
            shapes |= {f"{norm}.running_mean": 4, f"{norm}.running_var": 4}
    recipe = {"input_size": [3, 16, 16], "crop_pct": 0.9, "mean": 0.5, "std": 0.25}
    names = {n: f"thing {n}" for n in range(7)}
    Image.new("L", (30, 20), 90).save(tmp_path / "photo.png")
    return write_model(tmp_path, {"pretrained_cfg": recipe, "id2label": names}, shapes)


def classify(run, folder, model=None):
    options = f"--model={model or folder}", f"--classes={folder}", "--device=numpy"
    return run(EXAMPLES / "classify_photo.py", folder / "photo.png", *options)


def test_a_photo_is_classified_from_a_folder(run, resnet):
    status, printed = classify(run, resnet)
    chances = [float(line.partition("%")[0]) for line in printed.splitlines()]
    assert status == 0
    assert printed.count("thing") == 5
    assert chances == sorted(chances, reverse=True)
    assert 70 < sum(chances) < 100.5


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "has no model.safetensors"),
        (lambda file: file.write_bytes(file.read_bytes()[:100]), "is damaged"),
        (lambda file: save_file({"other": np.zeros(1)}, file), "a model of another kind"),
    ],
)
def test_bad_weights_give_a_message(run, resnet, damage, message):
    damage(resnet / "model.safetensors")
    status, printed = classify(run, resnet)
    assert status == 2
    assert message in printed


def test_without_the_hubs_client_it_says_what_to_install(run, resnet, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    status, printed = classify(run, resnet, "some/model")
    assert status == 2
    assert "pip install huggingface-hub" in printed


def test_padding_does_not_change_a_sentences_vectors(example, tmp_path):
    tables = {"word": 20, "position": 16, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, 8) for name, n in tables.items()}
    shapes |= layer("embeddings.LayerNorm", 8)
    for name in "self.query", "self.key", "self.value", "output.dense":
        shapes |= layer(f"encoder.layer.0.attention.{name}", 8, 8)
    for name in "attention.output", "output":
        shapes |= layer(f"encoder.layer.0.{name}.LayerNorm", 8)
    shapes |= layer("encoder.layer.0.intermediate.dense", 12, 8)
    shapes |= layer("encoder.layer.0.output.dense", 8, 12)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "layer_norm_eps": 1e-12}
    config = sizes | {"num_attention_heads": 2, "num_hidden_layers": 1}
    encoder = example("sentence_search").Encoder(write_model(tmp_path, config, shapes), "numpy")
    ids = np.array([[3, 7, 1, 0, 0], [4, 4, 9, 2, 5]])
    padded, alone = encoder(ids, ids > 0), encoder(ids[:1, :3], ids[:1, :3] > 0)
    np.testing.assert_allclose(padded[:1, :3], alone, atol=1e-5)
    assert abs(encoder(ids, ids >= 0)[:1, :3] - alone).max() > 1e-3
