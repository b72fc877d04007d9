"""The users' programs under torch.compile."""

from collections.abc import Callable

import torch
from torch import Tensor

import programs
from workloads import Arrays, sum_by

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Arrays:
    return {"y": torch.nn.functional.layer_norm(x, gain.shape, gain, bias)}


def moving_average(x: Tensor, window: int) -> Arrays:
    return {"y": programs.moving_average(x, window)["y"].float()}


def kmer_count(bases: Tensor) -> Arrays:
    codes = programs.kmer_codes(bases.int())
    return {"counts": sum_by(codes, torch.ones_like(codes), 4**programs.KMER)}


def blur_edges(image: Tensor) -> Arrays:
    return {"edges": programs.sobel(torch, programs.clamped(programs.blur(programs.clamped(image, 2)), 1))}


def monte_carlo(seed: int, paths: int, steps: int) -> Arrays:
    returns = programs.log_return(torch.randn(paths, steps, device=DEVICE), steps)
    return programs.asian_price(torch, 100 * returns.cumsum(1).exp().mean(1))


def top_three(group: Tensor, score: Tensor, groups: int) -> Arrays:
    """Three rounds of the greatest below the last. Positive floats order as their bits, which have an atomic max."""
    top, left = {}, score.view(torch.int32)
    for place in ("first", "second", "third"):
        best = left.new_zeros(groups).scatter_reduce(0, group, left, "amax")
        top[place], left = best.view(torch.float32), torch.where(left < best[group], left, 0)
    return top


def cross_entropy(logits: Tensor, labels: Tensor) -> Arrays:
    return {"loss": torch.nn.functional.cross_entropy(logits, labels.long())}


def standardise(x: Tensor) -> Arrays:
    variance, mean = torch.var_mean(x, 0, correction=0)
    return {"y": (x - mean) * variance.rsqrt()}


def drawdown(returns: Tensor) -> Arrays:
    levels = returns.cumsum(1)
    return {"deepest": (levels.cummax(1).values - levels).amax(1)}


def nearest(queries: Tensor, points: Tensor) -> Arrays:
    return {"least": programs.squared_distances(queries, points).amin(1)}


def embedding_bag(table: Tensor, ids: Tensor) -> Arrays:
    return {"sums": table[ids].sum(1)}


def fir(x: Tensor, taps: Tensor) -> Arrays:
    return {"y": programs.filtered(x, taps)}


def buckets(x: Tensor, edges: Tensor) -> Arrays:
    found = torch.bucketize(x, edges, out_int32=True)
    return {"counts": sum_by(found, torch.ones_like(found), len(edges) + 1)}


def grey(rgb: Tensor) -> Arrays:
    return {"y": programs.stretched_grey(rgb.float())}


FUNCTIONS: dict[str, Callable[..., Arrays]] = {
    "layer_norm": layer_norm,
    "moving_average": moving_average,
    "kmer_count": kmer_count,
    "blur_edges": blur_edges,
    "monte_carlo": monte_carlo,
    "top_three": top_three,
    "cross_entropy": cross_entropy,
    "standardise": standardise,
    "drawdown": drawdown,
    "life": programs.life,
    "nearest": nearest,
    "embedding_bag": embedding_bag,
    "fir": fir,
    "integral_image": programs.integral_image,
    "buckets": buckets,
    "grey": grey,
}
