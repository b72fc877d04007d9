//! A block's own bins, which it adds to the result once, at its end.
//!
//! If the result fits, there is a bin for each position. If not, a bin goes to the first position that hashes to it: a
//! frequent one comes early, and the rare ones go past the bins. Each bin has as many copies as fit, side by side, so
//! that a warp's lanes meet neither in a slot nor in a bank. With a copy for each thread there are no atomics.

use gc_ir::{Binary, Scalar};

use super::room::{BANKS, Room, Start};
use super::{combine, slots};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::reduce::Columns;

/// How many bins a position tries.
const PROBES: u32 = 4;
const NO_POSITION: u32 = u32::MAX;
/// 2^32 over the golden ratio.
const SPREAD: u32 = 0x9e37_79b9;

/// Indices are `u32`.
pub struct Bins<'a> {
    room: Room<'a>,
    start: Start,
    columns: Columns<'a>,
    /// Whether there is a bin for each position. If not, `tags` has the position of each.
    fits: Value<'a>,
    tags: Option<Pointer<'a>>,
    count: Value<'a>,
    /// Each bin has two to this power copies.
    shift: Value<'a>,
    thread: Value<'a>,
}

impl<'a> Bins<'a> {
    /// Empty bins for `len` positions. Every thread must arrive.
    pub fn new(frame: &Frame<'a, '_>, room: Room<'a>, len: Value<'a>) -> Self {
        let allocate = |ty, len| if frame.is_gpu { frame.shared(ty, len) } else { frame.local(ty, len) };
        let start = Start::of(room.combiner);
        let columns = Columns(start.types(room.combiner).into_iter().map(|ty| allocate(ty, room.slots)).collect());
        let tags = (!room.is_exact).then(|| allocate(Scalar::U32, room.hashed()));
        let fits = match room.worth {
            _ if room.is_exact => frame.boolean(true),
            Some(worth) => len.le(worth.max(room.hashed()).min(room.slots)),
            None => len.le(room.slots),
        };
        let count = if room.is_exact { len } else { fits.select(len, room.hashed()) }.cast(Scalar::U32);
        let rows = count.le(BANKS).select(count, count.div_ceil(BANKS) * BANKS);
        let has_room = |shift: u32| rows.le(room.slots >> shift).cast(Scalar::U32);
        let shift = (1..=room.most_copies.ilog2()).fold(frame.u32(0), |all, shift| all + has_room(shift));
        let thread = if frame.is_gpu { frame.thread() } else { frame.u32(0) };

        let bins = Self { room, start, columns, fits, tags, count, shift, thread };
        bins.share(frame, rows << shift, |slot| bins.columns.at(slot).store(&bins.stored(&bins.empty(frame))));
        if let Some(tags) = tags {
            frame.when(!fits, || bins.share(frame, count, |bin| tags.at(bin).store(frame.u32(NO_POSITION))));
        }
        meet(frame);
        bins
    }

    /// Shares out `0..count` among the block's threads.
    fn share(&self, frame: &Frame<'a, '_>, count: Value<'a>, work: impl FnOnce(Value<'a>)) {
        frame.for_range((self.thread, count), frame.threads, work);
    }

    fn empty(&self, frame: &Frame<'a, '_>) -> Leaves<'a> {
        let types = self.room.combiner.types();
        let identity = |(operator, ty): (&Binary, Scalar)| {
            frame.constant(ty, operator.identity(ty).expect("each operator that commutes has an identity"))
        };
        match &self.start {
            Start::Leafwise(operators) => operators.iter().zip(types).map(identity).collect(),
            Start::Identity(bits) => vec![frame.constant(types[0], *bits)],
            Start::Empty => frame.zeros(self.start.types(self.room.combiner)),
        }
    }

    fn stored(&self, leaves: &[Value<'a>]) -> Leaves<'a> {
        leaves.iter().zip(&self.columns.0).map(|(leaf, column)| leaf.cast(column.ty)).collect()
    }

    /// One copy of a bin. Where lanes can meet in a bank, bins at a regular distance are moved to different ones.
    fn slot(&self, frame: &Frame<'a, '_>, bin: Value<'a>, copy: Value<'a>) -> Columns<'a> {
        let moves = frame.is_gpu && !(self.room.is_exact && self.room.most_copies >= BANKS);
        let row = if moves { bin ^ (((bin >> 5) ^ (bin >> 10)) % BANKS) } else { bin };
        self.columns.at((row << self.shift).advance(copy & ((frame.u32(1) << self.shift) - 1)))
    }

    /// The contents of a slot that no other thread is changing.
    fn read(&self, frame: &Frame<'a, '_>, slot: &Columns<'a>) -> Leaves<'a> {
        slot.load().into_iter().zip(self.empty(frame)).map(|(leaf, like)| leaf.cast(like.ty)).collect()
    }

    /// The contents of a slot after it takes a value.
    fn extended(&self, frame: &Frame<'a, '_>, contents: &[Value<'a>], values: &[Value<'a>]) -> Leaves<'a> {
        let combined = || combine(frame, self.room.combiner, &contents[..values.len()], values);
        match self.start {
            Start::Empty => {
                [frame.either(contents[values.len()].ne(0), combined, || values.to_vec()), vec![frame.u32(1)]].concat()
            }
            _ => combined(),
        }
    }

    /// Whether `add` may take each position, and is no slower if they are all the same.
    pub fn bear_repeats(&self, frame: &Frame<'a, '_>, values: &[Value<'a>]) -> Value<'a> {
        // A GPU has an instruction that adds 1 for all the lanes at one address.
        let is_count = matches!(&self.start, Start::Leafwise(operators) if operators[..] == [Binary::Add])
            && values[0].ty.bits() <= 32
            && values[0].as_constant() == Some(1);
        if is_count || !frame.is_gpu { self.fits } else { self.fits & self.shift.ge(BANKS.ilog2()) }
    }

    /// Runs `past` instead, if the position has no bin.
    pub fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>], past: impl FnOnce()) {
        let own = || vec![position.cast(Scalar::U32), frame.boolean(true)];
        let found = frame.either(self.fits, own, || self.find(frame, position));
        frame.when_else(found[1], || self.add(frame, found[0], values), past);
    }

    /// A bin that has or can be given this position, and whether there is one.
    fn find(&self, frame: &Frame<'a, '_>, position: Value<'a>) -> Leaves<'a> {
        let (tags, tag) = (self.tags.expect("bins that may not fit have tags"), position.cast(Scalar::U32));
        let (first, none) = ((tag * SPREAD) >> (32 - self.room.hashed().ilog2()), frame.u32(NO_POSITION));
        let probe = |state: Leaves<'a>| {
            let bin = (first + state[0]) % self.room.hashed();
            let claim = || {
                if frame.is_gpu {
                    let before = tags.at(bin).compare_and_swap(none, tag);
                    return vec![before.eq(none).select(tag, before)];
                }
                tags.at(bin).store(tag);
                vec![tag]
            };
            let seen = if frame.is_gpu { tags.at(bin).load_atomic() } else { tags.at(bin).load() };
            let is_found = frame.either(seen.eq(none), claim, || vec![seen])[0].eq(tag);
            (!is_found & state[0].lt(PROBES - 1), vec![state[0] + 1, bin, is_found])
        };
        frame.or_zeros(position.lt(NO_POSITION), || frame.repeat(&[frame.u32(0)], probe).split_off(1))
    }

    /// Adds a value to this thread's copy of a bin.
    pub fn add(&self, frame: &Frame<'a, '_>, bin: Value<'a>, values: &[Value<'a>]) {
        let slot = self.slot(frame, bin.cast(Scalar::U32), self.thread);
        if self.shift.as_constant() == Some(frame.threads.ilog2().into()) {
            return slot.store(&self.stored(&self.extended(frame, &self.read(frame, &slot), values)));
        }
        match &self.start {
            Start::Leafwise(operators) => {
                for (&leaf, &operator, value) in itertools::izip!(&slot.0, operators, self.stored(values)) {
                    slots::update(frame, leaf, operator, value);
                }
            }
            Start::Identity(_) => slots::swap(frame, slot.0[0], |old| self.extended(frame, &[old], values)[0]),
            Start::Empty => slots::holding(frame, slot.0[values.len()], |is_full| {
                let leaves = Columns(slot.0[..values.len()].to_vec());
                let new = self.extended(frame, &[leaves.load(), vec![is_full]].concat(), values);
                leaves.store(&new[..values.len()]);
                new[values.len()]
            }),
        }
    }

    /// Gives `put` the position and the total of each bin that would change the result.
    /// Every thread must arrive.
    pub fn drain(&self, frame: &Frame<'a, '_>, put: impl FnOnce(Value<'a>, &[Value<'a>])) {
        meet(frame);
        let (empty, leaves) = (self.empty(frame), self.room.combiner.types().len());
        self.share(frame, self.count, |bin| {
            let copy = |copy: Value<'a>| self.read(frame, &self.slot(frame, bin, copy + self.thread));
            let others = (frame.u32(1), frame.u32(1) << self.shift);
            let total = frame.fold_range(others, 1, &copy(frame.u32(0)), |number, total| {
                let other = copy(number);
                let is_full = other.get(leaves).map_or(frame.boolean(true), |state| state.ne(0));
                frame.either(is_full, || self.extended(frame, &total, &other[..leaves]), || total.clone())
            });
            let differs = total.iter().zip(&empty).map(|(leaf, empty)| leaf.bits().ne(empty.bits()));
            frame.when(differs.fold(frame.boolean(false), |any, differs| any | differs), || {
                let tag = || self.tags.iter().map(|tags| tags.at(bin).load()).collect();
                put(frame.either(self.fits, || vec![bin], tag)[0].cast(Scalar::I64), &total[..leaves]);
            });
        });
    }
}

/// Waits for the block's other threads, if it has any.
fn meet(frame: &Frame) {
    if frame.is_gpu {
        frame.barrier();
    }
}
