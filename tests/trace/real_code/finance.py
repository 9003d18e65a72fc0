import math

import numpy as np
from scipy import special
from scipy.special import erf, ndtr
from scipy.stats import norm

from real_code.inputs import case

TRADING_DAYS = 252


def _cdf(x):
    return 0.5 * (1.0 + erf(x / math.sqrt(2.0)))


@case("positive[n]", "positive[n]", "positive[n]", 0.03, 0.2)
def black_scholes(spot, strike, years, rate, vol):
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * years) / (vol * np.sqrt(years))
    d2 = d1 - vol * np.sqrt(years)
    discounted = strike * np.exp(-rate * years)
    call = spot * _cdf(d1) - discounted * _cdf(d2)
    return call, call - spot + discounted


@case("positive[n]", 1.1, 0.5, 0.03, 0.2, "put")
def greeks(spot, strike, years, rate, vol, kind):
    root = vol * math.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + vol * vol / 2) * years) / root
    delta = norm.cdf(d1) if kind == "call" else -norm.sf(d1)
    exercise = math.exp(-rate * years) * ndtr(root - d1)
    return {"delta": delta, "gamma": norm.pdf(d1) / (spot * root), "digital": exercise}


@case("f8[n]")
def polynomial_cdf(d):
    weights = (0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
    k = 1.0 / (1.0 + 0.2316419 * np.fabs(d))
    series = sum(w * k ** (i + 1) for i, w in enumerate(weights))
    tail = np.exp(-0.5 * d * d) * series / np.sqrt(2 * np.pi)
    tail[d > 0] = 1.0 - tail[d > 0]
    return tail


@case("f8[r, 16]", 100.0, 0.05, 0.2, 0.01)
def asian_option(noise, start, rate, vol, dt):
    steps = (rate - 0.5 * vol**2) * dt + vol * np.sqrt(dt) * noise
    paths = start * np.exp(np.cumsum(steps, axis=1))
    payoff = np.maximum(paths.mean(axis=1) - start, 0)
    return float(payoff.mean()), float(payoff.std(ddof=1) / math.sqrt(len(payoff)))


@case("f8[12, r]", 0.1, 0.02)
def mean_reverting_paths(noise, speed, dt):
    paths = np.zeros((noise.shape[0] + 1, noise.shape[1]))
    paths[0] = 0.05
    for t in range(1, len(paths)):
        paths[t] = paths[t - 1] + speed * (0.04 - paths[t - 1]) * dt + dt**0.5 * noise[t - 1]
    return paths


@case("positive[r]", 1.0, 8)
def binomial_tree(spot, strike, steps):
    up = math.exp(0.2 * math.sqrt(1 / steps))
    prices = spot[:, None] * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(prices - strike, 0.0)
    for _ in range(steps):
        values = 0.99 * (0.52 * values[:, 1:] + 0.48 * values[:, :-1])
    return values[:, 0]


@case("positive[n]")
def max_drawdown(prices):
    peaks = np.maximum.accumulate(prices)
    drawdown = (prices - peaks) / peaks
    return drawdown.min(), int(np.argmin(drawdown))


@case("positive[n]", 0.01)
def sharpe_and_sortino(prices, riskless):
    excess = np.diff(np.log(prices)) - riskless / TRADING_DAYS
    downside = excess[excess < 0]
    scale = np.sqrt(TRADING_DAYS) * (1 + excess.mean())
    return scale / max(excess.std(), 1e-12), scale / downside.std()


@case("f8[r, 16]", "positive[16]")
def portfolio_risk(returns, weights):
    weights = weights / weights.sum()
    return math.sqrt(weights @ np.cov(returns, rowvar=False) @ weights)


@case("f8[r, 16]", "unit[r]")
def present_value(flows, rates):
    return (flows / (1 + rates[:, np.newaxis]) ** np.arange(flows.shape[1])).sum(axis=1)


@case("positive[n]", "positive[n]", "positive[n]")
def true_range(high, low, close):
    before = np.roll(close, 1)
    before[0] = close[0]
    return np.max([high - low, abs(high - before), abs(low - before)], axis=0)


@case("positive[n]", 20)
def bollinger_bands(close, window):
    windows = np.lib.stride_tricks.sliding_window_view(close, window)
    middle, width = windows.mean(axis=-1), 2 * windows.std(axis=-1)
    return middle - width, middle + width


@case("positive[n]", "positive[n]")
def on_balance_volume(close, volume):
    return np.cumsum(np.sign(np.diff(close, prepend=close[0])) * volume)


@case("positive[n]")
def income_tax(income):
    brackets, rates = [0.0, 0.7, 1.0, 1.6, np.inf], [0.0, 0.2, 0.3, 0.45]
    tax = np.zeros(income.shape)
    for low, high, rate in zip(brackets, brackets[1:], rates, strict=False):
        tax += rate * (np.clip(income, low, high) - low)
    return np.round(tax, 2)


@case("unit[n]", "bool[n]", precision="f4")
def score_card(probability, defaulted):
    points = 600 - 20 / np.log(2) * special.logit(probability)
    return points[defaulted].mean(), len(points[~defaulted]), points[defaulted].size / len(points)
