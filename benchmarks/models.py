"""Times the pretrained models of examples/ beside PyTorch and ONNX Runtime. It downloads them."""

import argparse
import functools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch_models

from gradients import median_times

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import classify_photo
import pretrained
import sentence_search

rng = np.random.default_rng(0)


@functools.cache
def encoders():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    path = pretrained.find("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)

    def in_onnx(ids, mask):
        given = {"input_ids": ids, "attention_mask": mask.astype(int), "token_type_ids": 0 * ids}
        return session.run(None, given)[0]

    ours = sentence_search.Encoder(sentence_search.MODEL, "cpu")
    return {"ours": ours, "torch": torch_models.minilm(sentence_search.MODEL), "onnx": in_onnx}


def minilm(*shapes):
    """Each run takes new ndarrays of each shape in turn, and gives ndarrays."""
    batches = [(rng.integers(1000, 30_000, shape), np.ones(shape, bool)) for shape in shapes]
    return {
        name: lambda encode=encode: [encode(*batch) for batch in batches][-1]
        for name, encode in encoders().items()
    }


def unseen_lengths():
    """Each is timed once, as the SDK plans only for a shape that it has not met."""
    batches = [
        (rng.integers(1000, 30_000, (1, n)), np.ones((1, n), bool)) for n in range(7, 127, 5)
    ]
    for name, encode in encoders().items():
        start = time.perf_counter()
        for batch in batches:
            encode(*batch)
        yield f"{name} {1e3 * (time.perf_counter() - start):.3g}"


def resnet(batch):
    saved = pretrained.Weights(classify_photo.MODEL)
    images = rng.standard_normal((batch, 224, 224, 3), np.float32)
    net = classify_photo.resnet(saved, images).init("cpu")

    def ours():
        net.x = images
        net.run()
        return net.y.numpy()

    pixels = torch.from_numpy(images).permute(0, 3, 1, 2)
    return {
        "ours": ours,
        "torch": functools.partial(torch_models.resnet(saved), pixels.contiguous()),
        "channels last": functools.partial(torch_models.resnet(saved, torch.channels_last), pixels),
    }


WORKLOADS = {
    "MiniLM, 1 x 16 tokens": lambda: minilm((1, 16)),
    "MiniLM, 8 x 128": lambda: minilm((8, 128)),
    "MiniLM, 24 lengths from 5 to 120": lambda: minilm(*((1, n) for n in range(5, 125, 5))),
    "ResNet-18, batch 1": lambda: resnet(1),
    "ResNet-18, batch 16": lambda: resnet(16),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the workloads whose names have this")
    wanted, ratios = parser.parse_args().k, []
    print("| Workload | Ours, ms | torch, ms | Ratio | Other, ms |\n|---|---|---|---|---|")
    for name in (name for name in WORKLOADS if wanted in name):
        contenders = WORKLOADS[name]()
        ours, *theirs = (run() for run in contenders.values())
        for result in theirs:
            np.testing.assert_allclose(ours, result, rtol=0, atol=1e-4)
        times = median_times(contenders, 6)
        mine, peer = times.pop("ours"), times.pop("torch")
        ratios.append(peer / mine)
        other = ", ".join(f"{key} {ms:.3g}" for key, ms in times.items())
        print(f"| {name} | {mine:.3g} | {peer:.3g} | {ratios[-1]:.2f} | {other} |", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
    if not wanted:
        print("24 lengths, each for the first time, in ms:", ", ".join(unseen_lengths()))


if __name__ == "__main__":
    main()
