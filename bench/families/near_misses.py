"""Small changes to ten programs, none of which should cost much of the original's rate of bytes. They have no peers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from families import irregular, layout, learning, stencils
from families.arrays import Shape
from families.program import HALF, Function, Outputs, eagerly
from workloads import Arrays, Source, Workload

Generate = Callable[[Source], Arrays]
ORIGINALS = {p.name: p for family in (irregular, layout, learning, stencils) for p in family.PROGRAMS}


def resized(original: str, full: Shape, small: Shape) -> Generate:
    return partial(ORIGINALS[original].generate, full=full, small=small)


def odd(original: str, full: Shape, small: Shape) -> Workload:
    """The original's graph, on extents that are off by one."""
    return replace(variant(original, "odd", resized(original, full, small)), shared_graph=original)


def variant(
    original: str,
    change: str,
    generate: Generate | None = None,
    reference: Function | None = None,
    tolerance: float | None = None,
    unread: float = 0.0,
) -> Workload:
    """What is left out is as in the original."""
    like = ORIGINALS[original]
    return Workload(
        f"{original}_{change}",
        generate or like.generate,
        partial(eagerly, reference) if reference else like.reference,
        like.tolerance if tolerance is None else tolerance,
        floats=None,
        typical=like.typical,
        original=original,
        unread=unread,
    )


# Inputs. Where the type is narrower they mostly have more elements, so that as little stays in the cache.


def changed(generate: Generate, **changes: Callable[[Tensor], Tensor]) -> Generate:
    def inputs(s: Source) -> Arrays:
        return {name: changes[name](a).contiguous() if name in changes else a for name, a in generate(s).items()}

    return inputs


def with_number(generate: Generate, name: str, number: int) -> Generate:
    return lambda s: generate(s) | {name: torch.tensor(number)}


def byte_array(full: Shape, small: Shape) -> Generate:
    return lambda s: {"x": s.bytes(*s.shape(full, small))}


def to_last(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def to_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def lbm_run_time_inputs(s: Source) -> Arrays:
    tables = {"cx": stencils.CX, "cy": stencils.CY, "shares": [36 * share for share in stencils.SHARES]}
    return stencils.lbm_inputs(s) | {name: torch.tensor(table, device=s.device) for name, table in tables.items()}


def scatter_rows_batched_inputs(s: Source) -> Arrays:
    batch = s.size(256, 3)
    split = partial(torch.unflatten, dim=0, sizes=(batch, -1))
    return changed(irregular.scatter_rows_inputs, rows=split, ids=split)(s)


# References


def stepped(step: Callable[..., Tensor], output: str) -> Function:
    """A time loop that computes in f32, and stores each step in the type of `start`."""

    def run(start: Tensor, steps: int, **constants: Tensor) -> Outputs:
        for _ in range(steps):
            start = step(start.float(), *(a.float() for a in constants.values())).to(start.dtype)
        return {output: start}

    return run


def each(step: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *batches: torch.stack([step(*one) for one in zip(*batches, strict=True)])


def reflected(a: Tensor) -> Tensor:
    return F.pad(a[None], (1, 1) * a.ndim, mode="reflect")[0]


def heat_mirrored_step(a: Tensor) -> Tensor:
    return stencils.heat_step(reflected(a))[1:-1, 1:-1, 1:-1]


def hotspot_mirrored_step(t: Tensor, power: Tensor) -> Tensor:
    return stencils.hotspot_step(reflected(t), reflected(power))[1:-1, 1:-1]


def lbm_swapped_step(cells: Tensor) -> Tensor:
    return stencils.lbm_step(cells.permute(2, 0, 1)).permute(1, 2, 0)


def rope_strided(x: Tensor, cosines: Tensor, sines: Tensor) -> Outputs:
    halves = learning.rope(torch.cat([x[..., ::2], x[..., 1::2]], 3), cosines, sines)["y"]
    return {"y": torch.stack(halves.chunk(2, 3), 4).flatten(3)}


def rope_swapped(x: Tensor, cosines: Tensor, sines: Tensor) -> Outputs:
    return {"y": learning.rope(x.swapaxes(1, 2), cosines, sines)["y"].swapaxes(1, 2)}


def unpacked(packed: Tensor, scales: Tensor, run: int = 128) -> Outputs:
    """The last run may be short."""
    codes = torch.stack([packed & 15, packed >> 4], 2).flatten(1)
    return {"y": (codes.half() - 8) * scales.repeat_interleave(run, 1)[:, : codes.shape[1]]}


def max_pool_u8(x: Tensor) -> Outputs:
    return {"y": F.max_pool2d(x.half(), 2).byte()}


half, single = Tensor.half, Tensor.float

NEAR_MISSES = [
    odd("rope", (8, 4095, 32, 130), (2, 9, 3, 18)),
    variant("rope", "strided", reference=rope_strided),
    variant("rope", "swapped", changed(learning.rope_inputs, x=lambda x: x.swapaxes(1, 2)), rope_swapped),
    variant("rope", "f32", changed(resized("rope", (4, 4096, 32, 128), (2, 9, 3, 16)), x=single), tolerance=1e-5),
    odd("heat_3d", (383, 385, 383), (5, 8, 17)),
    variant("heat_3d", "mirrored", reference=stepped(heat_mirrored_step, "field")),
    variant(
        "heat_3d",
        "batched",
        resized("heat_3d", (4, 96, 384, 384), (2, 5, 7, 9)),
        stepped(each(stencils.heat_step), "field"),
    ),
    variant(
        "heat_3d",
        "f16",
        changed(resized("heat_3d", (768, 384, 384), (7, 9, 11)), start=half),
        stepped(stencils.heat_step, "field"),
        HALF / 4,
    ),
    odd("hotspot", (4095, 4097), (15, 33)),
    variant("hotspot", "mirrored", reference=stepped(hotspot_mirrored_step, "temperature")),
    variant(
        "hotspot",
        "batched",
        resized("hotspot", (16, 1024, 1024), (3, 9, 11)),
        stepped(each(stencils.hotspot_step), "temperature"),
    ),
    variant(
        "hotspot",
        "f16",
        changed(resized("hotspot", (8192, 4096), (19, 23)), start=half, power=half),
        stepped(stencils.hotspot_step, "temperature"),
        HALF / 4,
    ),
    odd("lbm", (2047, 2049), (7, 17)),
    variant(
        "lbm",
        "run_time",
        lbm_run_time_inputs,
        lambda start, steps, **_: stepped(stencils.lbm_step, "cells")(start, steps),
    ),
    variant(
        "lbm",
        "swapped",
        changed(stencils.lbm_inputs, start=lambda a: a.permute(1, 2, 0)),
        stepped(lbm_swapped_step, "cells"),
    ),
    variant(
        "lbm",
        "f16",
        changed(resized("lbm", (4096, 2048), (11, 13)), start=half),
        stepped(stencils.lbm_step, "cells"),
        HALF,
    ),
    replace(odd("unpack_int4", (16383, 7167), (5, 127)), reference=unpacked),
    variant("unpack_int4", "run_time", with_number(layout.unpack_inputs, "run", 128), unpacked),
    variant("unpack_int4", "mirrored", reference=lambda packed, scales: unpacked(packed << 4 | packed >> 4, scales)),
    variant(
        "unpack_int4",
        "swapped",
        changed(layout.unpack_inputs, packed=torch.t, scales=torch.t),
        lambda packed, scales: {"y": unpacked(packed.T, scales.T)["y"].T},
    ),
    odd("channels_last", (64, 63, 127, 129), (2, 7, 5, 33)),
    variant("channels_last", "mirrored", reference=lambda x: {"y": to_last(x.flip(3))}),
    variant("channels_last", "swapped", changed(layout.images, x=to_last), lambda x: {"y": to_first(x)}),
    variant("channels_last", "f16", changed(resized("channels_last", (128, 64, 128, 128), (2, 5, 7, 9)), x=half)),
    odd("channel_bias", (64, 63, 127, 129), (2, 7, 5, 33)),
    variant(
        "channel_bias",
        "strided",
        resized("channel_bias", (64, 64, 256, 192), (2, 5, 6, 16)),
        lambda x, bias: learning.channel_bias(x[..., ::2, ::2], bias),
        unread=0.5,
    ),
    variant("channel_bias", "swapped", changed(learning.bias_inputs, x=to_last), lambda x, bias: {"y": x + bias}),
    variant(
        "channel_bias", "f16", changed(resized("channel_bias", (128, 64, 128, 128), (2, 5, 7, 9)), x=half, bias=half)
    ),
    odd("max_pool", (64, 63, 192, 193), (2, 3, 7, 11)),
    variant(
        "max_pool",
        "run_time",
        with_number(learning.pool_inputs, "side", 2),
        lambda x, side: {"y": F.max_pool2d(x, side)},
    ),
    variant(
        "max_pool",
        "swapped",
        changed(learning.pool_inputs, x=to_last),
        lambda x: {"y": to_last(F.max_pool2d(to_first(x), 2))},
    ),
    variant("max_pool", "u8", byte_array((256, 64, 192, 192), (2, 3, 8, 10)), max_pool_u8),
    odd("transpose", (8191, 8193), (31, 33)),
    variant("transpose", "mirrored", reference=lambda x: {"y": x.flip(0).T}),
    variant("transpose", "strided", resized("transpose", (8192, 12288), (37, 46)), lambda x: {"y": x[:, ::2].T}),
    variant("transpose", "batched", resized("transpose", (64, 1024, 1024), (3, 17, 35))),
    variant("transpose", "u8", byte_array((16384, 16384), (37, 45))),
    odd("scatter_rows", (2**20 - 1, 127, 50257), (89, 7, 11)),
    variant("scatter_rows", "mirrored", reference=lambda rows, **rest: irregular.scatter_rows(rows.flip(1), **rest)),
    variant(
        "scatter_rows",
        "batched",
        scatter_rows_batched_inputs,
        lambda rows, ids, words: irregular.scatter_rows(rows.flatten(0, 1), ids.flatten(), words),
    ),
    variant(
        "scatter_rows",
        "f16",
        changed(irregular.scatter_rows_inputs, rows=half),
        lambda rows, **rest: irregular.scatter_rows(rows.float(), **rest),
    ),
]
