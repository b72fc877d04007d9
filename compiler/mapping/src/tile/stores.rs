//! Stages a tile's stores in shared memory. A thread that has a whole short row, as of an array `[n, 9]`, would store
//! it in several pieces, each far from its neighbours'. So the block exchanges the pieces, and adjacent threads store
//! adjacent ones.

use gc_ir::*;
use indexmap::IndexMap;
use itertools::Itertools;

use super::staging::times;
use super::vectors::Store;
use super::{BLOCK, Tile};

/// Several blocks must still fit a multiprocessor.
const MOST_BYTES: usize = 48 << 10;

/// A piece that takes more instructions than this to compute leaves time enough for its strided store.
const CHEAP_PIECE: u64 = 256;

/// Consecutive elements that a thread stores, in pieces of `vector`.
struct Run {
    array: ArrayId,
    start: Polynomial,
    values: Vec<Var>,
    vector: usize,
}

impl Tile<'_> {
    /// `None` if no store would gain, or if they do not all fit.
    pub(super) fn stage_stores(&mut self) -> Option<()> {
        let runs = self.take_runs();
        let bytes = |run: &Run| run.values.len() * self.symbols.arrays[run.array].ty.bytes() + size_of::<i64>();
        (1..=MOST_BYTES / BLOCK).contains(&runs.iter().map(bytes).sum()).then_some(())?;
        let pieces: usize = runs.iter().map(|run| run.values.len() / run.vector).sum();
        (self.builder.cost_so_far() <= CHEAP_PIECE * pieces as u64).then_some(())?;
        let (thread, mask) = (self.field(1, BLOCK), self.builder.boolean(true));
        let direct = std::mem::take(&mut self.stores);
        let mut staged = Vec::new();
        for run in &runs {
            // The starts are counted in pieces, so that they stay plainly aligned.
            let start = self.emit_position(run.array, &run.start, self.mapping.is_wide);
            let count = self.builder.constant(self.builder.ty(start), run.vector.ilog2().into());
            let start = self.builder.binary(Binary::Shr, start, count);
            let arrays = [(self.builder.ty(start), 1), (self.symbols.arrays[run.array].ty, run.values.len())]
                .map(|(ty, each)| self.share_array(ty, each * BLOCK));
            let own = times(&thread, run.values.len());
            let values = run.values.iter().zip(0..).map(|(&value, offset)| (arrays[1], own.with_offset(offset), value));
            let all = values.chain([(arrays[0], thread.clone(), start)]);
            self.stores.extend(all.map(|(array, position, value)| Store { array, position, mask, value }));
            staged.push(arrays);
        }
        self.emit_stores();
        self.barrier();
        self.stores = direct;
        for (Run { array, values, vector, .. }, [starts, exchanged]) in runs.into_iter().zip(staged) {
            let pieces = values.len() / vector;
            for piece in (0..pieces).map(|round| thread.with_offset((round * BLOCK) as i64)) {
                let (number, divisor) =
                    (self.emit_position(starts, &piece, false), self.symbols.sizes.constant(pieces as i64));
                let number = self.builder.cast(number, Scalar::U32);
                let owner = self.builder.op(Scalar::U32, Op::Quotient(number, divisor));
                let owner = self.widened(owner, Polynomial::constant(BLOCK as i64 - 1));
                let start = self.load(starts, owner.clone(), false);
                let start = Polynomial::var(self.builder.cast(start, Scalar::I64));
                let to = times(&(&(&start + &piece) - &times(&owner, pieces)), vector);
                for lane in (0..vector as i64).map(Polynomial::constant) {
                    let value = self.load(exchanged, &times(&piece, vector) + &lane, false);
                    self.stores.push(Store { array, position: &to + &lane, mask, value });
                }
            }
        }
        Some(())
    }

    /// Removes the runs of several pieces from the deferred stores.
    fn take_runs(&mut self) -> Vec<Run> {
        let mut rows: IndexMap<_, Vec<Store>> = IndexMap::new();
        for store in std::mem::take(&mut self.stores) {
            rows.entry((store.array, store.position.with_offset(0), store.mask)).or_default().push(store);
        }
        let mut runs = Vec::new();
        for ((array, base, mask), stores) in rows {
            let stores = stores.into_iter().sorted_by_key(|store| store.position.offset()).collect_vec();
            for run in stores.chunk_by(|a, b| a.position.offset().wrapping_add(1) == b.position.offset()) {
                let start = run[0].position.clone();
                let divides = 1 << (start.offset() | run.len() as i64).trailing_zeros();
                let vector = self.longest_vector(array, &base).min(divides) as usize;
                if run.len() > vector && self.builder.as_constant(mask) == Some(1) {
                    self.assume_aligned(&base, vector as i64);
                    runs.push(Run { array, start, values: run.iter().map(|store| store.value).collect(), vector });
                } else {
                    self.stores.extend_from_slice(run);
                }
            }
        }
        runs
    }
}
