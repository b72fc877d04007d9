"""Programs as a user would write them, to find the cliffs that the other workloads miss."""

from typing import Any

import torch
from torch import Tensor

from workloads import Arrays, Source, Workload

KMER = 12  # as in graphs/kmer_count.ron


# Inputs


def activations(s: Source) -> Arrays:
    return {"x": s.normal(s.size(2**18, 16), 768, mean=0.5), "gain": s.uniform(768), "bias": s.uniform(768)}


def series(s: Source) -> Arrays:
    return {"x": s.uniform(s.size(2**28)), "window": torch.tensor(250)}


def genome(s: Source) -> Arrays:
    letters = torch.tensor(list(b"ACGT"), dtype=torch.uint8, device=s.device)
    return {"bases": letters[s.integers(s.size(2**28), high=4)]}


def picture(s: Source) -> Arrays:
    n = s.size(16384, 256)
    return {"image": s.uniform(n, n)}


def simulation(s: Source) -> Arrays:
    return {"seed": torch.tensor(1), "paths": torch.tensor(2**22), "steps": torch.tensor(s.size(64, 2))}


def scores(s: Source) -> Arrays:
    """No two scores are equal, which the peers rely on."""
    n, groups = s.size(2**27), s.size(100_000, 100)
    ranks = torch.randperm(n, dtype=torch.int32, device=s.device, generator=s.generator)
    score = (ranks + 0x3F80_0000).view(torch.float32)
    return {"group": s.integers(n, high=groups), "score": score, "groups": torch.tensor(groups)}


def predictions(s: Source) -> Arrays:
    rows, classes = s.size(8192, 8), s.size(50257, 5003)
    return {"logits": s.normal(rows, classes), "labels": s.integers(rows, high=classes)}


def features(s: Source) -> Arrays:
    return {"x": s.normal(s.size(2**20, 1000), 200, mean=0.5)}


def daily_returns(s: Source) -> Arrays:
    return {"returns": s.normal(s.size(100_000, 16), 2520)}


def colony(s: Source) -> Arrays:
    n = s.size(16384, 256)
    return {"cells": s.integers(n, n, high=2).byte()}


def point_clouds(s: Source) -> Arrays:
    return {"queries": s.uniform(s.size(2**15, 100), 8), "points": s.uniform(s.size(2**15, 300), 8)}


def bags_of_words(s: Source) -> Arrays:
    words = s.size(2**20, 1000)
    return {"table": s.uniform(words, 64), "ids": s.integers(s.size(2**18, 100), 20, high=words)}


def signal(s: Source) -> Arrays:
    return {"x": s.uniform(s.size(2**26)), "taps": s.uniform(63)}


def dim_picture(s: Source) -> Arrays:
    n = s.size(16384, 256)
    return {"image": s.integers(n, n, high=8).byte()}


def readings(s: Source) -> Arrays:
    return {"x": s.uniform(s.size(2**27)), "edges": s.uniform(1000).sort().values}


def photograph(s: Source) -> Arrays:
    return {"rgb": s.integers(s.size(12000, 120), s.size(16000, 160), 3, high=256).byte()}


# Parts that the peers share, for arrays of any library


def kmer_codes(letters: Any) -> Any:
    count, digits = len(letters) - KMER + 1, letters >> 1 & 3
    codes = digits[:count]
    for k in range(1, KMER):
        codes = codes << 2 | digits[k : k + count]
    return codes


def blur(p: Any) -> Any:
    """Of an image with a margin of 2."""
    p = (p[:, :-4] + 4 * p[:, 1:-3] + 6 * p[:, 2:-2] + 4 * p[:, 3:-1] + p[:, 4:]) / 16
    return (p[:-4] + 4 * p[1:-3] + 6 * p[2:-2] + 4 * p[3:-1] + p[4:]) / 16


def sobel(xp: Any, p: Any) -> Any:
    """Of an image with a margin of 1."""
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return xp.sqrt(gx * gx + gy * gy)


def log_return(normal: Any, steps: int) -> Any:
    return (0.02 - 0.5 * 0.3**2) / steps + 0.3 / steps**0.5 * normal


def asian_price(xp: Any, means: Any) -> dict[str, Any]:
    return {"price": 0.9801986733 * xp.where(means > 100, means - 100, 0).mean()}


def generation(xp: Any, cells: Any) -> Any:
    around = sum(xp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return (around == 3) | (around == 2) & (cells == 1)


def squared_distances(queries: Any, points: Any) -> Any:
    return sum((queries[:, k, None] - points[:, k]) ** 2 for k in range(queries.shape[1]))


def filtered(x: Any, taps: Any) -> Any:
    count = len(x) - len(taps) + 1
    return sum(x[k : k + count] * taps[k] for k in range(len(taps)))


def stretched_grey(rgb: Any) -> Any:
    luma = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    return (luma - luma.min()) / (luma.max() - luma.min())


# References


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Arrays:
    return {"y": torch.nn.functional.layer_norm(x.double(), gain.shape, gain.double(), bias.double())}


def moving_average(x: Tensor, window: int | Tensor) -> Arrays:
    totals, window = x.cumsum(0, dtype=torch.float64), int(window)
    counts = torch.arange(1, len(x) + 1, device=x.device).clamp(max=window)
    return {"y": (totals - torch.nn.functional.pad(totals[:-window], (window, 0))) / counts}


def kmer_count(bases: Tensor) -> Arrays:
    return {"counts": kmer_codes(bases.int()).bincount(minlength=4**KMER).int()}


def clamped(image: Tensor, margin: int) -> Tensor:
    return torch.nn.functional.pad(image[None], (margin,) * 4, mode="replicate")[0]


def blur_edges(image: Tensor) -> Arrays:
    return {"edges": sobel(torch, clamped(blur(clamped(image.double(), 2)), 1))}


def monte_carlo(seed: Tensor, paths: Tensor, steps: Tensor) -> Arrays:
    """Each side draws its own numbers, so the tolerance is five standard errors."""
    source = Source(small=False)
    source.generator.manual_seed(int(seed))
    returns = log_return(source.normal(int(paths), int(steps)).double(), int(steps))
    return asian_price(torch, 100 * returns.cumsum(1).exp().mean(1))


def top_three(group: Tensor, score: Tensor, groups: Tensor) -> Arrays:
    ordered = (group.long() << 32 | score.view(torch.int32)).sort().values.int().view(torch.float32)
    ends = group.bincount(minlength=int(groups)).cumsum(0)
    return {name: ordered[ends - place].double() for place, name in enumerate(("first", "second", "third"), 1)}


def cross_entropy(logits: Tensor, labels: Tensor) -> Arrays:
    return {"loss": torch.nn.functional.cross_entropy(logits.double(), labels.long())}


def standardise(x: Tensor) -> Arrays:
    return {"y": (x - x.double().mean(0)) / x.double().std(0, correction=0)}


def drawdown(returns: Tensor) -> Arrays:
    levels = returns.double().cumsum(1)
    return {"deepest": (levels.cummax(1).values - levels).amax(1)}


def life(cells: Tensor) -> Arrays:
    return {"next": generation(torch, cells).byte()}


def nearest(queries: Tensor, points: Tensor) -> Arrays:
    return {"least": torch.cat([squared_distances(some, points).amin(1) for some in queries.double().split(4096)])}


def embedding_bag(table: Tensor, ids: Tensor) -> Arrays:
    return {"sums": torch.nn.functional.embedding_bag(ids, table.double(), mode="sum")}


def fir(x: Tensor, taps: Tensor) -> Arrays:
    return {"y": filtered(x.double(), taps.double())}


def integral_image(image: Tensor) -> Arrays:
    return {"sums": image.cumsum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32)}


def buckets(x: Tensor, edges: Tensor) -> Arrays:
    return {"counts": torch.bucketize(x, edges).bincount(minlength=len(edges) + 1).int()}


def grey(rgb: Tensor) -> Arrays:
    return {"y": stretched_grey(rgb.double())}


PROGRAMS = {
    w.name: w
    for w in [
        Workload("layer_norm", activations, layer_norm, 1e-5),
        Workload("moving_average", series, moving_average, 1e-6),
        Workload("kmer_count", genome, kmer_count),
        Workload("blur_edges", picture, blur_edges, 1e-4),
        Workload("monte_carlo", simulation, monte_carlo, 3e-3),
        Workload("top_three", scores, top_three),
        Workload("cross_entropy", predictions, cross_entropy, 1e-5),
        Workload("standardise", features, standardise, 1e-4),
        Workload("drawdown", daily_returns, drawdown, 1e-4),
        Workload("life", colony, life),
        Workload("nearest", point_clouds, nearest, 1e-5),
        Workload("embedding_bag", bags_of_words, embedding_bag, 1e-5),
        Workload("fir", signal, fir, 1e-5),
        Workload("integral_image", dim_picture, integral_image),
        Workload("buckets", readings, buckets),
        Workload("grey", photograph, grey, 1e-5),
    ]
}
