//! Stores the elements that a mask keeps, in order, in one pass.
//!
//! The block counts and announces first. While earlier tiles finish, each warp packs its survivors in shared memory, and
//! after the look-back it stores them in whole lines.

use gc_ir::{ArrayId, Binary, Monoid, Scalar};

use super::lookback::Lookback;
use super::warp::{LANES, Shuffle};
use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::reduce::Columns;

/// For each item of a row, whether it is kept and its leaves.
pub type Row<'a> = Vec<(Value<'a>, Leaves<'a>)>;

pub fn compact<'a>(
    frame: &Frame<'a, '_>,
    rows: &[Row<'a>],
    arrays: &[ArrayId],
    count: Option<ArrayId>,
    lookback: &Lookback<'a>,
) {
    let sum = Monoid::leafwise(&[(Scalar::U32, Binary::Add)]);
    let vector = rows[0].len();
    // A word has a field for each of several rows, wide enough for a whole warp's count, so one scan ranks them all.
    let field = if LANES * vector < 256 { 8 } else { 16 };
    let groups: Vec<_> = rows.chunks(32 / field).map(|rows| (rows, mask_word(frame, rows, field))).collect();

    let own = groups.iter().fold(frame.u32(0), |own, (_, mask)| own + mask.count_ones());
    let in_warp = frame.warp_fold(&sum, vec![own])[0];
    let warps = frame.warp_totals(&sum, &[in_warp]);
    let in_tile = [warps.all[0].cast(Scalar::I64)];
    lookback.announce(frame, &in_tile);

    let types: Vec<_> = rows[0][0].1.iter().map(|leaf| leaf.ty).collect();
    let per_warp = rows.len() * LANES * vector;
    let stage = frame.shared_columns(&types, per_warp * frame.warps()).at(frame.warp() * per_warp);
    let field_of = |word: Value<'a>, row: usize| (word >> (row * field)) & ((1 << field) - 1);
    let mut row_start = frame.u32(0);
    for (rows, mask) in groups {
        let counts = (0..rows.len())
            .fold(frame.u32(0), |counts, row| counts + (field_of(mask, row).count_ones() << (row * field)));
        let ends = frame.warp_scan(&sum, vec![counts]);
        let totals = frame.shuffle(Shuffle::From, &ends, LANES - 1)[0];
        for (row, items) in rows.iter().enumerate() {
            let mut next = row_start + field_of(ends[0] - counts, row);
            for (item, (_, leaves)) in items.iter().enumerate() {
                let kept = (mask & (1u32 << (row * field + item))).ne(0);
                frame.when(kept, || stage.at(next).store(leaves));
                next = next + kept.cast(Scalar::U32);
            }
            row_start = row_start + field_of(totals, row);
        }
    }

    let start = lookback.prefix(frame, &in_tile)[0];
    if let Some(count) = count {
        let is_last = frame.thread().eq(0) & frame.block().eq(frame.blocks() - 1);
        frame.when(is_last, || frame.output(count).store(start + in_tile[0]));
    }
    let outputs = Columns(arrays.iter().map(|&array| frame.output(array)).collect());
    store_run(frame, &outputs, start + warps.before[0].cast(Scalar::I64), &stage, in_warp);
}

fn mask_word<'a>(frame: &Frame<'a, '_>, rows: &[Row<'a>], field: usize) -> Value<'a> {
    let bits = rows.iter().enumerate().flat_map(|(row, items)| {
        items.iter().enumerate().map(move |(item, (kept, _))| kept.cast(Scalar::U32) << (row * field + item))
    });
    // Left to itself, LLVM would keep a predicate alive for each item.
    frame.opaque(bits.fold(frame.u32(0), |word, bit| word | bit))
}

/// The warp copies `count` staged elements to `start`, so that no store straddles a line.
fn store_run<'a>(
    frame: &Frame<'a, '_>,
    outputs: &Columns<'a>,
    start: Value<'a>,
    stage: &Columns<'a>,
    count: Value<'a>,
) {
    let (outputs, count) = (outputs.at(start), count.cast(Scalar::I32));
    let first = frame.lane().cast(Scalar::I32) - (start.bits() % LANES).cast(Scalar::I32);
    let copy = |index| outputs.at(index).store(&stage.at(index).load());
    frame.when(first.is_within(count), || copy(first));
    frame.for_range((first + LANES, count), LANES, copy);
}
