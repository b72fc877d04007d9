//! Cuts rows into blocks whose entries are sorted by column, so that a warp's gathers fall close together.
//!
//! The more rows a block has, the closer they fall: so there are as few blocks as fill the device and fit their slots.
//! A long row has many slots, which its entries take in turn, and it may span blocks.

use std::ops::Range;

use gc_plan::cocktail::{CHUNK, HEADER_WORDS, NO_SLOT, ROWS};
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::cost::{BYTE, Gathers, LAUNCH, PARTIAL, SORTED_ENTRY};
use crate::matrix::{Values, cut, entries_in};
use crate::{Capacity, Rest};

/// With fewer slots than this, a block's threads would often meet in one.
const LEAST_SLOTS: usize = 2048;
const ENTRIES_PER_SLOT: Range<usize> = 16..256;
/// A block has no more entries than a `u32` counts, with room to spare.
const MOST_ENTRIES: usize = 1 << 24;
/// How far past an equal share the largest block may be.
const SLACK: f64 = 1.1;
/// The blocks whose gathers stand for those of all.
const SAMPLES: usize = 4;

/// What a block has of a row.
struct Fragment {
    row: u32,
    entries: Range<usize>,
    slots: usize,
}

type Block = Vec<Fragment>;

fn slots_in(block: &Block) -> usize {
    block.iter().map(|fragment| fragment.slots).sum()
}

fn blocks(matrix: Sparse, rows: &[u32], capacity: Capacity) -> Vec<Block> {
    let entries = entries_in(matrix, rows);
    let per_slot = (entries / capacity.blocks / LEAST_SLOTS).clamp(ENTRIES_PER_SLOT.start, ENTRIES_PER_SLOT.end);
    let slots = capacity.slots.min(NO_SLOT as usize);
    let least_waves = (rows.len() / slots).max(entries / MOST_ENTRIES).div_ceil(capacity.blocks).max(1);
    let attempts =
        (least_waves..).flat_map(|waves| [1.0, 1.01, 1.03, 1.06, SLACK].map(|slack| (waves * capacity.blocks, slack)));
    let mut fitting = attempts.filter_map(|(count, slack)| {
        let share = (entries.div_ceil(count) as f64 * slack) as usize;
        let blocks = fill(matrix, rows, share.max(CHUNK), slots, per_slot);
        // With very many waves the last one hardly matters.
        (blocks.len() <= count || count > 8 * least_waves * capacity.blocks).then_some(blocks)
    });
    fitting.next().expect("the attempts do not end")
}

/// Each block takes rows until it has `share` entries or `most_slots`.
fn fill(matrix: Sparse, rows: &[u32], share: usize, most_slots: usize, per_slot: usize) -> Vec<Block> {
    let (mut blocks, mut room, mut free_slots) = (Vec::<Block>::new(), 0, 0);
    for &row in rows {
        let mut left = matrix.row(row as usize);
        while !left.is_empty() {
            if room == 0 || free_slots == 0 {
                blocks.push(Vec::new());
                (room, free_slots) = (share, most_slots);
            }
            let len = left.len().min(room).min(free_slots * per_slot);
            let fragment = Fragment { row, entries: left.start..left.start + len, slots: len.div_ceil(per_slot) };
            (left.start, room, free_slots) = (left.start + len, room - len, free_slots - fragment.slots);
            blocks.last_mut().expect("a block is open").push(fragment);
        }
    }
    blocks
}

/// A block's entries, sorted by column.
struct Sorted {
    /// Each one's column, and below it its number in the block.
    order: Vec<u64>,
    /// Where each chunk starts in `order`, and where the last ends.
    chunks: Vec<usize>,
}

impl Sorted {
    fn new(matrix: Sparse, block: &Block) -> Self {
        let cols = block.iter().flat_map(|fragment| &matrix.col[fragment.entries.clone()]);
        let mut order: Vec<u64> = cols.zip(0..).map(|(&col, number): (_, u64)| (col as u64) << 32 | number).collect();
        order.sort_unstable();
        let next = |&start: &usize| {
            let (base, most) = (order.get(start)? >> 32, order.len().min(start + CHUNK));
            Some(start + order[start..most].partition_point(|entry| (entry >> 32) - base <= u16::MAX.into()))
        };
        let chunks = std::iter::successors(Some(0), next).collect();
        Self { order, chunks }
    }

    fn chunk_count(&self) -> usize {
        self.chunks.len() - 1
    }

    fn write(&self, source: Values, block: &Block, bases: &mut [u32], keys: &mut [u32], values: &mut [u8]) {
        // Gathered in their own order first, so that the reads by `order` stay in the cache.
        let (mut slots, mut own, mut first_slot) = (Vec::with_capacity(self.order.len()), Vec::new(), 0);
        for Fragment { entries, slots: count, .. } in block {
            slots.extend((first_slot..first_slot + count).cycle().take(entries.len()).map(|slot| slot as u16));
            own.extend_from_slice(source.range(entries.clone()));
            first_slot += count;
        }
        keys.fill(NO_SLOT << 16);
        for (chunk, ends) in self.chunks.windows(2).enumerate() {
            bases[chunk] = (self.order[ends[0]] >> 32) as u32;
            for (index, &entry) in self.order[ends[0]..ends[1]].iter().enumerate() {
                let (place, number) =
                    (chunk * CHUNK + index % ROWS * (CHUNK / ROWS) + index / ROWS, entry as u32 as usize);
                keys[place] = u32::from(slots[number]) << 16 | ((entry >> 32) as u32 - bases[chunk]);
                source.with_bytes(&own).copy(number, values, place);
            }
        }
    }
}

/// What the rows' products are predicted to take.
pub fn time(matrix: Sparse, rows: &[u32], capacity: Capacity) -> f64 {
    let (blocks, value_bytes) = (blocks(matrix, rows, capacity), matrix.value.scalar().bytes());
    let sample = |block| {
        let sorted = Sorted::new(matrix, block);
        let cols: Vec<_> = sorted.order.iter().map(|entry| (entry >> 32) as i32).collect();
        let stored = (sorted.chunk_count() * CHUNK) as f64 * SORTED_ENTRY.max((4 + value_bytes) as f64 * BYTE);
        (stored.max(Gathers::new(matrix.cols, value_bytes).in_order(&cols)), cols.len())
    };
    let samples = blocks.par_iter().step_by(blocks.len().div_ceil(SAMPLES)).map(sample);
    let (time, entries) = samples.reduce(|| (0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    let partials: usize = blocks.iter().map(slots_in).sum();
    2.0 * LAUNCH + time / entries as f64 * entries_in(matrix, rows) as f64 + partials as f64 * PARTIAL
}

pub fn lay_out(matrix: Sparse, rows: &[u32], capacity: Capacity) -> Result<Rest, ColumnTooLong> {
    let (blocks, source) = (blocks(matrix, rows, capacity), Values::of(matrix));
    let sorted: Vec<_> = blocks.par_iter().map(|block| Sorted::new(matrix, block)).collect();
    let sizes = |each: usize| sorted.iter().map(move |block| block.chunk_count() * each);
    let chunks: usize = sizes(1).sum();
    let mut headers = Column::zeroed(Scalar::U32, blocks.len() * HEADER_WORDS + chunks)?;
    let (mut keys, mut values) =
        (Column::zeroed(Scalar::U32, chunks * CHUNK)?, Column::zeroed(matrix.value.scalar(), chunks * CHUNK)?);

    let (own_headers, bases) = headers.as_mut_slice::<u32>().split_at_mut(blocks.len() * HEADER_WORDS);
    let (mut chunk, mut partial) = (0, 0);
    for ((header, block), count) in own_headers.chunks_mut(HEADER_WORDS).zip(&blocks).zip(sizes(1)) {
        header.copy_from_slice(&[chunk, chunk + count, partial, slots_in(block)].map(|word| word as u32));
        (chunk, partial) = (chunk + count, partial + slots_in(block));
    }
    let places = (
        cut(bases, sizes(1)),
        cut(keys.as_mut_slice::<u32>(), sizes(CHUNK)),
        cut(values.bytes_mut(), sizes(CHUNK * source.width)),
    );
    (&sorted, &blocks, places)
        .into_par_iter()
        .for_each(|(sorted, block, (bases, keys, values))| sorted.write(source, block, bases, keys, values));

    let partials = blocks.iter().flatten().map(|fragment| (fragment.row, fragment.slots as u32)).collect();
    Ok(Rest { columns: [headers, keys, values], units: blocks.len(), partials })
}
