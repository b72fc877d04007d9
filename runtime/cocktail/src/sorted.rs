//! The `sorted` format, for scattered columns: groups rows into blocks whose entries are sorted by column, so that a
//! warp's gathers fall close together. Each entry is added to a *slot*, a partial total in shared memory.
//!
//! The more rows a block has, the closer the gathers fall, so there are as few blocks as fill the device and fit their
//! slots. A long row has many slots, which its entries take in turn, and it may span blocks.

use std::ops::Range;

use gc_plan::cocktail::{CHUNK, HEADER_WORDS, NO_SLOT, ROWS};
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::cost::{BYTE, Gathers, LAUNCH, PARTIAL, SORTED_ENTRY};
use crate::matrix::{Values, cut, entries_in};
use crate::{DeviceLimits, Rest, RowPartials};

/// With fewer slots than this, a block's threads would often contend for the same one.
const LEAST_SLOTS: usize = 2048;
const ENTRIES_PER_SLOT: Range<usize> = 16..256;
/// A block has no more entries than a `u32` counts, with room to spare.
const MOST_ENTRIES: usize = 1 << 24;
/// How far past an equal share the largest block may be.
const SLACKS: [f64; 4] = [1.0, 1.02, 1.05, 1.1];
/// How many wave counts are tried, from the least that might do.
const MORE_WAVES: usize = 4;
/// How many blocks are sampled to predict the time of all.
const SAMPLES: usize = 4;

/// One block: the entries of `rows` whose positions in the matrix lie in `between`.
#[derive(Clone)]
struct SortedBlock<'a> {
    rows: &'a [u32],
    between: Range<usize>,
    entries: usize,
    slots: usize,
    per_slot: usize,
}

fn blocks<'a>(matrix: Sparse, rows: &'a [u32], device: DeviceLimits) -> Vec<SortedBlock<'a>> {
    let entries = entries_in(matrix, rows);
    let per_slot = (entries / device.blocks / LEAST_SLOTS).clamp(ENTRIES_PER_SLOT.start, ENTRIES_PER_SLOT.end);
    let slots = device.slots.min(NO_SLOT as usize);
    let least_waves = (rows.len() / slots).max(entries / MOST_ENTRIES).div_ceil(device.blocks).max(1);
    let attempt = |(waves, slack): (usize, f64)| {
        let share = (entries.div_ceil(waves * device.blocks) as f64 * slack) as usize;
        fill(matrix, rows, share.max(CHUNK), slots, per_slot)
    };
    let attempts: Vec<_> =
        (least_waves..least_waves + MORE_WAVES).flat_map(|waves| SLACKS.map(|slack| (waves, slack))).collect();
    let fitting = attempts.par_iter().find_map_first(|&(waves, slack)| {
        Some(attempt((waves, slack))).filter(|blocks| blocks.len() <= waves * device.blocks)
    });
    // Among so many waves, an unfilled one hardly matters.
    fitting.unwrap_or_else(|| attempt((least_waves + MORE_WAVES, 1.0)))
}

/// Each block takes rows until it has `share` entries or `most_slots`.
fn fill<'a>(matrix: Sparse, rows: &'a [u32], share: usize, most_slots: usize, per_slot: usize) -> Vec<SortedBlock<'a>> {
    let (mut blocks, mut first) = (Vec::<SortedBlock>::new(), 0);
    for (number, &row) in rows.iter().enumerate() {
        let mut left = matrix.row(row as usize);
        while !left.is_empty() {
            if blocks.last().is_none_or(|block| block.entries == share || block.slots == most_slots) {
                blocks.push(SortedBlock { rows: &[], between: left.start..left.start, entries: 0, slots: 0, per_slot });
                first = number;
            }
            let block = blocks.last_mut().expect("a block is open");
            let len = left.len().min(share - block.entries).min((most_slots - block.slots) * per_slot);
            left.start += len;
            (block.rows, block.between.end) = (&rows[first..=number], left.start);
            (block.entries, block.slots) = (block.entries + len, block.slots + len.div_ceil(per_slot));
        }
    }
    blocks
}

/// The part of a row that lies in one block.
struct Fragment {
    row: u32,
    entries: Range<usize>,
    slots: usize,
}

impl SortedBlock<'_> {
    fn fragments(&self, matrix: Sparse) -> impl Iterator<Item = Fragment> {
        self.rows.iter().map(move |&row| {
            let all = matrix.row(row as usize);
            let own = all.start.max(self.between.start)..all.end.min(self.between.end);
            Fragment { row, slots: own.len().div_ceil(self.per_slot), entries: own }
        })
    }

    /// An upper bound on the block's chunks. A chunk ends early only where its columns would span more than 16 bits.
    fn most_chunks(&self, cols: usize) -> usize {
        self.entries.min(self.entries.div_ceil(CHUNK) + (cols >> 16))
    }
}

/// Sorts one block at a time, and reuses its memory for the next.
#[derive(Default)]
struct Sorter {
    /// For each entry, its column in the high half and its number within the block in the low half. Sorted.
    order: Vec<u64>,
    /// Each entry's slot and value, by its number within the block.
    slots: Vec<u16>,
    values: Vec<u8>,
}

impl Sorter {
    fn sort(&mut self, matrix: Sparse, block: &SortedBlock) {
        let Self { order, slots, values } = self;
        order.clear();
        slots.clear();
        values.clear();
        let mut first_slot = 0;
        for Fragment { entries, slots: count, .. } in block.fragments(matrix) {
            order.extend(
                matrix.col[entries.clone()]
                    .iter()
                    .zip(order.len() as u64..)
                    .map(|(&col, number)| (col as u64) << 32 | number),
            );
            slots.extend((first_slot..first_slot + count).cycle().take(entries.len()).map(|slot| slot as u16));
            values.extend_from_slice(Values::of(matrix).range(entries));
            first_slot += count;
        }
        order.sort_unstable();
    }

    fn chunks(&self) -> impl Iterator<Item = &[u64]> {
        let mut left = &self.order[..];
        std::iter::from_fn(move || {
            let base = left.first()? >> 32;
            left.split_off(
                ..left[..left.len().min(CHUNK)].partition_point(|entry| (entry >> 32) - base <= u16::MAX.into()),
            )
        })
    }

    /// Writes the sorted block, and returns its number of chunks.
    fn write(&self, source: Values, bases: &mut [u32], keys: &mut [u32], values: &mut [u8]) -> usize {
        keys.fill(NO_SLOT << 16);
        for (number, chunk) in self.chunks().enumerate() {
            bases[number] = (chunk[0] >> 32) as u32;
            for (index, &entry) in chunk.iter().enumerate() {
                let (place, own) =
                    (number * CHUNK + index % ROWS * (CHUNK / ROWS) + index / ROWS, entry as u32 as usize);
                keys[place] = u32::from(self.slots[own]) << 16 | ((entry >> 32) as u32 - bases[number]);
                source.with_bytes(&self.values).copy(own, values, place);
            }
        }
        self.chunks().count()
    }
}

/// The predicted time of multiplying these rows in this format.
pub fn time(matrix: Sparse, rows: &[u32], device: DeviceLimits) -> f64 {
    let (blocks, value_bytes) = (blocks(matrix, rows, device), matrix.value.scalar().bytes());
    let sample = |block| {
        let mut sorter = Sorter::default();
        sorter.sort(matrix, block);
        let cols: Vec<_> = sorter.order.iter().map(|entry| (entry >> 32) as i32).collect();
        let stored = (sorter.chunks().count() * CHUNK) as f64 * SORTED_ENTRY.max((4 + value_bytes) as f64 * BYTE);
        (stored.max(Gathers::new(matrix.cols, value_bytes).in_order(&cols)), cols.len())
    };
    let samples = blocks.par_iter().step_by(blocks.len().div_ceil(SAMPLES)).map(sample);
    let (time, entries) = samples.reduce(|| (0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    let whole = |block: &SortedBlock| time / entries as f64 * block.entries as f64 + block.slots as f64 * PARTIAL;
    2.0 * LAUNCH + blocks.iter().map(whole).sum::<f64>()
}

pub fn lay_out(matrix: Sparse, rows: &[u32], device: DeviceLimits) -> Result<Rest, ColumnTooLong> {
    let (blocks, source) = (blocks(matrix, rows, device), Values::of(matrix));
    let room = |each: usize| blocks.iter().map(move |block| block.most_chunks(matrix.cols) * each);
    let chunks: usize = room(1).sum();
    let mut headers = Column::zeroed(Scalar::U32, blocks.len() * HEADER_WORDS + chunks)?;
    let (mut keys, mut values) =
        (Column::zeroed(Scalar::U32, chunks * CHUNK)?, Column::zeroed(matrix.value.scalar(), chunks * CHUNK)?);

    let (own_headers, bases) = headers.as_mut_slice::<u32>().split_at_mut(blocks.len() * HEADER_WORDS);
    let places = (
        cut(bases, room(1)),
        cut(keys.as_mut_slice::<u32>(), room(CHUNK)),
        cut(values.bytes_mut(), room(CHUNK * source.width)),
    );
    let write = |sorter: &mut Sorter, (block, (bases, keys, values))| {
        sorter.sort(matrix, block);
        sorter.write(source, bases, keys, values)
    };
    let tasks = (&blocks, places).into_par_iter().with_min_len(blocks.len() / (2 * rayon::current_num_threads()));
    let used: Vec<_> = tasks.map_init(Sorter::default, write).collect();
    let (mut chunk, mut partial) = (0, 0);
    for ((header, block), used) in own_headers.chunks_mut(HEADER_WORDS).zip(&blocks).zip(&used) {
        header.copy_from_slice(&[chunk, chunk + used, partial, block.slots].map(|word| word as u32));
        (chunk, partial) = (chunk + block.most_chunks(matrix.cols), partial + block.slots);
    }

    let padding = used.iter().sum::<usize>() * CHUNK - entries_in(matrix, rows);
    let partials = blocks
        .iter()
        .flat_map(|block| block.fragments(matrix))
        .map(|Fragment { row, slots, .. }| RowPartials { row, count: slots as u32 })
        .collect();
    Ok(Rest { columns: [headers, keys, values], units: blocks.len(), padding, partials })
}
