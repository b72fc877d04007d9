//! The last launch of a sparse product. A warp takes a slice of 32 rows, and each lane adds up one row's entries and
//! partial totals, and runs the rest of the kernel for it.

use gc_ir::Scalar;
use gc_plan::cocktail::{self, BitField, HEADER_WORDS, NO_DELTA};

use super::{Entry, Product, read_part};
use crate::builder::{Leaves, Pointer, Space, Value};
use crate::element::body::Item;
use crate::element::reduce::Columns;
use crate::frame::{BlockShape, Frame};
use crate::gpu::tile::sinks::SinkState;
use crate::host::{Arithmetic, Host};
use crate::primitives::warp::{LANES, Shuffle};

const THREADS: u32 = 128;
/// The steps, and the partial totals, that a thread loads at once.
const STEPS: usize = 4;
const PARTIALS: usize = 4;
/// A row with more partial totals than this is folded by the whole warp.
const MANY_PARTIALS: usize = 64;
/// A kernel of at most this cost needs few enough registers for `PLAIN_BLOCKS` blocks on a multiprocessor.
const PLAIN_COST: u64 = 32;
const PLAIN_BLOCKS: u32 = 12;

pub fn launch<'a>(host: &Host<'a>, product: &mut Product<'a, '_>) {
    let (ragged, kernel) = (product.ragged, product.ragged.kernel);
    let is_plain =
        kernel.function.cost() <= PLAIN_COST && ragged.monoid.types().iter().map(|ty| ty.bytes()).sum::<usize>() <= 4;
    let blocks = BlockShape { threads: THREADS, min_blocks_per_sm: if is_plain { PLAIN_BLOCKS } else { 0 } };
    host.launch(&format!("{}_slices", kernel.name), blocks, |frame| {
        product.storage.resident_slices = frame.resident().times(frame.warps() as i64);
        frame.moves_arrays_but(kernel, &product.matrix.arrays);
        let (sink_state, uniforms) = (SinkState::begin(frame, kernel), ragged.uniforms(frame));
        let (rows, [headers, indices, values]) = (frame.size(kernel.count), read_part(frame, product.storage.slices));
        let blocks = sink_state.for_work(host.size(kernel.count).over_up(i64::from(THREADS)), |work| {
            let row = work * THREADS + frame.thread().cast(Scalar::I64);
            frame.when((row - frame.lane().cast(Scalar::I64)).lt(rows), || {
                let header = headers.at((row.bits() / LANES) * HEADER_WORDS).load_vector(HEADER_WORDS);
                let slice = Slice {
                    frame,
                    product,
                    uniforms: &uniforms,
                    first: row.cast(Scalar::I32) - frame.lane().cast(Scalar::I32),
                    values: values.at(header[0].cast(Scalar::I64) * LANES).at(frame.lane()),
                    indices: indices.of(Scalar::I32).at(header[1].cast(Scalar::I64) * 2),
                    leaders: header[2],
                    shape: header[3],
                };
                let own = ragged.widen(&slice.total());
                let with_rest = || frame.combine(&ragged.total, &own, &slice.rest(row.min(rows), (row + 1).min(rows)));
                let total = frame.either(slice.field(cocktail::HAS_REST).ne(0), with_rest, || own.clone());
                frame.when(row.lt(rows), || {
                    ragged.finish(frame, &uniforms, row, &total, &sink_state.only_if(frame.boolean(true)))
                });
            });
        });
        sink_state.finish(&blocks);
        blocks
    });
}

struct Slice<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    product: &'f Product<'a, 'f>,
    uniforms: &'f Item<'a>,
    /// The slice's first row, as an `i32`.
    first: Value<'a>,
    /// The lane's first value.
    values: Pointer<'a>,
    indices: Pointer<'a>,
    leaders: Value<'a>,
    shape: Value<'a>,
}

impl<'a> Slice<'a, '_> {
    fn field(&self, field: BitField) -> Value<'a> {
        (self.shape >> field.shift) & field.most
    }

    /// The fold of what the lane's row has in the slice.
    fn total(&self) -> Leaves<'a> {
        let (frame, kind) = (self.frame, self.field(cocktail::KIND));
        let listed = || frame.either(kind.eq(cocktail::NARROW), || self.narrow(), || self.runs());
        frame.either(kind.eq(cocktail::DIAGONALS), || self.diagonals(), listed)
    }

    fn diagonals(&self) -> Leaves<'a> {
        let (row, bit) = (
            self.first + self.frame.lane().cast(Scalar::I32),
            (self.frame.u32(1) << self.frame.lane()).cast(Scalar::I32),
        );
        self.fold(|first, step| {
            let diagonal = self.indices.at(first * 2).at(2 * step).load_vector(2);
            ((diagonal[1] & bit).ne(0), row + diagonal[0])
        })
    }

    fn narrow(&self) -> Leaves<'a> {
        let deltas = self.indices.at(self.field(cocktail::STEPS)).of(Scalar::U16).at(self.frame.lane());
        self.fold(|first, step| {
            let delta = deltas.at(first * LANES).at(step * LANES).load().cast(Scalar::I32);
            (delta.ne(u32::from(NO_DELTA)), self.first + self.indices.at(first).at(step).load() + delta)
        })
    }

    fn runs(&self) -> Leaves<'a> {
        let (frame, run, leaders) = (self.frame, self.field(cocktail::RUN), self.leaders.count_ones());
        let own = self.indices.at((self.leaders << (frame.u32(31) - frame.lane())).count_ones() - 1);
        // Multiplying by this divides any step by the run.
        const PRECISION: u32 = 18;
        let reciprocals: Vec<_> =
            (0..=cocktail::RUN.most).map(|run| (1u64 << PRECISION).div_ceil(run.max(1).into())).collect();
        let reciprocal = frame.table(Scalar::U32, &reciprocals).at(run).load();
        self.fold(|first, step| {
            let number = ((first + step) * reciprocal) >> PRECISION;
            let col = self.first + own.at(number * leaders).load() + (first + step - number * run).cast(Scalar::I32);
            (col.ge(0), col)
        })
    }

    /// Folds the lane's entries in batches. `column` takes a batch's first step and a step within the batch, and gives
    /// whether the lane has an entry there, and its column.
    fn fold(&self, column: impl Fn(Value<'a>, usize) -> (Value<'a>, Value<'a>)) -> Leaves<'a> {
        let (frame, product, steps) = (self.frame, self.product, self.field(cocktail::STEPS));
        let batch = product.batch(STEPS);
        frame.fold_range((frame.u32(0), steps), batch, &frame.identity(&product.ragged.monoid), |first, total| {
            let is_inside = |step: usize| if step == 0 { frame.boolean(true) } else { (first + step).lt(steps) };
            let value = |step| self.values.at(first * LANES).at(step * LANES).load_once(is_inside(step));
            let values: Vec<_> = (0..batch).map(value).collect();
            let entry = |(step, value)| {
                let (has_entry, col) = column(first, step);
                let exists = has_entry & is_inside(step);
                Entry { exists, col: frame.opaque(exists.select(col, 0)), value }
            };
            product.add(frame, self.uniforms, total, &values.into_iter().enumerate().map(entry).collect::<Vec<_>>())
        })
    }

    /// The fold of the partial totals of the rows from `from` to `to`. All lanes must call it.
    fn rest(&self, from: Value<'a>, to: Value<'a>) -> Leaves<'a> {
        let (frame, total) = (self.frame, &self.product.ragged.total);
        let (starts, partials) =
            (frame.buffer(self.product.storage.starts, Space::Constant), self.product.partials(frame, Space::Constant));
        let [start, end] = [from, to].map(|row| starts.at(row).load());
        let is_long = (end - start).gt(MANY_PARTIALS);
        let own = self.fold_partials(&partials, (start, is_long.select(start, end)), 1, PARTIALS);
        let long_lanes = frame.ballot(is_long);
        let share_one = |mut state: Leaves<'a>| {
            let left = state.remove(0);
            let owner = (left ^ (left - 1)).count_ones() - 1;
            let range = frame.shuffle(Shuffle::From, &[start, end], owner);
            let shared = frame.warp_fold(
                total,
                self.fold_partials(&partials, (range[0] + frame.lane(), range[1]), LANES, 2 * PARTIALS),
            );
            let left = left & (left - 1);
            (left.ne(0), [vec![left], frame.lane().eq(owner).choose(&shared, &state)].concat())
        };
        frame.either(
            long_lanes.ne(0),
            || frame.repeat(&[&[long_lanes], &own[..]].concat(), share_one).split_off(1),
            || own.clone(),
        )
    }

    fn fold_partials(
        &self,
        partials: &Columns<'a>,
        (from, to): (Value<'a>, Value<'a>),
        stride: usize,
        batch: usize,
    ) -> Leaves<'a> {
        let (frame, ragged, batch) = (self.frame, self.product.ragged, self.product.batch(batch));
        frame.fold_range((from, to), batch * stride, &frame.identity(&ragged.total), |first, total| {
            let load =
                |index: Value<'a>| frame.masked(&ragged.monoid, index.lt(to), &partials.at(index.min(to - 1)).load());
            let loaded: Vec<_> = (0..batch).map(|item| load(first + item * stride)).collect();
            let run =
                loaded.into_iter().reduce(|a, b| frame.combine(&ragged.monoid, &a, &b)).expect("a batch has items");
            frame.combine(&ragged.total, &total, &ragged.widen(&run))
        })
    }
}
