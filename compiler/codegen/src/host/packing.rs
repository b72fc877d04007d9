//! Decides which columns of the input tables may be packed on a GPU.
//!
//! An element of a packed column is a base plus an unsigned number that is narrower than the column's type. The runtime
//! finds the base and the width when it binds the input, so only code that unpacks as it loads may read such a column.

use std::collections::HashSet;

use gc_ir::{ArrayId, Schedule, Step};
use gc_plan::{Preparation, Register};

use super::Host;

/// A packed column takes three of a kernel's parameters, so one that reads more arrays than this has none.
const MOST_READS: usize = 64;

/// The registers of a [`Preparation::Pack`]. While they are 0, the column lies as it was given.
#[derive(Clone, Copy)]
pub struct Packing {
    pub base: Register,
    pub log2_packing: Register,
}

/// The integer columns that only the loads in kernels' scalar code read.
pub fn packable_columns(schedule: &Schedule) -> HashSet<ArrayId> {
    let Schedule { symbols, kernels, steps, .. } = schedule;
    let mut at_full_width: HashSet<_> = symbols.outputs.iter().flat_map(|output| output.leaves.clone()).collect();
    at_full_width.extend(symbols.matrices().flat_map(|matrix| matrix.source));
    for kernel in kernels {
        at_full_width.extend(kernel.segments().map(|segments| segments.offsets));
        at_full_width.extend(Some(kernel.reads()).filter(|reads| reads.len() > MOST_READS).into_iter().flatten());
    }
    for step in steps {
        step.visit(&mut |step| {
            if !matches!(step, Step::Launch(_)) {
                at_full_width.extend(step.uses(kernels));
            }
        });
    }
    let columns = symbols.columns.iter().copied();
    columns.filter(|column| symbols.is_packable(*column) && !at_full_width.contains(column)).collect()
}

impl Host<'_> {
    pub fn may_be_packed(&self, array: ArrayId) -> bool {
        self.packable.contains(&array)
    }

    /// What a kernel needs to unpack an array, if that may be packed.
    pub fn packing(&self, array: ArrayId) -> Option<Packing> {
        let new = || Packing { base: self.new_register(), log2_packing: self.new_register() };
        self.may_be_packed(array).then(|| *self.packings.borrow_mut().entry(array).or_insert_with(new))
    }

    /// Asks the runtime to pack each column that a kernel unpacks.
    pub(super) fn packing_preparations(&self) -> Vec<Preparation> {
        let pack = |(&column, &Packing { base, log2_packing })| Preparation::Pack {
            of: self.leaf(column),
            base,
            log2_packing,
        };
        self.packings.borrow().iter().map(pack).collect()
    }
}
