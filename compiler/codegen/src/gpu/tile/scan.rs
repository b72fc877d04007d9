//! A scan in one pass. A tile stays in registers: each thread folds its vectors and each warp scans its rows, and once the
//! look-back has told what lies before the warp, each thread runs through its vectors again.

use gc_ir::{Monoid, Prefix, Scalar};

use super::Tile;
use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::primitives::lookback::Lookback;
use crate::primitives::warp::{LANES, Shuffle};

/// The look-back also carries `riders`, which are folds of this tile. Gives their prefixes.
pub fn scan<'a>(
    frame: &Frame<'a, '_>,
    tile: &mut Tile<'a>,
    prefix: &Prefix,
    lookback: &Lookback<'a>,
    riders: &[Value<'a>],
) -> Leaves<'a> {
    let monoid = &prefix.monoid;
    let mut running = frame.identity(monoid);
    // For each item, what takes the prefix from the item before it to its own. A row's first starts from the warp's start.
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

    let (before_warp, before_riders, ()) = before_warp(frame, monoid, &running, lookback, riders, || ());

    for (row, steps) in tile.rows.iter_mut().zip(steps) {
        let advance = |prefix: &mut Leaves<'a>, step| {
            *prefix = frame.combine(monoid, prefix, step);
            Some(prefix.clone())
        };
        let steps = steps.unpack();
        let prefixes: Vec<_> = steps.chunks(prefix.results.len()).scan(before_warp.clone(), advance).collect();
        row.set(&prefix.results, prefixes.iter().map(Vec::as_slice));
    }
    before_riders
}

/// Takes the fold of each lane's vector of a row. Gives that of all before it in the warp, and adds the row to `running`.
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

/// Takes the fold of each warp. Gives that of all before it, each rider's before the tile, and what was done `meanwhile`.
pub fn before_warp<'a, T>(
    frame: &Frame<'a, '_>,
    monoid: &Monoid,
    own: &[Value<'a>],
    lookback: &Lookback<'a>,
    riders: &[Value<'a>],
    meanwhile: impl FnOnce() -> T,
) -> (Leaves<'a>, Leaves<'a>, T) {
    let warps = frame.warp_totals(monoid, own);
    let total = [&warps.all, riders].concat();
    lookback.announce(frame, &total);
    let done = meanwhile();
    let mut before_tile = lookback.prefix(frame, &total);
    let before_riders = before_tile.split_off(warps.all.len());
    (frame.combine(monoid, &before_tile, &warps.before), before_riders, done)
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
