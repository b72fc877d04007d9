"""JAX under jit, on the same device arrays through DLPack."""

import os
import tempfile
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import torch
from jax import Array, lax

import jax_programs
import matrices
from families.program import Program
from report import family
from timing import host_ms
from workloads import SPMV, Arrays, Peer, Problem, Workload, arguments, price_options, q1_terms

Outputs = dict[str, Array]

# XLA never returns memory, so leave half of it to the other peers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
# What one process compiles ahead, another finds here.
jax.config.update("jax_compilation_cache_dir", os.path.join(tempfile.gettempdir(), "peers-xla"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def select(values: Array, keep: Array) -> Outputs:
    rank = jnp.cumsum(keep, dtype=jnp.int32)
    slots = jnp.where(keep, rank - 1, len(values))
    y = jnp.empty_like(values).at[slots].set(values, mode="drop", unique_indices=True)
    return {"y": y, "length": rank[-1]}


def scan_chain(x: Array) -> Outputs:
    total = jnp.cumsum((3 * x + 1) & 7, dtype=jnp.int32)
    mixed = total ^ (total >> 3)
    return select(mixed, mixed & 1 == 0)


def histogram(bins: int, keys: Array) -> Outputs:
    return {"counts": jnp.zeros(bins, jnp.int32).at[keys].add(1, mode="promise_in_bounds")}


def reduce_by_key(keys: Array, values: Array) -> Outputs:
    run = jnp.cumsum(jnp.diff(keys, prepend=keys[:1]) != 0, dtype=jnp.int32)
    return {
        "run_keys": jnp.empty_like(keys).at[run].set(keys, indices_are_sorted=True),
        "sums": jax.ops.segment_sum(values, run, len(keys), indices_are_sorted=True),
        "length": run[-1] + 1,
    }


def sort_pairs(keys: Array, values: Array) -> Outputs:
    keys, values = lax.sort_key_val(keys, values, is_stable=True)
    return {"sorted_keys": keys, "sorted_values": values}


def stencil(x: Array) -> Outputs:
    p = jnp.pad(x, 1, mode="edge")
    return {"y": 0.2 * (x + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])}


def nbody(x: Array, y: Array, z: Array, mass: Array) -> Outputs:
    dx, dy, dz = x - x[:, None], y - y[:, None], z - z[:, None]
    pull = mass * lax.rsqrt(dx * dx + dy * dy + dz * dz + 1e-3) ** 3
    return {"ax": (dx * pull).sum(1), "ay": (dy * pull).sum(1), "az": (dz * pull).sum(1)}


def mandelbrot(re: Array, im: Array) -> Outputs:
    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, y, count = state  # an escaped point never returns, so it needs no mask
        return x * x - y * y + re, 2 * x * y + im[:, None], count + (x * x + y * y <= 4)

    zeros = jnp.zeros((len(im), len(re)), jnp.float32)
    state = lax.fori_loop(0, 255, step, (zeros, zeros, zeros.astype(jnp.int32)), unroll=15)
    return {"iterations": state[2]}


def kmeans_step(points: Array, centroids: Array) -> Outputs:
    nearest = lax.argmin(jnp.square(points[:, None] - centroids).sum(2), 1, jnp.int32)
    member = nearest[:, None] == jnp.arange(16, dtype=jnp.int32)
    return {
        "assignment": nearest,
        "sums": jnp.where(member[:, :, None], points[:, None], 0).sum(0),
        "counts": member.sum(0, dtype=jnp.int32),
    }


def tpch_q6(shipdate: Array, quantity: Array, price: Array, discount: Array) -> Outputs:
    keep = (shipdate >= 8766) & (shipdate < 9131) & (quantity < 2400)
    keep &= (discount >= 5) & (discount <= 7)
    return {"revenue": jnp.where(keep, price * discount, 0).sum()}


def tpch_q1(**table: Array) -> Outputs:
    """Masked sums, because a scatter into six groups serialises on its atomics."""
    group, terms = q1_terms(jnp, table)
    return {name: jnp.stack([jnp.where(group == g, term, 0).sum() for g in range(6)]) for name, term in terms.items()}


def spmv_coo(height: int, rows: Array, columns: Array, values: Array, x: Array) -> Outputs:
    products = values * x.at[columns].get(mode="promise_in_bounds")
    return {"y": jax.ops.segment_sum(products, rows, height, indices_are_sorted=True)}


FUNCTIONS: dict[str, Callable[..., Outputs]] = {
    "dot": lambda x, y: {"sum": (x * y).sum()},
    "saxpy": lambda x, y: {"z": 2.5 * x + y},
    "filter_sum": lambda x: {"sum": jnp.where(x > 0.5, x * x, 0).sum()},
    "stats": lambda x: {"sum": x.sum(), "sumsq": (x * x).sum(), "min": x.min(), "max": x.max()},
    "scan": lambda x: {"y": jnp.cumsum(x, dtype=jnp.int32)},
    "compact": lambda x: select(x, x > 0.5),
    "scan_chain": scan_chain,
    "histogram": partial(histogram, 256),
    "histogram_wide": partial(histogram, 2**20),
    "reduce_by_key": reduce_by_key,
    "sort": lambda keys: {"sorted_keys": jnp.sort(keys)},
    "sort_pairs": sort_pairs,
    "row_sum": lambda x: {"sums": x.sum(1)},
    "col_sum": lambda x: {"sums": x.sum(0)},
    "softmax": lambda x: {"y": jax.nn.softmax(x, 1)},
    "black_scholes": partial(price_options, jnp),
    "stencil": stencil,
    "nbody": nbody,
    "mandelbrot": mandelbrot,
    "kmeans_step": kmeans_step,
    "tpch_q6": tpch_q6,
    "tpch_q1": tpch_q1,
    **dict.fromkeys(SPMV, spmv_coo),
}


def functions(workload: Workload) -> dict[str, Callable[..., Outputs]]:
    if isinstance(workload, Program):
        return {peer: function for peer, function in workload.peers.items() if family(peer) == "jax"}
    name = workload.name
    return {"jax": FUNCTIONS[name]} if name in FUNCTIONS else jax_programs.FUNCTIONS.get(name, {})


def compiled_call(workload: Workload, peer: str, inputs: Arrays) -> Callable[[], Outputs]:
    # The families' peers count on JAX's default types, which have 32 bits.
    jax.config.update("jax_enable_x64", not isinstance(workload, Program))
    given, function = arguments(inputs), functions(workload)[peer]
    if workload.name in SPMV:
        function = partial(function, len(given["row_offsets"]) - 1)
        given["rows"] = matrices.coo_rows(given.pop("row_offsets"))
    arrays = {name: jnp.from_dlpack(a) for name, a in given.items() if torch.is_tensor(a)}
    numbers = {name: number for name, number in given.items() if name not in arrays}
    return partial(jax.jit(partial(function, **numbers)).lower(**arrays).compile(), **arrays)


def run(peer: str, problem: Problem) -> tuple[Arrays, float]:
    call = compiled_call(problem.workload, peer, problem.inputs)
    outputs = jax.block_until_ready(call())
    ms = host_ms(call, jax.block_until_ready)
    return problem.in_our_widths({name: torch.from_dlpack(a) for name, a in outputs.items()}), ms


def peers(workload: Workload) -> dict[str, Peer]:
    return {peer: partial(run, peer) for peer in functions(workload)}
