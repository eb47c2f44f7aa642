import importlib
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_autoencoders_error_falls_on_500_images(opencl, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("train_autoencoder")
    flow, loader, loss = example.autoencoder(example.load(example.FOLDER, "t10k")[0][:500], 20)
    flow.init(opencl)
    errors = [example.epoch(flow, loader, loss) for _ in range(10)]
    assert errors[0] > 50
    assert errors[-1] < 30
