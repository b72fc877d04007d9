//! A block's own bins, which it adds to the result once, at its end.
//!
//! If the result fits, there is a bin for each position. If not, a bin goes to the first position that hashes to it: a
//! frequent one comes early, and the rare ones go past the bins. Each bin has as many copies as fit, side by side, so
//! that a warp's lanes meet neither in a slot nor in a bank. With a copy for each thread there are no atomics.

use gc_ir::{Atomicity, Binary, Combiner, Scalar};

use super::{combine, slots};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::reduce::Columns;

const BANKS: usize = 32;
/// The most bins for a result that does not fit, the copies that each should have, and how many a position tries.
const MOST_HASHED: usize = 1024;
const HASHED_COPIES: usize = 4;
const PROBES: u32 = 4;
const NO_POSITION: u32 = u32::MAX;
/// 2^32 over the golden ratio.
const SPREAD: u32 = 0x9e37_79b9;

/// How many slots a block has, and how it uses them.
#[derive(Clone, Copy)]
pub struct Room {
    pub slots: usize,
    /// A power of two.
    pub most_copies: usize,
    /// Whether every result is sure to fit, and with `most_copies` of each bin.
    pub is_exact: bool,
}

impl Room {
    /// As many slots as `bytes` hold, if that is enough to be of use.
    pub fn within(bytes: usize, combiner: &Combiner, len: Option<i64>, most_copies: usize) -> Option<Self> {
        let slot_bytes = Self::slot_bytes(combiner);
        let bins = len.and_then(|len| usize::try_from(len).ok()).map(|len| padded(len.max(1)));
        if let Some((bins, copies)) = bins.and_then(|bins| Some((bins, (bytes / slot_bytes / bins).checked_ilog2()?))) {
            let most_copies = most_copies.min(1 << copies);
            return Some(Self { slots: bins * most_copies, most_copies, is_exact: true });
        }
        let tag_bytes = (4 * MOST_HASHED).min(bytes / (1 + slot_bytes));
        let slots = (bytes - tag_bytes) / slot_bytes / BANKS * BANKS;
        (slots > 0).then_some(Self { slots, most_copies, is_exact: false })
    }

    pub fn slot_bytes(combiner: &Combiner) -> usize {
        Start::of(combiner).types(combiner).iter().map(|ty| ty.bytes()).sum()
    }

    pub fn bytes(self, combiner: &Combiner) -> usize {
        self.slots * Self::slot_bytes(combiner) + if self.is_exact { 0 } else { 4 * self.hashed() }
    }

    /// Whether a GPU combines into a shared slot with no loop.
    pub fn is_native(combiner: &Combiner) -> bool {
        let is_native = |(operator, ty): (Binary, Scalar)| {
            !ty.is_float()
                && (ty.bits() <= 32 || operator == Binary::Add)
                && slots::native(operator, widened(ty)).is_some()
        };
        combiner.operators().is_some_and(|operators| operators.into_iter().zip(combiner.types()).all(is_native))
    }

    /// Whether the lanes of a warp are sure to keep to copies of their own.
    pub fn parts_lanes(self) -> bool {
        self.is_exact && self.most_copies >= BANKS
    }

    fn hashed(self) -> usize {
        MOST_HASHED.min(1 << (self.slots / HASHED_COPIES).ilog2())
    }
}

/// Leaves room for `Bins::slot` to move a bin.
fn padded(bins: usize) -> usize {
    if bins <= BANKS { bins } else { bins.next_multiple_of(BANKS) }
}

/// Narrow integers have no atomics of their own.
fn widened(ty: Scalar) -> Scalar {
    match ty {
        _ if ty.is_float() || ty.bits() >= 32 => ty,
        _ if ty.is_signed() => Scalar::I32,
        _ => Scalar::U32,
    }
}

/// What a slot holds before its first value.
enum Start {
    /// The identity of each leaf's operator.
    Leafwise(Vec<Binary>),
    /// The identity of its one leaf.
    Identity(u64),
    /// Nothing. An extra word says whether it has a value yet, and is its lock.
    Empty,
}

impl Start {
    fn of(combiner: &Combiner) -> Self {
        match combiner.atomicity() {
            Atomicity::Leafwise(operators) => Self::Leafwise(operators),
            Atomicity::Swap if let Some(identity) = combiner.identity() => Self::Identity(identity[0]),
            _ => Self::Empty,
        }
    }

    fn types(&self, combiner: &Combiner) -> Vec<Scalar> {
        match self {
            Self::Leafwise(_) => combiner.types().into_iter().map(widened).collect(),
            Self::Identity(_) => combiner.types(),
            Self::Empty => [combiner.types(), vec![Scalar::U32]].concat(),
        }
    }
}

/// Indices are `u32`.
pub struct Bins<'a> {
    combiner: &'a Combiner,
    room: Room,
    start: Start,
    columns: Columns<'a>,
    /// Whether there is a bin for each position. If not, `tags` has the position of each.
    pub fits: Value<'a>,
    tags: Option<Pointer<'a>>,
    count: Value<'a>,
    /// Each bin has two to this power copies.
    shift: Value<'a>,
    thread: Value<'a>,
}

impl<'a> Bins<'a> {
    /// Empty bins for `len` positions. They are hashed if `len` is past the room, or past `worth`.
    /// Every thread must arrive, and then wait for the others.
    pub fn new(
        frame: &Frame<'a, '_>,
        combiner: &'a Combiner,
        room: Room,
        len: Value<'a>,
        worth: Option<Value<'a>>,
    ) -> Self {
        let allocate = |ty, len| if frame.is_gpu { frame.shared(ty, len) } else { frame.local(ty, len) };
        let start = Start::of(combiner);
        let columns = Columns(start.types(combiner).into_iter().map(|ty| allocate(ty, room.slots)).collect());
        let tags = (!room.is_exact).then(|| allocate(Scalar::U32, room.hashed()));
        let fits = match worth {
            _ if room.is_exact => frame.boolean(true),
            Some(worth) => len.le(worth.max(room.hashed()).min(room.slots)),
            None => len.le(room.slots),
        };
        let count = if room.is_exact { len } else { fits.select(len, room.hashed()) }.cast(Scalar::U32);
        let rows = count.le(BANKS).select(count, count.div_ceil(BANKS) * BANKS);
        let has_room = |shift: u32| rows.le(room.slots >> shift).cast(Scalar::U32);
        let shift = (1..=room.most_copies.ilog2()).fold(frame.u32(0), |all, shift| all + has_room(shift));
        let thread = if frame.is_gpu { frame.thread() } else { frame.u32(0) };

        let bins = Self { combiner, room, start, columns, fits, tags, count, shift, thread };
        bins.share(frame, rows << shift, |slot| bins.columns.at(slot).store(&bins.stored(&bins.empty(frame))));
        if let Some(tags) = tags {
            frame.when(!fits, || bins.share(frame, count, |bin| tags.at(bin).store(frame.u32(NO_POSITION))));
        }
        bins
    }

    /// Shares out `0..count` among the block's threads.
    fn share(&self, frame: &Frame<'a, '_>, count: Value<'a>, work: impl FnOnce(Value<'a>)) {
        frame.for_range((self.thread, count), frame.threads, work);
    }

    fn empty(&self, frame: &Frame<'a, '_>) -> Leaves<'a> {
        let types = self.combiner.types();
        let identity = |(operator, ty): (&Binary, Scalar)| {
            frame.constant(ty, operator.identity(ty).expect("each operator that commutes has an identity"))
        };
        match &self.start {
            Start::Leafwise(operators) => operators.iter().zip(types).map(identity).collect(),
            Start::Identity(bits) => vec![frame.constant(types[0], *bits)],
            Start::Empty => frame.zeros(self.start.types(self.combiner)),
        }
    }

    fn stored(&self, leaves: &[Value<'a>]) -> Leaves<'a> {
        leaves.iter().zip(&self.columns.0).map(|(leaf, column)| leaf.cast(column.ty)).collect()
    }

    /// One copy of a bin. Where lanes can meet in a bank, bins at a regular distance are moved to different ones.
    fn slot(&self, frame: &Frame<'a, '_>, bin: Value<'a>, copy: Value<'a>) -> Columns<'a> {
        let moves = frame.is_gpu && !self.room.parts_lanes();
        let row = if moves { bin ^ (((bin >> 5) ^ (bin >> 10)) % BANKS) } else { bin };
        self.columns.at((row << self.shift).advance(copy & ((frame.u32(1) << self.shift) - 1)))
    }

    /// The contents of a slot that no other thread is changing.
    fn read(&self, frame: &Frame<'a, '_>, slot: &Columns<'a>) -> Leaves<'a> {
        slot.load().into_iter().zip(self.empty(frame)).map(|(leaf, like)| leaf.cast(like.ty)).collect()
    }

    /// The contents of a slot after it takes a value.
    fn extended(&self, frame: &Frame<'a, '_>, contents: &[Value<'a>], values: &[Value<'a>]) -> Leaves<'a> {
        let combined = || combine(frame, self.combiner, &contents[..values.len()], values);
        match self.start {
            Start::Empty => {
                [frame.either(contents[values.len()].ne(0), combined, || values.to_vec()), vec![frame.u32(1)]].concat()
            }
            _ => combined(),
        }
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
        let slot = self.slot(frame, bin, self.thread);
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
    /// Every thread must arrive, after all have added their last.
    pub fn drain(&self, frame: &Frame<'a, '_>, put: impl FnOnce(Value<'a>, &[Value<'a>])) {
        let (empty, leaves) = (self.empty(frame), self.combiner.types().len());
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
