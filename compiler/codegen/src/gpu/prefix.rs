//! A scan in one pass. A tile stays in registers: each thread scans its vectors, each warp its rows, and then the block
//! adds what lies before each warp.

use gc_ir::Prefix;

use super::lookback::Lookback;
use super::tile::Tile;
use super::warp::{LANES, Shuffle};
use crate::frame::Frame;

pub fn scan<'a>(frame: &Frame<'a, '_>, tile: &mut Tile<'a>, prefix: &Prefix, lookback: &Lookback<'a>) {
    let monoid = &prefix.monoid;
    let mut running = frame.identity(monoid);
    let mut within_warp = Vec::new();
    for row in &tile.rows {
        let mut folds = vec![frame.identity(monoid)];
        for (index, item) in row.items.iter().enumerate() {
            let value = frame.masked(monoid, row.exists, &item.get_all(&prefix.values));
            folds.push(if index == 0 { value } else { frame.combine(monoid, &folds[index], &value) });
        }
        let through_lane = frame.warp_scan(monoid, folds[row.items.len()].clone());
        let before = frame.combine(monoid, &running, &frame.from_below(monoid, &through_lane, 1));
        let own = &folds[usize::from(prefix.inclusive)..][..row.items.len()];
        within_warp.push(own.iter().map(|fold| frame.combine(monoid, &before, fold)).collect::<Vec<_>>());
        running = frame.combine(monoid, &running, &frame.shuffle(Shuffle::From, &through_lane, LANES - 1));
    }

    let warps = frame.warp_totals(monoid, &running);
    lookback.announce(frame, &warps.all);
    let before_warp = frame.combine(monoid, &lookback.prefix(frame, &warps.all), &warps.before);
    for (row, values) in tile.rows.iter_mut().zip(within_warp) {
        let prefixes: Vec<_> = values.iter().map(|value| frame.combine(monoid, &before_warp, value)).collect();
        row.set(&prefix.results, prefixes.iter().map(Vec::as_slice));
    }
}
