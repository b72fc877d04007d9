//! Stores the elements that a mask keeps, in order, in one pass.
//!
//! The block counts and announces first. While earlier tiles finish, each warp packs its survivors in shared memory, and
//! after the look-back it stores them in whole lines.

use gc_ir::{ArrayId, Binary, Monoid, Scalar};

use super::warp::{LANES, Shuffle};
use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::reduce::Columns;

/// The count of a tile's survivors.
pub struct Survivors<'a> {
    /// A word has a field for each of several rows, wide enough for a whole warp's count, so one scan ranks them all.
    field: usize,
    masks: Leaves<'a>,
    in_warp: Value<'a>,
    before_warp: Value<'a>,
    pub in_tile: Value<'a>,
}

fn sum() -> Monoid {
    Monoid::leafwise(&[(Scalar::U32, Binary::Add)])
}

impl<'a> Survivors<'a> {
    /// `kept` has the mask of each item of each row.
    pub fn count(frame: &Frame<'a, '_>, kept: &[Leaves<'a>]) -> Self {
        let field = if LANES * kept[0].len() < 256 { 8 } else { 16 };
        let mask = |rows: &[Leaves<'a>]| {
            frame.bit_word(rows.iter().enumerate().flat_map(|(row, items)| (row * field..).zip(items.clone())))
        };
        let masks: Vec<_> = kept.chunks(32 / field).map(mask).collect();
        let own = masks.iter().fold(frame.u32(0), |own, mask| own + mask.count_ones());
        let in_warp = frame.warp_fold(&sum(), vec![own])[0];
        let warps = frame.warp_totals(&sum(), &[in_warp]);
        let [before_warp, in_tile] = [warps.before[0], warps.all[0]].map(|count| count.cast(Scalar::I64));
        Self { field, masks, in_warp, before_warp, in_tile }
    }

    /// Stores what `pack` gave, after the `start` survivors of earlier tiles.
    pub fn store(
        &self,
        frame: &Frame<'a, '_>,
        stage: &Columns<'a>,
        start: Value<'a>,
        arrays: &[ArrayId],
        count: Option<ArrayId>,
    ) {
        if let Some(count) = count {
            let is_last = frame.thread().eq(0) & frame.block().eq(frame.blocks() - 1);
            frame.when(is_last, || frame.output(count).store(start + self.in_tile));
        }
        let outputs = Columns(arrays.iter().map(|&array| frame.output(array)).collect());
        store_run(frame, &outputs, start + self.before_warp, stage, self.in_warp);
    }

    /// Takes the leaves of each item of each row, and gives the warp's run of survivors in shared memory.
    pub fn pack(&self, frame: &Frame<'a, '_>, rows: &[Vec<Leaves<'a>>]) -> Columns<'a> {
        let (field, types) = (self.field, rows[0][0].iter().map(|leaf| leaf.ty).collect::<Vec<_>>());
        let per_warp = rows.len() * LANES * rows[0].len();
        let stage = frame.shared_columns(&types, per_warp * frame.warps()).at(frame.warp() * per_warp);
        let field_of = |word: Value<'a>, row: usize| (word >> (row * field)) & ((1 << field) - 1);
        let mut row_start = frame.u32(0);
        for (rows, &mask) in rows.chunks(32 / field).zip(&self.masks) {
            let count = |row| field_of(mask, row).count_ones() << (row * field);
            let counts = (0..rows.len()).map(count).fold(frame.u32(0), |counts, count| counts + count);
            let ends = frame.warp_scan(&sum(), vec![counts]);
            let totals = frame.shuffle(Shuffle::From, &ends, LANES - 1)[0];
            for (row, items) in rows.iter().enumerate() {
                // Addresses, not an index, so that each item costs a store and an addition.
                let mut next = stage.at(row_start + field_of(ends[0] - counts, row));
                for (item, leaves) in items.iter().enumerate() {
                    let kept = (mask & (1u32 << (row * field + item))).ne(0);
                    frame.when(kept, || next.store(leaves));
                    next = next.at(kept.cast(Scalar::U32));
                }
                row_start = row_start + field_of(totals, row);
            }
        }
        frame.warp_barrier();
        stage
    }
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
