"""The users' programs in JAX, some of them in several ways. The fastest counts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

import programs

Outputs = dict[str, Array]


def layer_norm(x: Array, gain: Array, bias: Array) -> Outputs:
    centred = x - x.mean(1, keepdims=True)
    return {"y": centred * lax.rsqrt((centred * centred).mean(1, keepdims=True) + 1e-5) * gain + bias}


def moving_average(x: Array, window: int) -> Outputs:
    totals = jnp.cumsum(x, dtype=jnp.float64)
    counts = jnp.minimum(jnp.arange(1, len(x) + 1, dtype=jnp.int32), window)
    return {"y": ((totals - jnp.pad(totals[:-window], (window, 0))) / counts).astype(jnp.float32)}


def kmer_count(bases: Array) -> Outputs:
    codes = programs.kmer_codes(bases.astype(jnp.int32))
    return {"counts": jnp.zeros(4**programs.KMER, jnp.int32).at[codes].add(1, mode="promise_in_bounds")}


def blur_edges(image: Array) -> Outputs:
    return {"edges": programs.sobel(jnp, jnp.pad(programs.blur(jnp.pad(image, 2, mode="edge")), 1, mode="edge"))}


def blur_edges_indexed(image: Array) -> Outputs:
    """Clamped indices, which XLA fuses more readily than the slices that `pad` joins."""

    def clamped(a: Array, margin: int) -> Array:
        rows, columns = (jnp.arange(-margin, n + margin, dtype=jnp.int32).clip(0, n - 1) for n in a.shape)
        return a.at[rows[:, None], columns].get(mode="promise_in_bounds")

    return {"edges": programs.sobel(jnp, clamped(programs.blur(clamped(image, 2)), 1))}


def monte_carlo(seed: int, paths: int, steps: int) -> Outputs:
    returns = programs.log_return(jax.random.normal(jax.random.key(seed), (paths, steps), jnp.float32), steps)
    return programs.asian_price(jnp, 100 * jnp.exp(returns.cumsum(1)).mean(1))


def monte_carlo_stepped(seed: int, paths: int, steps: int) -> Outputs:
    def step(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        spot = state[0] * jnp.exp(programs.log_return(jax.random.normal(key, (paths,), jnp.float32), steps))
        return (spot, state[1] + spot), None

    start = jnp.full(paths, 100, jnp.float32), jnp.zeros(paths, jnp.float32)
    (_, total), _ = lax.scan(step, start, jax.random.split(jax.random.key(seed), steps), unroll=8)
    return programs.asian_price(jnp, total / steps)


def top_three(group: Array, score: Array, groups: int) -> Outputs:
    """Three rounds of the greatest below the last."""
    top = {}
    for place in ("first", "second", "third"):
        top[place] = jax.ops.segment_max(score, group, groups, mode="promise_in_bounds")
        score = jnp.where(score < top[place].at[group].get(mode="promise_in_bounds"), score, -jnp.inf)
    return top


def cross_entropy(logits: Array, labels: Array) -> Outputs:
    return {"loss": (jax.nn.logsumexp(logits, 1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]).mean()}


def standardise(x: Array) -> Outputs:
    return {"y": (x - x.mean(0)) * lax.rsqrt(x.var(0))}


def drawdown(returns: Array) -> Outputs:
    levels = returns.cumsum(1)
    return {"deepest": (lax.cummax(levels, 1) - levels).max(1)}


def life(cells: Array) -> Outputs:
    return {"next": programs.generation(jnp, cells).astype(jnp.uint8)}


def embedding_bag(table: Array, ids: Array) -> Outputs:
    return {"sums": table.at[ids].get(mode="promise_in_bounds").sum(1)}


def fir(x: Array, taps: Array) -> Outputs:
    return {"y": programs.filtered(x, taps)}


def integral_image(image: Array) -> Outputs:
    return {"sums": image.cumsum(1, dtype=jnp.int32).cumsum(0, dtype=jnp.int32)}


def buckets(x: Array, edges: Array) -> Outputs:
    found = jnp.searchsorted(edges, x, method="scan_unrolled")
    return {"counts": jnp.zeros(len(edges) + 1, jnp.int32).at[found].add(1, mode="promise_in_bounds")}


def grey(rgb: Array) -> Outputs:
    return {"y": programs.stretched_grey(rgb.astype(jnp.float32))}


FUNCTIONS: dict[str, dict[str, Callable[..., Outputs]]] = {
    "layer_norm": {"jax": layer_norm},
    "moving_average": {"jax": moving_average},
    "kmer_count": {"jax": kmer_count},
    "blur_edges": {"jax/padded": blur_edges, "jax/indexed": blur_edges_indexed},
    "monte_carlo": {"jax/matrix": monte_carlo, "jax/stepped": monte_carlo_stepped},
    "top_three": {"jax": top_three},
    "cross_entropy": {"jax": cross_entropy},
    "standardise": {"jax": standardise},
    "drawdown": {"jax": drawdown},
    "life": {"jax": life},
    "embedding_bag": {"jax": embedding_bag},
    "fir": {"jax": fir},
    "integral_image": {"jax": integral_image},
    "buckets": {"jax": buckets},
    "grey": {"jax": grey},
}
