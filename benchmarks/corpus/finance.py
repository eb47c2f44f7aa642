import math

import numpy as np

from corpus.cases import case, parallel


@case(lambda r: (*r.uniform(50, 150, (2, 400_000)), r.uniform(0.1, 2, 400_000), np.zeros(400_000)))
def black_scholes(spot, strike, years, price):
    for i in parallel(len(spot)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
        above = 0.5 + 0.5 * math.erf(d / math.sqrt(2.0))
        below = 0.5 + 0.5 * math.erf((d - spread) / math.sqrt(2.0))
        price[i] = spot[i] * above - strike[i] * math.exp(-0.02 * years[i]) * below


@case(lambda r: (r.normal(size=(5000, 250)), 100.0, np.zeros(5000)))
def asian_option(shocks, strike, payoff):
    paths, steps = shocks.shape
    for p in parallel(paths):
        price, total = 100.0, 0.0
        for t in range(steps):
            price *= math.exp(0.0001 + 0.01 * shocks[p, t])
            total += price
        payoff[p] = max(total / steps - strike, 0.0)


@case(lambda r: (r.uniform(80, 120, 600), np.zeros((600, 201)), np.zeros(600)))
def binomial_tree(strike, values, price):
    steps = values.shape[1] - 1
    for i in parallel(len(strike)):
        for k in range(steps + 1):
            values[i, k] = max(100 * 1.02 ** (2.0 * k - steps) - strike[i], 0.0)
        for t in range(steps):
            for k in range(steps - t):
                values[i, k] = 0.497 * values[i, k + 1] + 0.502 * values[i, k]
        price[i] = values[i, 0]


@case(lambda r: (r.random((20_000, 30)), r.random(20_000) * 0.1, np.zeros(20_000)))
def present_value(flows, rate, value):
    for i in parallel(len(rate)):
        total = 0.0
        for t in range(flows.shape[1]):
            total += flows[i, t] / (1 + rate[i]) ** (0.5 * t)
        value[i] = total


@case(lambda r: (r.random((500, 2500)) + 1, np.zeros(500)))
def drawdown(prices, worst):
    for i in parallel(len(prices)):
        peak, fall = prices[i, 0], 0.0
        for t in range(prices.shape[1]):
            peak = max(peak, prices[i, t])
            fall = max(fall, 1 - prices[i, t] / peak)
        worst[i] = fall


@case(lambda r: (r.random((1500, 100)), r.random((100, 100)), np.zeros(1500)))
def portfolio_risk(weights, covariance, risk):
    count, n = weights.shape
    for p in parallel(count):
        total = 0.0
        for i in range(n):
            for j in range(n):
                total += weights[p, i] * covariance[i, j] * weights[p, j]
        risk[p] = math.sqrt(total)
