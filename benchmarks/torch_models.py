"""The pretrained models of examples/ in PyTorch, as the peers of benchmarks and tests."""

import torch
import torch.nn.functional as F


def minilm(model):
    import transformers

    bert = transformers.AutoModel.from_pretrained(model, add_pooling_layer=False).eval()

    @torch.inference_mode()
    def encode(ids, mask):
        return bert(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state.numpy()

    return encode


def resnet(saved, memory_format=torch.contiguous_format):
    """The operations of timm's model, without the cost of its modules. It takes (B, C, H, W)."""
    w = {key: torch.tensor(value) for key, value in saved.items()}
    w |= {key: t.contiguous(memory_format=memory_format) for key, t in w.items() if t.ndim == 4}

    def convolve(x, name, norm, stride):
        x = F.conv2d(x, filters := w[f"{name}.weight"], None, stride, filters.shape[2] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    @torch.inference_mode()
    def classify(x):
        x = F.max_pool2d(convolve(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for at in (f"layer{stage}.{n}" for stage in range(1, 5) for n in range(2)):
            stride = 2 if f"{at}.downsample.0.weight" in w else 1
            y = convolve(x, f"{at}.conv1", f"{at}.bn1", stride).relu_()
            y = convolve(y, f"{at}.conv2", f"{at}.bn2", 1)
            y += convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x
            x = y.relu_()
        return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()

    return classify
