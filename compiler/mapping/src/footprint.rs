//! Measures the reuse and locality of a kernel's loads along an axis. A *trial* tiles that axis by `TRIAL` items,
//! counts the distinct loads and cache lines, and compares them with those of one element. So the choice of a mapping
//! sees all the sharing that the tile itself will find, and needs no patterns of its own.

use std::collections::{BTreeMap, BTreeSet};

use gc_ir::{ArrayId, Kernel, Op, Statement, Symbols, Var};

use crate::mapping::{Mapping, Split};
use crate::tile::tile;

/// The items along the axis of a trial.
pub const TRIAL: usize = 4;
const LINE_BYTES: i64 = 128;

/// What one thread loads.
pub struct Footprint {
    arrays: BTreeMap<ArrayId, BTreeSet<(Var, i64)>>,
    /// The loads that are no part of a vector.
    pub scalars: usize,
    /// The divisions by a size that the thread needs.
    pub divisions: usize,
    /// A rough count of the thread's instructions.
    pub cost: u64,
    /// The loops that the thread runs.
    pub loops: usize,
}

/// How the loads of one array change from an element to the next along an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Motion {
    /// They stay the same.
    Invariant,
    /// They stay within the same cache lines.
    Nearby,
    Strided,
}

impl Footprint {
    /// Tiles the kernel by `mapping` and counts the result's loads. The sizes that tiling interns are removed again.
    pub fn of(kernel: &Kernel, mapping: &Mapping, symbols: &mut Symbols) -> Option<Self> {
        let known = symbols.sizes.count();
        let tiled = tile(kernel, mapping, symbols);
        symbols.sizes.truncate(known);
        let function = tiled?.kernel.function;
        let loops = function.body.nested().into_iter().filter(|own| matches!(own, Statement::Loop { .. })).count();
        let mut footprint = Self { arrays: BTreeMap::new(), scalars: 0, divisions: 0, cost: function.cost(), loops };
        for op in function.body.ops() {
            match *op {
                Op::VectorLoad { array, start, offset, len, .. } => {
                    let is_new = footprint.arrays.entry(array).or_default().insert((start, offset));
                    footprint.scalars += usize::from(is_new && len == 1);
                }
                Op::Quotient(..) => footprint.divisions += 1,
                _ => {}
            }
        }
        Some(footprint)
    }

    pub fn along(kernel: &Kernel, mapping: &Mapping, axis: usize, symbols: &mut Symbols) -> Option<Self> {
        Self::of(kernel, &mapping.with(axis, Split::vector(TRIAL)), symbols)
    }

    pub fn arrays(&self) -> impl Iterator<Item = ArrayId> {
        self.arrays.keys().copied()
    }

    pub fn elements(&self, array: ArrayId) -> usize {
        self.arrays.get(&array).map_or(0, BTreeSet::len)
    }

    pub fn bytes(&self, symbols: &Symbols) -> usize {
        self.arrays().map(|array| self.elements(array) * symbols.arrays[array].ty.bytes()).sum()
    }

    fn cache_lines(&self, array: ArrayId, symbols: &Symbols) -> usize {
        let bytes = symbols.arrays[array].ty.bytes() as i64;
        let line = |&(start, offset): &(Var, i64)| (start, (offset * bytes + LINE_BYTES / 2).div_euclid(LINE_BYTES));
        self.arrays.get(&array).into_iter().flatten().map(line).collect::<BTreeSet<_>>().len()
    }

    /// How the loads of `array` change along the axis of this trial. `one` is the footprint of a single element.
    pub fn motion(&self, array: ArrayId, one: &Self, symbols: &Symbols) -> Motion {
        if self.elements(array) <= one.elements(array) {
            Motion::Invariant
        } else if self.cache_lines(array, symbols) <= 2 * one.cache_lines(array, symbols) {
            Motion::Nearby
        } else {
            Motion::Strided
        }
    }
}
