"""The workloads: seeded inputs, plain references, tolerances and minimum traffic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import matrices

Arrays = dict[str, Tensor]
CG_ROUNDS = 50  # as in graphs/cg.ron

# References and peers in f32 keep all of its precision, as our graphs do.
torch.backends.cudnn.allow_tf32 = False


def arguments(inputs: Arrays) -> dict[str, Any]:
    """Arrays, and each scalar as a number, since a peer's compiler needs to know those that give shapes."""
    return {name: a if a.ndim else a.item() for name, a in inputs.items()}


class Source:
    """Seeded random arrays, made on the GPU if there is one."""

    def __init__(self, small: bool) -> None:
        self.small = small
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.generator = torch.Generator(self.device).manual_seed(1)

    def size(self, full: int, small: int = 2**14) -> int:
        return small if self.small else full

    def shape(self, full: tuple[int, ...], small: tuple[int, ...]) -> tuple[int, ...]:
        return small if self.small else full

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, *shape: int, mean: float = 0.0) -> Tensor:
        return torch.empty(shape, device=self.device).normal_(mean, generator=self.generator)

    def half(self, *shape: int, scale: float = 1.0) -> Tensor:
        """Normal f16 values."""
        return (self.normal(*shape) * scale).half()

    def integers(self, *shape: int, low: int = 0, high: int) -> Tensor:
        """i32 values in [low, high)."""
        return torch.randint(low, high, shape, dtype=torch.int32, device=self.device, generator=self.generator)

    def bytes(self, *shape: int) -> Tensor:
        return self.integers(*shape, high=256).byte()

    def bits(self, n: int) -> Tensor:
        """u32 values over the whole range."""
        halves = self.integers(2 * n, low=-(2**15), high=2**15).short()
        return halves.view(torch.uint32)


def mean_magnitude(a: Tensor) -> Tensor:
    return a.abs().mean()


@dataclass(frozen=True)
class Workload:
    """One task. Integer outputs must be exact."""

    name: str
    generate: Callable[[Source], Arrays]
    reference: Callable[..., Arrays]
    tolerance: float = 0.0  # bound on |out - ref| / (|ref| + typical(ref)), for each element
    outliers: float = 0.0  # fraction of the elements that may miss
    ragged: bool = False  # the outputs' length depends on the data
    prefix: str = ""  # of the input files' names, where the inputs are one table's columns
    floats: torch.dtype | None = torch.float32  # the type of the float outputs, or None for that of the reference's
    typical: Callable[[Tensor], Tensor] = mean_magnitude
    shared_graph: str = ""  # where the graph is not named after the workload
    original: str = ""  # of a near miss
    unread: float = 0.0  # the share of the inputs' bytes that lies in sectors which no output needs

    @property
    def graph(self) -> str:
        return self.shared_graph or self.name


class WrongAnswer(Exception):
    """Outputs that do not match the reference."""


class Problem:
    """A workload's inputs and expected outputs, resident on the device."""

    def __init__(self, workload: Workload, source: Source) -> None:
        self.workload = workload
        self.inputs = workload.generate(source)
        self.expected = workload.reference(**self.inputs)

    def dtype(self, output: str) -> torch.dtype:
        expected = self.expected[output]
        return self.workload.floats if self.workload.floats and expected.is_floating_point() else expected.dtype

    def min_bytes(self) -> int:
        """Each input read once and each output written once, in whole sectors of 32 bytes."""
        written = sum(a.numel() * self.dtype(name).itemsize for name, a in self.expected.items())
        return written + round((1 - self.workload.unread) * sum(a.nbytes for a in self.inputs.values()))

    def in_our_widths(self, outputs: Arrays) -> Arrays:
        """PyTorch gives positions as i64 and JAX as i32. Neither is charged for converting them."""
        widths = {torch.int32, torch.int64}
        other = [name for name in self.expected if {outputs[name].dtype, self.dtype(name)} == widths]
        return outputs | {name: outputs[name].to(self.dtype(name)) for name in other}

    def check(self, outputs: Arrays) -> None:
        """Raises WrongAnswer. Ragged outputs may be padded if a `length` comes with them."""
        for name, want in self.expected.items():
            if name not in outputs:
                raise WrongAnswer(f"{name}: missing")
            got, want = torch.atleast_1d(outputs[name].to(want.device), want)
            if self.workload.ragged and "length" in outputs:
                got = got[: int(outputs["length"])]
            if (got.dtype, got.shape) != (self.dtype(name), want.shape):
                raise WrongAnswer(
                    f"{name}: {got.dtype}{list(got.shape)}, expected {self.dtype(name)}{list(want.shape)}"
                )
            if want.is_floating_point():
                want = want.to(torch.promote_types(want.dtype, torch.float32))
                bound = self.workload.tolerance * (want.abs() + self.workload.typical(want))
                matches = (got - want).abs() <= bound  # false for NaN
            else:
                matches = signed(got) == signed(want)
            misses = want.numel() - int(matches.count_nonzero())
            if misses > self.workload.outliers * want.numel():
                raise WrongAnswer(f"{name}: {misses} of {want.numel()} elements differ")


# Solves a problem: returns its outputs and the median milliseconds of one run.
Peer = Callable[[Problem], tuple[Arrays, float]]


def signed(a: Tensor) -> Tensor:
    """Views u32 as i32, since PyTorch has few operations on u32."""
    return a.view(torch.int32) if a.dtype == torch.uint32 else a


# Inputs


def vector(s: Source) -> Arrays:
    return {"x": s.uniform(s.size(2**28))}


def two_vectors(s: Source) -> Arrays:
    return {"x": s.uniform(s.size(2**28)), "y": s.uniform(s.size(2**28))}


def normal_vector(s: Source) -> Arrays:
    return {"x": s.normal(s.size(2**28), mean=1.0)}


def integer_vector(name: str, high: int, s: Source) -> Arrays:
    return {name: s.integers(s.size(2**28), high=high)}


def keyed_runs(s: Source) -> Arrays:
    n = s.size(2**27)
    run = (s.integers(n, high=32) == 0).cumsum(0)
    return {"keys": (run * 7919 % 1_000_003).int(), "values": s.uniform(n)}


def random_keys(s: Source) -> Arrays:
    return {"keys": s.bits(s.size(2**27))}


def random_pairs(s: Source) -> Arrays:
    return {"keys": s.bits(s.size(2**27)), "values": s.bits(s.size(2**27))}


def square(s: Source) -> Arrays:
    n = s.size(16384, 256)
    return {"x": s.uniform(n, n)}


def logits(s: Source) -> Arrays:
    return {"x": s.normal(s.size(65536, 16), 4096)}


def options(s: Source) -> Arrays:
    n = s.size(2**26)
    return {
        "price": s.uniform(n, low=5, high=30),
        "strike": s.uniform(n, low=1, high=100),
        "years": s.uniform(n, low=0.25, high=10),
    }


def bodies(s: Source) -> Arrays:
    return {name: s.uniform(s.size(65536, 1024)) for name in ("x", "y", "z", "mass")}


def complex_plane(s: Source) -> Arrays:
    n = s.size(4096, 256)
    step = torch.arange(n, device=s.device) * (3 / n)
    return {"re": step - 2.0, "im": step - 1.5}


def point_cloud(s: Source) -> Arrays:
    # Multiples of 1/256 make squared distances exact in f32, so the assignment is unique.
    return {
        "points": s.integers(s.size(2**24), 4, high=256) / 256,
        "centroids": s.integers(16, 4, high=256) / 256,
    }


def lineitem(s: Source) -> Arrays:
    """Dates are days since 1970; the i64 columns are hundredths."""
    n = s.size(60_000_000)
    today = 9298
    shipdate = s.integers(n, low=8036, high=10562)
    received = shipdate + s.integers(n, low=1, high=31) <= today
    units = s.integers(n, low=1, high=51).long()
    return {
        "shipdate": shipdate,
        "quantity": units * 100,
        "price": units * s.integers(n, low=90_000, high=210_000),
        "discount": s.integers(n, high=11).long(),
        "tax": s.integers(n, high=9).long(),
        "returnflag": torch.where(received, 2 * s.integers(n, high=2), 1).byte(),
        "linestatus": (shipdate > today).byte(),
    }


def q6_columns(s: Source) -> Arrays:
    table = lineitem(s)
    return {name: table[name] for name in ("shipdate", "quantity", "price", "discount")}


def doubles(s: Source, n: int) -> Tensor:
    return torch.rand(n, dtype=torch.float64, device=s.device, generator=s.generator)


def coarse(s: Source, n: int) -> Tensor:
    """Multiples of 1/32 in [-1, 1]: millions of their products add up exactly in f32, in any order."""
    return s.integers(n, low=-32, high=33) / 32


def csr_system(
    pattern: Callable[[int, torch.Generator], matrices.Pattern],
    full: int,
    s: Source,
    small: int = 8,
    numbers: Callable[[Source, int], Tensor] = Source.uniform,
) -> Arrays:
    row_offsets, columns, width = pattern(s.size(full, small), s.generator)
    return {"row_offsets": row_offsets, "columns": columns, "values": numbers(s, len(columns)), "x": numbers(s, width)}


def diffusion(s: Source) -> Arrays:
    """The 27-point Laplacian with uneven weights, plus a quarter of the identity: symmetric and positive definite."""
    row_offsets, columns, n = matrices.stencil(s.size(128, 8), s.generator)
    rows, conductance = matrices.coo_rows(row_offsets), s.uniform(n, low=0.5, high=1)
    weights = torch.where(rows == columns, 0, conductance[rows] * conductance[columns])
    diagonal = sum_by(rows, weights.double(), n).float() + 0.25
    values = torch.where(rows == columns, diagonal[rows], -weights)
    return {"row_offsets": row_offsets, "columns": columns, "values": values, "b": s.uniform(n)}


# References


def dot(x: Tensor, y: Tensor) -> Arrays:
    return {"sum": (x.double() * y).sum()}


def saxpy(x: Tensor, y: Tensor) -> Arrays:
    return {"z": 2.5 * x.double() + y}


def filter_sum(x: Tensor) -> Arrays:
    return {"sum": x[x > 0.5].double().square().sum()}


def stats(x: Tensor) -> Arrays:
    x = x.double()
    return {"sum": x.sum(), "sumsq": x.square().sum(), "min": x.min(), "max": x.max()}


def scan(x: Tensor) -> Arrays:
    return {"y": x.long().cumsum(0).int()}


def compact(x: Tensor) -> Arrays:
    return {"y": x[x > 0.5].double()}


def scan_chain(x: Tensor) -> Arrays:
    total = ((3 * x.long() + 1) & 7).cumsum(0)
    mixed = total ^ (total >> 3)
    return {"y": mixed[mixed & 1 == 0].int()}


def histogram(bins: int, keys: Tensor) -> Arrays:
    return {"counts": keys.bincount(minlength=bins).int()}


def reduce_by_key(keys: Tensor, values: Tensor) -> Arrays:
    run_keys, run = keys.unique_consecutive(return_inverse=True)
    return {"run_keys": run_keys, "sums": sum_by(run, values.double(), len(run_keys))}


def sort(**columns: Tensor) -> Arrays:
    order = (signed(columns["keys"]).long() & 0xFFFFFFFF).argsort(stable=True)
    return {f"sorted_{name}": signed(a)[order].view(a.dtype) for name, a in columns.items()}


def axis_sum(axis: int, x: Tensor) -> Arrays:
    return {"sums": x.double().sum(axis)}


def softmax(x: Tensor) -> Arrays:
    return {"y": x.double().softmax(1)}


def price_options(xp: Any, price: Any, strike: Any, years: Any) -> dict[str, Any]:
    """European options at rate 0.02 and volatility 0.3, in the array namespace `xp`."""

    def normal_cdf(d: Any) -> Any:  # Abramowitz and Stegun, formula 26.2.17
        k = 1 / (1 + 0.2316419 * abs(d))
        series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
        series = k * (0.31938153 + k * (-0.356563782 + k * series))
        tail = 0.3989422804014327 * xp.exp(-0.5 * d * d) * series
        return xp.where(d > 0, 1 - tail, tail)

    spread = 0.3 * xp.sqrt(years)
    d1 = (xp.log(price / strike) + (0.02 + 0.5 * 0.3**2) * years) / spread
    n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
    present = strike * xp.exp(-0.02 * years)
    return {"call": price * n1 - present * n2, "put": present * (1 - n2) - price * (1 - n1)}


def black_scholes(price: Tensor, strike: Tensor, years: Tensor) -> Arrays:
    return price_options(torch, price.double(), strike.double(), years.double())


def stencil(x: Tensor) -> Arrays:
    p = torch.nn.functional.pad(x.double()[None], (1, 1, 1, 1), mode="replicate")[0]
    return {"y": 0.2 * (x + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])}


def nbody(x: Tensor, y: Tensor, z: Tensor, mass: Tensor) -> Arrays:
    position = torch.stack([x, y, z]).double()
    parts = []
    for targets in position.split(1024, dim=1):
        d = position[:, None, :] - targets[:, :, None]
        parts.append((d * (mass * (d.square().sum(0) + 1e-3).rsqrt() ** 3)).sum(2))
    ax, ay, az = torch.cat(parts, dim=1)
    return {"ax": ax, "ay": ay, "az": az}


def mandelbrot(re: Tensor, im: Tensor) -> Arrays:
    c = torch.complex(re.double()[None, :], im.double()[:, None])
    z = torch.zeros_like(c)
    inside = torch.ones_like(c, dtype=torch.bool)
    iterations = torch.zeros_like(c, dtype=torch.int32)
    for _ in range(255):
        inside &= z.real.square() + z.imag.square() <= 4
        iterations += inside
        z = z * z + c
    return {"iterations": iterations}


def kmeans_step(points: Tensor, centroids: Tensor) -> Arrays:
    points = points.double()
    nearest = torch.stack([(points - c).square().sum(1) for c in centroids]).argmin(0)
    return {
        "assignment": nearest.int(),
        "sums": torch.stack([points[nearest == k].sum(0) for k in range(16)]),
        "counts": nearest.bincount(minlength=16).int(),
    }


def tpch_q6(shipdate: Tensor, quantity: Tensor, price: Tensor, discount: Tensor) -> Arrays:
    keep = (shipdate >= 8766) & (shipdate < 9131) & (quantity < 2400)
    keep &= (discount >= 5) & (discount <= 7)
    return {"revenue": (price * discount)[keep].sum()}


def q1_terms(xp: Any, table: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Each row's group (6 if filtered out) and the terms to sum, in the array namespace `xp`."""
    group = xp.where(table["shipdate"] <= 10471, 2 * table["returnflag"] + table["linestatus"], 6)
    discounted = table["price"] * (100 - table["discount"])
    return group, {
        "sum_quantity": table["quantity"],
        "sum_price": table["price"],
        "sum_discounted": discounted,
        "sum_charge": discounted * (100 + table["tax"]),
        "sum_discount": table["discount"],
        "count": xp.ones_like(discounted),
    }


def tpch_q1(**table: Tensor) -> Arrays:
    group, terms = q1_terms(torch, table)
    return {name: torch.stack([term[group == g].sum() for g in range(6)]) for name, term in terms.items()}


def spmv(row_offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Arrays:
    return {"y": sum_by(matrices.coo_rows(row_offsets), values.double() * x[columns], len(row_offsets) - 1)}


def cg(row_offsets: Tensor, columns: Tensor, values: Tensor, b: Tensor) -> Arrays:
    r = p = b.double()
    x = torch.zeros_like(r)
    for _ in range(CG_ROUNDS):
        q, rr = spmv(row_offsets, columns, values, p)["y"], r @ r
        alpha = rr / (p @ q)
        x, r = x + alpha * p, r - alpha * q
        p = r + (r @ r) / rr * p
    return {"x": x}


def sum_by(index: Tensor, values: Tensor, length: int) -> Tensor:
    return values.new_zeros(length).index_add_(0, index, values)


def product(name: str, *matrix: Any, **options: Any) -> Workload:
    """The arguments after the name are those of `csr_system`."""
    return Workload(name, partial(csr_system, *matrix, **options), spmv, 1e-4, shared_graph="spmv")


WORKLOADS = {
    w.name: w
    for w in [
        Workload("dot", two_vectors, dot, 1e-4),
        Workload("saxpy", two_vectors, saxpy, 1e-6),
        Workload("filter_sum", vector, filter_sum, 1e-4),
        Workload("stats", normal_vector, stats, 1e-4),
        Workload("scan", partial(integer_vector, "x", 8), scan),
        Workload("compact", vector, compact, ragged=True),
        Workload("scan_chain", partial(integer_vector, "x", 1024), scan_chain, ragged=True),
        Workload("histogram", partial(integer_vector, "keys", 256), partial(histogram, 256)),
        Workload("histogram_wide", partial(integer_vector, "keys", 2**20), partial(histogram, 2**20)),
        Workload("reduce_by_key", keyed_runs, reduce_by_key, 1e-5, ragged=True),
        Workload("sort", random_keys, sort),
        Workload("sort_pairs", random_pairs, sort),
        Workload("row_sum", square, partial(axis_sum, 1), 1e-5),
        Workload("col_sum", square, partial(axis_sum, 0), 1e-5),
        Workload("softmax", logits, softmax, 1e-5),
        Workload("black_scholes", options, black_scholes, 1e-4),
        Workload("stencil", square, stencil, 1e-6),
        Workload("nbody", bodies, nbody, 1e-3),
        Workload("mandelbrot", complex_plane, mandelbrot, outliers=0.005),
        Workload("kmeans_step", point_cloud, kmeans_step, 1e-4),
        Workload("tpch_q6", q6_columns, tpch_q6, prefix="lineitem."),
        Workload("tpch_q1", lineitem, tpch_q1, prefix="lineitem."),
        product("spmv_stencil", matrices.stencil, 128),
        product("spmv_blocks", matrices.blocks, 64),
        product("spmv_random", matrices.uniform, 21),
        product("spmv_powerlaw", matrices.rmat, 22),
        product("spmv_perturbed", matrices.perturbed, 128),
        product("spmv_mixed", matrices.mixed, 48, numbers=coarse),
        product("spmv_mesh", matrices.mesh, 121_192, small=1001),
        product("spmv_wide", matrices.wide, 1_000_000, small=10_000),
        product("spmv_arrow", matrices.arrow, 24, numbers=coarse),
        Workload(
            "spmv_f64", partial(csr_system, matrices.stencil, 128, numbers=doubles), spmv, 1e-12, floats=torch.float64
        ),
        Workload("cg", diffusion, cg, 1e-3),
    ]
}
SPMV = [name for name in WORKLOADS if name.startswith("spmv_")]
