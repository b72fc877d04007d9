//! The totals of a monoid in shared memory, to which any thread may add atomically. `sorted` keeps its rows' totals
//! there.

use gc_ir::{Monoid, Scalar};

use crate::builder::{Leaves, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::portable::atomics::{Atomicity, pack_word, swap, unpack_word, update, with_lock};

pub struct Tally<'a, 'm> {
    monoid: &'m Monoid,
    atomicity: Atomicity,
    columns: Columns<'a>,
    pub slots: usize,
}

impl<'a, 'm> Tally<'a, 'm> {
    /// With as many slots as fit in `bytes`.
    pub fn new(frame: &Frame<'a, '_>, monoid: &'m Monoid, bytes: usize) -> Self {
        let atomicity = Atomicity::of(&monoid.combine);
        let types = match atomicity {
            Atomicity::Leafwise(_) => monoid.types(),
            Atomicity::Packed(word) => vec![word],
            Atomicity::Lock => [monoid.types(), vec![Scalar::U32]].concat(),
        };
        let slots = (bytes / types.iter().map(|ty| ty.bytes()).sum::<usize>() / 16).clamp(1, 1 << 12) * 16;
        Self { monoid, atomicity, columns: frame.shared_columns(&types, slots), slots }
    }

    pub fn clear(&self, frame: &Frame<'a, '_>, slot: Value<'a>) {
        self.columns.at(slot).store(&self.stored(frame, frame.identity(self.monoid)));
    }

    pub fn total(&self, slot: Value<'a>) -> Leaves<'a> {
        self.leaves(self.columns.at(slot).load())
    }

    pub fn add(&self, frame: &Frame<'a, '_>, slot: Value<'a>, value: &[Value<'a>]) {
        let Columns(columns) = self.columns.at(slot);
        match &self.atomicity {
            Atomicity::Leafwise(operators) => itertools::izip!(columns, operators, value)
                .for_each(|(leaf, &operator, &value)| update(frame, leaf, operator, value)),
            Atomicity::Packed(_) => {
                swap(frame, columns[0], |old| {
                    self.stored(frame, frame.combine(self.monoid, &self.leaves(vec![old]), value))[0]
                });
            }
            Atomicity::Lock => with_lock(frame, columns[value.len()], |open| {
                let leaves = Columns(columns[..value.len()].to_vec());
                leaves.store(&frame.combine(self.monoid, &leaves.load(), value));
                open
            }),
        }
    }

    fn stored(&self, frame: &Frame<'a, '_>, leaves: Leaves<'a>) -> Leaves<'a> {
        match self.atomicity {
            Atomicity::Leafwise(_) => leaves,
            Atomicity::Packed(word) => vec![pack_word(&leaves, word)],
            Atomicity::Lock => [leaves, vec![frame.u32(0)]].concat(),
        }
    }

    fn leaves(&self, mut stored: Leaves<'a>) -> Leaves<'a> {
        if let Atomicity::Packed(_) = self.atomicity {
            return unpack_word(stored[0], &self.monoid.types());
        }
        stored.truncate(self.monoid.identity.len());
        stored
    }
}
