//! Keeps a scatter's float sums accurate, however many terms meet at one position.
//!
//! A sum in `f32` loses accuracy once it has a few thousand terms, but `f64` would double the bins and the traffic of
//! every scatter. So one term in 256, drawn at random, *flushes* the sum that it lands in: a thread's run to the bins,
//! a bin to the result, and an element of the result to a hash table of `f64` totals. No `f32` sum then gets many more
//! terms than that, and the table needs entries only for the few positions that are drawn. A last kernel adds the table
//! to the result.
//!
//! A 16-bit result cannot take even a few terms, and a sum under a condition cannot be taken out of its element. Every
//! value for such a result goes to the table.

use gc_ir::{Binary, Combiner, Scalar, SizeId};
use gc_plan::{BufferId, Expr, Register, Step};
use inkwell::AtomicRMWBinOp;

use super::Destination;
use super::format::BinFormat;
use crate::builder::{Leaves, Pointer, Space, Value};
use crate::element::reduce::{Columns, cast_all};
use crate::frame::{BlockShape, Frame};
use crate::host::{Arithmetic, Host};
use crate::primitives::warp::LANES;

/// The mean number of terms between two flushes of a sum.
const PERIOD: i64 = 256;
/// So many like terms, added one by one in `f32`, are within 3e-5 of their sum.
pub const SAFE_TERMS: i64 = 1024;
/// 2^64 over the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
const NO_POSITION: i64 = -1;

/// A thread's random draws.
#[derive(Clone, Copy)]
pub struct Draws<'a> {
    state: Pointer<'a>,
    /// A draw below this is a hit. It is 0 if the host knows that no sum gets long.
    threshold: Value<'a>,
}

impl<'a> Draws<'a> {
    /// A flush holds up its whole warp. So if a warp's lanes go to different positions, as they do in a long `row`, they
    /// all draw alike.
    fn new(frame: &Frame<'a, '_>, is_on: Value<'a>, row: Option<SizeId>) -> Self {
        let thread = frame.block() * frame.threads + frame.member().cast(Scalar::I64);
        let thread = row.map_or(thread, |row| frame.size(row).ge(LANES).select(thread / LANES, thread));
        let mixed = (thread.bits() + 1) * SPREAD;
        let seed = ((mixed ^ (mixed >> 32)) * SPREAD) >> 32;
        let threshold = is_on.select(frame.u32(((1 << 32) / PERIOD) as u32), 0);
        Self { state: frame.variable(seed.cast(Scalar::U32)), threshold }
    }

    /// Whether the next term flushes its sum. The generator is linear congruential, so only its high bits are used.
    pub fn hit(self) -> Value<'a> {
        self.state.store(self.state.load() * 747_796_405u32 + 2_891_336_453u32);
        self.state.load().lt(self.threshold)
    }
}

/// The hash table of a scatter that has sums of narrow floats.
#[derive(Clone)]
pub struct WideSums<'a> {
    pub destination: Destination<'a>,
    format: BinFormat<'a>,
    /// `None` if the combiner has no sums in `f32`.
    pub draws: Option<Draws<'a>>,
    /// Whether every value that reaches the result goes to the table instead.
    takes_all: bool,
    /// The number of entries, which is 0 if the host knows that the table is not needed.
    capacity: Register,
    positions: BufferId,
    totals: Vec<BufferId>,
}

impl<'a> WideSums<'a> {
    pub fn new(frame: &Frame<'a, '_>, destination: Destination<'a>) -> Option<Self> {
        let (host, format) = (frame.host, BinFormat::of(destination.wide?));
        let capacity = host.new_register();
        let is_on = frame.argument(&Expr::Get(capacity)).gt(0);
        let can_flush = destination.combiner?.function.operators().is_some();
        let buffer = |ty| host.new_buffer("wide sums", ty);
        Some(Self {
            destination,
            draws: can_flush.then(|| Draws::new(frame, is_on, destination.row)),
            takes_all: !destination.sums_in_f32(host),
            capacity,
            positions: buffer(Scalar::I64),
            totals: format.stored_types().into_iter().map(buffer).collect(),
            format,
        })
    }

    fn combiner(&self) -> &'a Combiner {
        self.destination.wide.expect("only a scatter with sums has a table")
    }

    fn columns(&self, frame: &Frame<'a, '_>) -> (Pointer<'a>, Columns<'a>) {
        let buffer = |&buffer: &BufferId| frame.buffer(buffer, Space::Global);
        (buffer(&self.positions), Columns(self.totals.iter().map(buffer).collect()))
    }

    /// Puts a value in the table if it belongs there, and otherwise passes it on `to_result`.
    pub fn put(
        &self,
        frame: &Frame<'a, '_>,
        position: Value<'a>,
        values: &[Value<'a>],
        to_result: impl Fn(&[Value<'a>]),
    ) {
        let Some(draws) = self.draws.filter(|_| !self.takes_all) else {
            let is_on = frame.argument(&Expr::Get(self.capacity)).gt(0);
            let is_put = frame.or_zeros(is_on, || vec![self.add(frame, position, values)])[0];
            return frame.when(!is_put, || to_result(values));
        };
        // A GPU has many thousands of terms in flight, and those that a flush lets pass or holds up make one long sum.
        // So it takes the sum at once, and seeks its entry only after the rest of its warp has added. LLVM would merge
        // these steps if it could see that they have one condition.
        let hit = draws.hit();
        let is_drawn = || frame.opaque_flag(hit);
        let take = || flushed(self.combiner(), &self.destination.columns(frame).at(position), values);
        let taken = frame.either(hit, take, || values.to_vec());
        frame.when(!is_drawn(), || to_result(values));
        frame.when(is_drawn(), || frame.when(!self.add(frame, position, &taken), || to_result(&taken)));
    }

    /// Adds a value to its position's total, and gives whether the table had room.
    fn add(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) -> Value<'a> {
        let entry = self.claim(frame, position, frame.argument(&Expr::Get(self.capacity)));
        frame.when(entry.ge(0), || {
            let values = cast_all(values, self.combiner().types());
            // No total looks like a vacant word: that is an `f64` too small to be a sum of narrower floats.
            self.format.add(frame, &self.columns(frame).1.at(entry), true, &values, |_| ());
        });
        entry.ge(0)
    }

    /// The entry of a position, by linear probing, or -1 if the table is full.
    fn claim(&self, frame: &Frame<'a, '_>, position: Value<'a>, capacity: Value<'a>) -> Value<'a> {
        // The positions of a row are flushed together, so they get adjacent entries.
        let together = if self.destination.row.is_some() && !self.takes_all { LANES as i64 } else { 1 };
        let wrapped = |entry: Value<'a>| entry.ge(capacity).select(entry - capacity, entry);
        let shift = self.destination.vector.ilog2();
        let (key, keys) = (position >> shift, frame.size(self.destination.len) >> shift);
        let hashed = ((key & -together).bits() * SPREAD).mul_high(capacity.bits()).cast(Scalar::I64);
        let step = capacity.gt(together).select(frame.i64(together), 1);
        let hashed = wrapped(hashed + (key & (step - 1)));
        let first = capacity.eq(keys).select(key, hashed);
        frame.repeat(&[first], |state| {
            let (entry, none) = (state[0], frame.i64(NO_POSITION));
            let owner = self.columns(frame).0.at(entry);
            let seen = owner.load_atomic();
            let seen = frame.either(seen.eq(none), || vec![owner.compare_and_swap(none, position)], || vec![seen])[0];
            let is_found = seen.eq(none) | seen.eq(position);
            let next = wrapped(entry + step);
            (!is_found & next.ne(first), vec![next, is_found.select(entry, -1)])
        })[1]
    }

    /// Sizes the table for a launch that sends at most `terms` values, and adds the launches that clear and drain it.
    pub fn finish(self, frame: &Frame<'a, '_>, terms: Expr) {
        let host = frame.host;
        let safe_terms = if self.destination.has_halves(host) { 1 } else { SAFE_TERMS };
        let is_needed = Expr::Int(safe_terms).below(terms.clone());
        // The table is at most half full, or a quarter on average if its positions are drawn.
        let entries = if self.takes_all { terms.times(2) } else { terms.over(PERIOD / 4) };
        let keys = host.size(self.destination.len).over(self.destination.vector as i64);
        host.push(Step::Let(self.capacity, entries.at_most(keys).times(is_needed)));
        for &buffer in self.totals.iter().chain([&self.positions]) {
            frame.allocate(buffer, Expr::Get(self.capacity));
        }
        let (name, table) = (frame.name().to_owned(), self.clone());
        frame.before_launch(move |host| table.clear(host, &format!("{name}_clear")));
        let name = frame.name().to_owned();
        frame.after_launch(move |host| self.drain(host, &format!("{name}_drain")));
    }

    fn clear(&self, host: &Host<'a>, name: &str) {
        self.for_entries(host, name, |frame, position, total| {
            position.store(frame.i64(NO_POSITION));
            total.store(&self.format.vacant(frame));
        });
    }

    fn drain(&self, host: &Host<'a>, name: &str) {
        self.for_entries(host, name, |frame, position, total| {
            let (has_total, total) = self.format.total(frame, &self.format.contents(&total.load()));
            frame.when(has_total, || {
                let element = self.destination.columns(frame).at(position.load());
                let before = cast_all(&element.load(), self.combiner().types());
                element.store(&element.cast(&super::combine(frame, self.combiner(), &before, &total)));
            });
        });
    }

    fn for_entries(&self, host: &Host<'a>, name: &str, body: impl FnOnce(&Frame<'a, '_>, Pointer<'a>, Columns<'a>)) {
        let (threads, tile) = if host.code.is_gpu { (256, 256) } else { (1, 1 << 14) };
        host.launch(name, BlockShape { threads, min_blocks_per_sm: 0 }, |frame| {
            let ((positions, totals), first) = (self.columns(frame), frame.block() * tile);
            let count = (frame.argument(&Expr::Get(self.capacity)) - first).min(tile).cast(Scalar::U32);
            frame.each(count, |entry| body(frame, positions.at(first).at(entry), totals.at(first).at(entry)));
            Expr::Get(self.capacity).over_up(tile)
        });
    }
}

/// Takes the `f32` sums out of a slot that other threads may be adding to, and gives `values` with those added.
pub fn flushed<'a>(combiner: &Combiner, slot: &Columns<'a>, values: &[Value<'a>]) -> Leaves<'a> {
    let operators = combiner.function.operators().expect("only leaves with operators are flushed");
    let take = |(leaf, operator, &value): (&Pointer<'a>, Binary, &Value<'a>)| {
        if (operator, leaf.ty) != (Binary::Add, Scalar::F32) {
            return value;
        }
        let nothing = leaf.code.u32((-0f32).to_bits());
        leaf.bits().fetch(AtomicRMWBinOp::Xchg, nothing).bitcast(Scalar::F32).cast(value.ty) + value
    };
    itertools::izip!(&slot.0, operators, values).map(take).collect()
}
