//! The cost model that `choice` compares formats by: the time of each part of a product, in picoseconds of the whole
//! device. The figures were fitted on an H100; only their ratios matter.

use gc_plan::cocktail::ROWS;

use crate::encoding::Slice;

/// Streaming a byte from memory.
pub const BYTE: f64 = 0.34;
/// A launch, with the time that it takes to fill and drain the device.
pub const LAUNCH: f64 = 3e6;
/// A thread takes its steps in turn, so the device waits this long for each step of the longest scattered slice.
pub const SCATTERED_STEP: f64 = 8e4;
/// A piece's header and its fold across the warp.
pub const PIECE: f64 = 300.0;
/// Adding an entry to its slot.
pub const SORTED_ENTRY: f64 = 3.3;
/// Storing a partial total, and loading it again.
pub const PARTIAL: f64 = 6.0;

/// An L1 miss on the vector: the time for each cache line, and for each of its sectors.
const LINE_MISS: f64 = 3.3;
const SECTOR_MISS: f64 = 5.0;
/// Each line that one load of a warp touches.
const LINE_ACCESS: f64 = 4.3;
const LINE_BYTES: usize = 128;
const SECTOR_BYTES: usize = 32;
/// A vector of up to this size stays in L1.
const CACHED_BYTES: usize = 96 << 10;
/// The slices of one thread block, and the sectors that they can count on keeping in L1.
const NEIGHBOURS: usize = 4;
const CACHED_SECTORS: usize = 2048;

/// Predicts the time of gathering from the vector, whose elements are assumed to be as wide as the matrix's.
pub struct Gathers {
    is_cached: bool,
    /// The shifts from a column to its cache line, and to its sector.
    shifts: [u32; 2],
    /// A direct-mapped model of L1: the cached lines and sectors, each tagged with the thread block that fetched it.
    cache: Vec<[u64; 2]>,
}

impl Gathers {
    pub fn new(cols: usize, value_bytes: usize) -> Self {
        let shifts = [LINE_BYTES, SECTOR_BYTES].map(|bytes| (bytes / value_bytes).ilog2());
        Self { is_cached: cols * value_bytes <= CACHED_BYTES, shifts, cache: vec![[u64::MAX; 2]; CACHED_SECTORS] }
    }

    fn time(&self, accesses: usize, [lines, sectors]: [usize; 2]) -> f64 {
        let misses = if self.is_cached { 0.0 } else { lines as f64 * LINE_MISS + sectors as f64 * SECTOR_MISS };
        misses.max(accesses as f64 * LINE_ACCESS)
    }

    /// The time when neighbouring lanes take neighbouring entries.
    pub fn in_order(&self, cols: &[i32]) -> f64 {
        let changes =
            self.shifts.map(|shift| 1 + cols.windows(2).filter(|pair| (pair[0] ^ pair[1]) >> shift != 0).count());
        self.time(changes[0], changes)
    }

    /// The time when each lane takes a row.
    pub fn by_rows(&mut self, slice: &Slice) -> f64 {
        let (block, mut misses) = ((slice.first / ROWS / NEIGHBOURS) as u64, [0; 2]);
        for &col in slice.rows.iter().copied().flatten() {
            for (level, shift) in self.shifts.into_iter().enumerate() {
                let (tag, set) =
                    (block << 32 | (col >> shift) as u64, ((col >> shift) as u32).wrapping_mul(0x9e37_79b9) >> 16);
                misses[level] +=
                    usize::from(std::mem::replace(&mut self.cache[set as usize % CACHED_SECTORS][level], tag) != tag);
            }
        }
        // The lines that the middle step touches are taken as typical of all steps.
        let mut lines: Vec<_> =
            slice.rows.iter().filter_map(|row| Some(row.get(slice.longest / 2)? >> self.shifts[0])).collect();
        lines.sort_unstable();
        lines.dedup();
        self.time(lines.len() * slice.longest, misses)
    }
}
