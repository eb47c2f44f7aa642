"""The examples' models, with their public weights, against PyTorch. This downloads 140 MB."""

import importlib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
devices = pytest.mark.parametrize(
    "spec", ["cpu", "opencl:0,schedule=cpu", "opencl:0,schedule=gpu", "numpy"]
)


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


@devices
def test_minilm(load, spec):
    search, rng = load("sentence_search"), np.random.default_rng(0)
    ours, theirs = search.Encoder(search.MODEL, spec), load("torch_models").minilm(search.MODEL)
    for lengths in [9], [40, 3, 17], [140]:
        ids = rng.integers(1000, 30_000, (len(lengths), max(lengths)))
        mask = np.arange(max(lengths)) < np.c_[lengths]
        np.testing.assert_allclose(ours(ids, mask), theirs(ids, mask), rtol=0, atol=1e-4)


@devices
def test_resnet(load, spec):
    script = load("classify_photo")
    saved = load("pretrained").Weights(script.MODEL)
    images = np.random.default_rng(0).standard_normal((2, 224, 224, 3), np.float32)
    (net := script.resnet(saved, images)).init(spec).run()
    planes = load("torch").from_numpy(images).permute(0, 3, 1, 2)
    theirs = load("torch_models").resnet(saved)(planes)
    np.testing.assert_allclose(net.y.numpy(), theirs, rtol=0, atol=1e-4)


def test_the_search_finds_the_sentence_on_its_subject(load, capsys):
    search = load("sentence_search")
    search.main("when can I get to the seaside?", None, search.MODEL, "cpu")
    assert "The train to the coast" in capsys.readouterr().out.splitlines()[0]
