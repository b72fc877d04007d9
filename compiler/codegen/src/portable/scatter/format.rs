//! How one slot of a block's bins holds a total, or the lack of one.
//!
//! A slot's *contents* are the total's leaves and, unless they start as an identity, a word that is 1 once there is a
//! total. What the slot *stores* is those contents in the form that its atomics need.

use gc_ir::{Binary, Combiner, Scalar};

use super::combine;
use crate::builder::{Leaves, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::portable::atomics::{self, Atomicity, pack_word, unpack_word};

/// The bits of a packed slot that has no total. Any would do, but these are seldom a total.
const VACANT: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone)]
pub struct BinFormat<'a> {
    combiner: &'a Combiner,
    types: Vec<Scalar>,
    pub atomicity: Atomicity,
    /// For each leaf, whether it is stored as two words, the low one first.
    is_halved: Vec<bool>,
}

/// The type in which a leaf is stored. Narrow integers are widened, because they have no atomics of their own.
pub fn widened(ty: Scalar) -> Scalar {
    match ty {
        _ if ty.is_float() || ty.bits() >= 32 => ty,
        _ if ty.is_signed() => Scalar::I32,
        _ => Scalar::U32,
    }
}

impl<'a> BinFormat<'a> {
    pub fn of(combiner: &'a Combiner) -> Self {
        let types = combiner.types();
        let atomicity = Atomicity::of(&combiner.function);
        Self { combiner, is_halved: vec![false; types.len()], types, atomicity }
    }

    /// Stores 64-bit sums as two 32-bit words, if there are several. A GPU's shared memory adds only 32 bits at once,
    /// and separate arrays let those additions overlap.
    pub fn with_halves(mut self) -> Self {
        if let Atomicity::Leafwise(operators) = &self.atomicity {
            let is_halved =
                |(&operator, ty): (_, &Scalar)| operator == Binary::Add && ty.is_integer() && ty.bits() == 64;
            let sums: Vec<_> = operators.iter().zip(&self.types).map(is_halved).collect();
            if sums.iter().filter(|&&is_sum| is_sum).count() > 1 {
                self.is_halved = sums;
            }
        }
        self
    }

    /// Cuts what a leafwise slot stores into the parts of each leaf.
    fn parts<'p, T>(&self, mut stored: &'p [T]) -> impl Iterator<Item = &'p [T]> {
        self.is_halved.iter().filter_map(move |&is_halved| stored.split_off(..1 + usize::from(is_halved)))
    }

    pub fn stored_types(&self) -> Vec<Scalar> {
        match self.atomicity {
            Atomicity::Leafwise(_) => {
                let stored = |(&ty, &is_halved)| if is_halved { vec![Scalar::U32; 2] } else { vec![widened(ty)] };
                self.types.iter().zip(&self.is_halved).flat_map(stored).collect()
            }
            Atomicity::Packed(word) => vec![word],
            Atomicity::Lock => [&self.types[..], &[Scalar::U32]].concat(),
        }
    }

    /// What a slot stores before its first value.
    pub fn vacant(&self, frame: &Frame<'a, '_>) -> Leaves<'a> {
        let identity = |(operator, &ty): (&Binary, &Scalar)| {
            frame.constant(ty, operator.identity(ty).expect("each operator that commutes has an identity"))
        };
        match &self.atomicity {
            Atomicity::Leafwise(operators) => {
                self.stored(&operators.iter().zip(&self.types).map(identity).collect::<Vec<_>>())
            }
            Atomicity::Packed(word) => vec![frame.constant(*word, VACANT)],
            Atomicity::Lock => frame.zeros(self.stored_types()),
        }
    }

    /// What a slot stores for contents that have a total.
    fn stored(&self, contents: &[Value<'a>]) -> Leaves<'a> {
        let Atomicity::Packed(word) = self.atomicity else {
            let parts = |(index, &leaf): (usize, &Value<'a>)| {
                if self.is_halved.get(index) == Some(&true) { vec![leaf, leaf >> 32] } else { vec![leaf] }
            };
            let parts = contents.iter().enumerate().flat_map(parts);
            return parts.zip(self.stored_types()).map(|(part, ty)| part.cast(ty)).collect();
        };
        vec![pack_word(&contents[..self.types.len()], word)]
    }

    pub fn contents(&self, stored: &[Value<'a>]) -> Leaves<'a> {
        match self.atomicity {
            Atomicity::Leafwise(_) => {
                let leaf = |(parts, &ty): (&[Value<'a>], _)| match *parts {
                    [low, high] => low.cast(ty) | (high.cast(ty) << 32),
                    _ => parts[0].cast(ty),
                };
                self.parts(stored).zip(&self.types).map(leaf).collect()
            }
            Atomicity::Packed(_) => {
                [unpack_word(stored[0], &self.types), vec![stored[0].ne(VACANT).cast(Scalar::U32)]].concat()
            }
            Atomicity::Lock => stored.to_vec(),
        }
    }

    /// Whether the contents could change what they are combined with, and their leaves.
    pub fn total(&self, frame: &Frame<'a, '_>, contents: &[Value<'a>]) -> (Value<'a>, Leaves<'a>) {
        let (leaves, flag) = contents.split_at(self.types.len());
        let differs = |(leaf, vacant): (&Value<'a>, Value<'a>)| leaf.bits().ne(vacant.bits());
        let counts = flag.first().map(|flag| flag.ne(0)).unwrap_or_else(|| {
            let leaves = leaves.iter().zip(self.contents(&self.vacant(frame)));
            leaves.map(differs).fold(frame.boolean(false), |any, differs| any | differs)
        });
        (counts, leaves.to_vec())
    }

    /// The contents of a slot after it takes a value.
    fn extended(&self, frame: &Frame<'a, '_>, contents: &[Value<'a>], values: &[Value<'a>]) -> Leaves<'a> {
        let (leaves, flag) = contents.split_at(self.types.len());
        let combined = || combine(frame, self.combiner, leaves, values);
        let Some(flag) = flag.first() else { return combined() };
        [frame.either(flag.ne(0), combined, || values.to_vec()), vec![frame.u32(1)]].concat()
    }

    /// The contents of two slots as one.
    pub fn merged(&self, frame: &Frame<'a, '_>, contents: &[Value<'a>], other: &[Value<'a>]) -> Leaves<'a> {
        let (leaves, flag) = other.split_at(self.types.len());
        let has_total = flag.first().map_or(frame.boolean(true), |flag| flag.ne(0));
        frame.either(has_total, || self.extended(frame, contents, leaves), || contents.to_vec())
    }

    /// Adds a value to a slot, which other threads may be changing if it `is_shared`. A total that looks like a vacant
    /// slot cannot stay there, and goes to `evict`.
    pub fn add(
        &self,
        frame: &Frame<'a, '_>,
        slot: &Columns<'a>,
        is_shared: bool,
        values: &[Value<'a>],
        evict: impl FnOnce(&[Value<'a>]),
    ) {
        let change = |stored: &[Value<'a>]| self.stored(&self.extended(frame, &self.contents(stored), values));
        match &self.atomicity {
            Atomicity::Packed(_) => {
                let word = slot.0[0];
                let new = if is_shared {
                    atomics::swap(frame, word, |old| change(&[old])[0])
                } else {
                    let new = change(&[word.load()])[0];
                    word.store(new);
                    new
                };
                frame.when(new.eq(VACANT), || evict(&self.contents(&[new])[..values.len()]));
            }
            _ if !is_shared => slot.store(&change(&slot.load())),
            Atomicity::Leafwise(operators) => {
                let mut sums = Vec::new();
                for (leaf, &operator, &value) in itertools::izip!(self.parts(&slot.0), operators, values) {
                    match *leaf {
                        [low, high] => sums.push(([low, high], value)),
                        _ => atomics::update(frame, leaf[0], operator, value.cast(leaf[0].ty)),
                    }
                }
                atomics::add_halves(&sums);
            }
            Atomicity::Lock => atomics::with_lock(frame, slot.0[values.len()], |flag| {
                let leaves = Columns(slot.0[..values.len()].to_vec());
                let new = change(&[leaves.load(), vec![flag]].concat());
                leaves.store(&new[..values.len()]);
                new[values.len()]
            }),
        }
    }
}
