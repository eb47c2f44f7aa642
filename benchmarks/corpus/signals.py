import math

import numpy as np

from corpus.cases import case, f32, parallel


@case(lambda r: (r.random(300_063, f32), r.random(64, f32), np.zeros(300_000, f32)))
def fir_filter(x, taps, y):
    for i in parallel(len(y)):
        total = f32(0)
        for k in range(len(taps)):
            total += taps[k] * x[i + k]
        y[i] = total


@case(lambda r: (r.normal(size=(32, 30_000)), np.zeros((32, 30_000))))
def biquad(x, y):
    for c in parallel(len(x)):
        s1 = s2 = 0.0
        for t in range(x.shape[1]):
            out = 0.2 * x[c, t] + s1
            s1 = 0.4 * x[c, t] + 0.37 * out + s2
            s2 = 0.2 * x[c, t] - 0.2 * out
            y[c, t] = out


@case(lambda r: (r.normal(size=20_000), np.zeros(600)))
def autocorrelation(x, out):
    for lag in parallel(len(out)):
        total = 0.0
        for t in range(len(x) - lag):
            total += x[t] * x[t + lag]
        out[lag] = total


@case(lambda r: (r.normal(size=800), np.zeros(800)))
def power_spectrum(x, power):
    n = len(x)
    for k in parallel(n):
        re = im = 0.0
        for t in range(n):
            angle = 2 * math.pi * k * t / n
            re += x[t] * math.cos(angle)
            im -= x[t] * math.sin(angle)
        power[k] = re * re + im * im


@case(lambda r: (np.sort(r.random(5000)), r.random(5000), r.random(200_000), np.zeros(200_000)))
def interpolate(knots, values, at, out):
    for i in parallel(len(at)):
        low, high = 0, len(knots) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if knots[middle] <= at[i]:
                low = middle
            else:
                high = middle
        share = min(max((at[i] - knots[low]) / (knots[high] - knots[low]), 0.0), 1.0)
        out[i] = values[low] + share * (values[high] - values[low])


@case(lambda r: (r.integers(-(2**15), 2**15, (10**6, 2), np.int16), np.zeros(10**6, f32)))
def decibels(stereo, level):
    for i in parallel(len(level)):
        mono = (f32(stereo[i, 0]) + f32(stereo[i, 1])) / f32(65536)
        level[i] = f32(20) * math.log10(abs(mono) + f32(1e-6))
