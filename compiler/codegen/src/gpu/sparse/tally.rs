//! Totals of a monoid in shared memory, to which any thread may add.

use gc_ir::{Binary, Monoid, Scalar};

use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::gpu::warp::{pack, unpack};
use crate::reduce::Columns;
use crate::scatter::{holding, swap, update};

enum Guard {
    /// Each leaf has an atomic operator.
    Leafwise(Vec<Binary>),
    /// The leaves are packed into one word, for compare-and-swap.
    Word(Scalar),
    /// A last column holds locks.
    Lock,
}

pub struct Tally<'a, 'm> {
    monoid: &'m Monoid,
    guard: Guard,
    columns: Columns<'a>,
    pub slots: usize,
}

impl<'a, 'm> Tally<'a, 'm> {
    /// With as many slots as fit in `bytes`.
    pub fn new(frame: &Frame<'a, '_>, monoid: &'m Monoid, bytes: usize) -> Self {
        let guard = match (monoid.combine.operators(), pack(&frame.identity(monoid)).len()) {
            (Some(operators), _) => Guard::Leafwise(operators),
            (None, 1) => Guard::Word(Scalar::U32),
            (None, 2) => Guard::Word(Scalar::U64),
            (None, _) => Guard::Lock,
        };
        let types = match guard {
            Guard::Leafwise(_) => monoid.types(),
            Guard::Word(word) => vec![word],
            Guard::Lock => [monoid.types(), vec![Scalar::U32]].concat(),
        };
        let slots = (bytes / types.iter().map(|ty| ty.bytes()).sum::<usize>() / 16).clamp(1, 1 << 12) * 16;
        Self { monoid, guard, columns: frame.shared_columns(&types, slots), slots }
    }

    pub fn clear(&self, frame: &Frame<'a, '_>, slot: Value<'a>) {
        self.columns.at(slot).store(&self.stored(frame, frame.identity(self.monoid)));
    }

    pub fn total(&self, slot: Value<'a>) -> Leaves<'a> {
        self.leaves(self.columns.at(slot).load())
    }

    pub fn add(&self, frame: &Frame<'a, '_>, slot: Value<'a>, value: &[Value<'a>]) {
        let Columns(columns) = self.columns.at(slot);
        match &self.guard {
            Guard::Leafwise(operators) => itertools::izip!(columns, operators, value)
                .for_each(|(leaf, &operator, &value)| update(frame, leaf, operator, value)),
            Guard::Word(_) => {
                swap(frame, columns[0], |old| {
                    self.stored(frame, frame.combine(self.monoid, &self.leaves(vec![old]), value))[0]
                });
            }
            Guard::Lock => holding(frame, columns[value.len()], |open| {
                let leaves = Columns(columns[..value.len()].to_vec());
                leaves.store(&frame.combine(self.monoid, &leaves.load(), value));
                open
            }),
        }
    }

    fn stored(&self, frame: &Frame<'a, '_>, leaves: Leaves<'a>) -> Leaves<'a> {
        match self.guard {
            Guard::Leafwise(_) => leaves,
            Guard::Word(word) => {
                let halves = pack(&leaves).into_iter().zip([0, 32]).map(|(half, shift)| half.cast(word) << shift);
                halves.reduce(|low, high| low | high).into_iter().collect()
            }
            Guard::Lock => [leaves, vec![frame.u32(0)]].concat(),
        }
    }

    fn leaves(&self, mut stored: Leaves<'a>) -> Leaves<'a> {
        if let Guard::Word(_) = self.guard {
            return unpack(&pack(&stored), &self.monoid.types());
        }
        stored.truncate(self.monoid.identity.len());
        stored
    }
}
