"""Says what a photograph shows, with ResNet-18.

pip install huggingface-hub
python examples/classify_photo.py photo.jpg
"""

import argparse
import sys

import numpy as np
import pretrained
from command_line import run
from PIL import Image, ImageOps

import accel_sdk as accel
from accel_sdk import units

MODEL = "timm/resnet18.a1_in1k"
CLASSES = "microsoft/resnet-50"  # whose config.json names the same 1,000 classes


def resnet(saved: pretrained.Weights, images: np.ndarray) -> units.Sequential:
    """Its `y` is the logits. The images are (B, H, W, 3), and normalised."""

    def convolution(name: str, norm: str, stride: int, x: accel.Array | None = None) -> list:
        weights = saved[f"{name}.weight"].transpose(2, 3, 1, 0)
        size, _, _, filters = weights.shape
        window = {"size": size, "stride": stride, "padding": size // 2, "transposed": True}
        seen = {"mean": saved[f"{norm}.running_mean"], "variance": saved[f"{norm}.running_var"]}
        return [
            units.Conv2D(x=x, filters=filters, weights=weights, use_bias=False, **window),
            units.BatchNorm(**saved.of(norm), **seen),
        ]

    layers = [*convolution("conv1", "bn1", 2), units.Activation(function="relu")]
    layers.append(units.MaxPool2D(size=3, stride=2, padding=1))
    for block in sorted({key[:8] for key in saved if key.startswith("layer")}):
        x, stride = layers[-1].y, 1
        if f"{block}.downsample.0.weight" in saved:
            layers += convolution(f"{block}.downsample.0", f"{block}.downsample.1", stride := 2)
        shortcut = layers[-1].y
        layers += [*convolution(f"{block}.conv1", f"{block}.bn1", stride, x), units.Activation()]
        layers += convolution(f"{block}.conv2", f"{block}.bn2", 1)
        layers += [units.Add(b=shortcut), units.Activation()]
    last = units.Dense(features=len(saved["fc.bias"]), **saved.of("fc"))
    return units.Sequential([*layers, units.GlobalAvgPool2D(), last], x=images, training=False)


def prepared(path: str, recipe: dict) -> np.ndarray:
    """The middle of a photograph, as the model saw its own in training."""
    side = recipe["input_size"][1]
    whole = int(side / recipe["crop_pct"])
    with Image.open(path) as file:
        photo = ImageOps.fit(ImageOps.exif_transpose(file).convert("RGB"), (whole, whole))
    edge = (whole - side) // 2
    pixels = np.asarray(photo)[edge : edge + side, edge : edge + side] / 255
    return np.float32((pixels - recipe["mean"]) / recipe["std"])


def main(image: str, model: str, classes: str, device: str | None) -> None:
    device, saved = accel.device(device), pretrained.Weights(model)
    if not (recipe := pretrained.config(model).get("pretrained_cfg")):
        raise OSError(f"{model} is not one of timm's models")
    net = resnet(saved, prepared(image, recipe)[None])
    chances = units.Softmax(x=net.y)
    accel.Workflow([net, chances]).init(device).run()
    try:
        names = pretrained.config(classes).get("id2label", {})
    except OSError as error:
        names = {}
        print(f"the classes go by their numbers, as {error}", file=sys.stderr)
    (row,) = chances.y.numpy()
    for n in np.argsort(-row)[:5]:
        print(f"{row[n]:6.1%}  {names.get(str(n), f'class {n}')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", help="the photograph to classify")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--classes", default=CLASSES, help="a model to take the class names from")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    run(main, **vars(parser.parse_args()))
