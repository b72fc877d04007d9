//! A single-pass scan of a whole space. The tile stays in registers: each thread folds its vectors and each warp scans
//! its rows. Once the look-back has given the fold of everything before the warp, each thread runs through its vectors
//! again.

use gc_ir::{Monoid, Prefix, Scalar};

use super::Tile;
use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::primitives::lookback::Lookback;
use crate::primitives::warp::{LANES, Shuffle};

/// Scans a tile. The same look-back also carries `counts`, the tile's numbers of survivors, and gives their prefixes.
pub fn scan<'a>(
    frame: &Frame<'a, '_>,
    tile: &mut Tile<'a>,
    prefix: &Prefix,
    lookback: &Lookback<'a>,
    counts: &[Value<'a>],
) -> Leaves<'a> {
    let monoid = &prefix.monoid;
    let mut running = frame.identity(monoid);
    // For each item, the value that leads from the previous item's prefix to its own. For a row's first item it leads
    // from the start of the warp.
    let mut steps = Vec::new();
    for row in &tile.rows {
        let mut values: Vec<_> =
            row.items.iter().map(|item| frame.masked(monoid, row.exists, &item.get_all(&prefix.values))).collect();
        let own = frame.combine_all(monoid, &values);
        let before = before_lane(frame, monoid, &mut running, own);
        if prefix.inclusive {
            values[0] = frame.combine(monoid, &before, &values[0]);
        } else {
            values.rotate_right(1);
            values[0] = before;
        }
        steps.push(PackedFlags::new(frame, values.concat()));
    }

    let (before_warp, counts_before, ()) = before_warp(frame, monoid, &running, lookback, counts, || ());

    for (row, steps) in tile.rows.iter_mut().zip(steps) {
        let advance = |prefix: &mut Leaves<'a>, step| {
            *prefix = frame.combine(monoid, prefix, step);
            Some(prefix.clone())
        };
        let steps = steps.unpack();
        let prefixes: Vec<_> = steps.chunks(prefix.results.len()).scan(before_warp.clone(), advance).collect();
        row.set(&prefix.results, prefixes.iter().map(Vec::as_slice));
    }
    counts_before
}

/// Takes the fold of each lane's vector in one row. Gives the fold of everything before that vector in the warp, and
/// adds the row to `running`.
pub fn before_lane<'a>(
    frame: &Frame<'a, '_>,
    monoid: &Monoid,
    running: &mut Leaves<'a>,
    own: Leaves<'a>,
) -> Leaves<'a> {
    let through_lane = frame.warp_scan(monoid, frame.lane(), own);
    let before = frame.combine(monoid, running, &frame.lane_below(monoid, frame.lane(), &through_lane, 1));
    *running = frame.combine(monoid, running, &frame.shuffle(Shuffle::From, &through_lane, LANES - 1));
    before
}

/// Takes the fold of each warp, and runs the look-back. Gives the fold of everything before the warp, the prefixes of
/// `counts` before the tile, and the result of `meanwhile`, which runs while earlier tiles finish.
pub fn before_warp<'a, T>(
    frame: &Frame<'a, '_>,
    monoid: &Monoid,
    own: &[Value<'a>],
    lookback: &Lookback<'a>,
    counts: &[Value<'a>],
    meanwhile: impl FnOnce() -> T,
) -> (Leaves<'a>, Leaves<'a>, T) {
    let warps = frame.warp_totals(monoid, own);
    let total = [&warps.all, counts].concat();
    lookback.announce(frame, &total);
    let done = meanwhile();
    let mut before_tile = lookback.prefix(frame, &total);
    let counts_before = before_tile.split_off(warps.all.len());
    (frame.combine(monoid, &before_tile, &warps.before), counts_before, done)
}

/// Values that wait for a look-back. Each `bool` would take a register, so they are kept as bits.
struct PackedFlags<'a> {
    values: Leaves<'a>,
    words: Leaves<'a>,
}

impl<'a> PackedFlags<'a> {
    fn new(frame: &Frame<'a, '_>, values: Leaves<'a>) -> Self {
        let flags: Vec<_> = values.iter().copied().filter(is_flag).collect();
        Self {
            words: flags.chunks(32).map(|flags| frame.bit_word(flags.iter().copied().enumerate())).collect(),
            values,
        }
    }

    fn unpack(mut self) -> Leaves<'a> {
        for (index, flag) in self.values.iter_mut().filter(|value| is_flag(value)).enumerate() {
            *flag = (self.words[index / 32] & (1u32 << (index % 32))).ne(0);
        }
        self.values
    }
}

fn is_flag(value: &Value) -> bool {
    value.ty == Scalar::Bool && value.as_constant().is_none()
}
