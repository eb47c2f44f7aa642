"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, kernel, parallel, stop_gradient
from accel_sdk.units.common import FLOATS, Host, Results, Steps

_QUERIES = 128  # whose scores are held at once


@kernel
def attend(q, k, v, mask, y, block, causal: Const):
    (batch, heads, queries, depth), keys = q.shape, k.shape[2]
    scale, dtype = 1 / math.sqrt(max(depth, 1)), np.result_type(q.dtype, np.float32)
    for first in range(0, queries, block):
        scores = np.empty((batch, heads, block, keys), dtype)
        for b, h, n, j in parallel(scores.shape):
            i = min(first + n, queries - 1)
            score = sum(q[b, h, i, d] * k[b, h, j, d] for d in range(depth)) * scale
            if mask is not None:
                given = np.broadcast_to(mask, (*q.shape[:3], keys))[b, h, i, j]
                score = (score if given else -np.inf) if mask.dtype == bool else score + given
            scores[b, h, n, j] = -np.inf if causal and j > i else score
        shares = np.empty((batch, heads, block), dtype)
        for row in parallel(shares.shape):
            peak = stop_gradient(max(scores[row, j] for j in range(keys)))
            scores[row] = np.exp(scores[row] - (0 if peak == -np.inf else peak))
            shares[row] = 1 if peak == -np.inf else 1 / scores[row].sum()
        for b, h, n, d in parallel(batch, heads, block, v.shape[3]):
            mix = sum(scores[b, h, n, j] * v[b, h, j, d] for j in range(keys))
            if first + n < queries:
                y[b, h, first + n, d] = mix * shares[b, h, n]


def _check_mask(unit: "Attention") -> None:
    """Stands in for the mask's shape, since any that broadcasts will do."""
    if unit.mask is not None:
        shape, full = unit.mask.shape, (*unit.q.shape[:3], unit.k.shape[2])
        if len(shape) > 4 or any(n not in (1, m) for n, m in zip(shape[::-1], full[::-1])):  # noqa: B905
            raise accel.ShapeError(
                f"{unit.name}.mask has shape {shape}, which does not broadcast to {full}: "
                "that is (batch, heads, queries, keys). To mask keys only, use (batch, 1, 1, keys)"
            )


@accel.define
class Attention(accel.Unit):
    """Scaled dot-product attention: `y = softmax(q @ k.T / sqrt(D)) @ v`.

    Each of B samples and H heads has T queries `q`, and S keys `k` with their values `v`.

    - `mask`: broadcasts to (B, H, T, S). It is either True where a query may look at a key, or
      floats that are added to the scores.
    - `causal`: if True, query i looks only at keys 0 to i.

    A query that may look at no key gives zeros. Scores are held for 128 queries at a time, so
    memory does not grow as T times S.
    """

    causal: bool = False
    q: accel.Array = accel.input("B H T D")
    k: accel.Array = accel.input("B H S D", "q")
    v: accel.Array = accel.input("B H S E", "q")
    mask: accel.OptionalArray = accel.input(_check_mask, (np.dtype(bool), *FLOATS), optional=True)
    y: accel.Array = accel.output("B H T E")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        batch, queries, keys = draw.size(1, 3), draw.size(), draw.size()
        mask = draw.choice(None, (batch, 1, 1, keys), (queries, keys))
        return {"B": batch, "H": draw.size(1, 3), "T": queries, "S": keys, "mask": mask}

    def steps(self) -> Steps:
        queries = self.q.shape[2]
        block = math.ceil(queries / math.ceil(queries / _QUERIES)) if queries else 1
        yield attend.bind(self.q, self.k, self.v, self.mask, self.y, block, self.causal)

    def reference(self, q: Host, k: Host, v: Host, mask: Host | None = None) -> Results:
        scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3] or 1)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.causal:
            scores = np.where(np.tri(q.shape[2], k.shape[2]) == 1, scores, -np.inf)
        peak = scores.max(3, keepdims=True, initial=-np.inf)
        rise = np.exp(scores - np.where(peak == -np.inf, 0, peak))
        total = rise.sum(3, keepdims=True)
        return {"y": rise / np.where(total == 0, 1, total) @ v}
