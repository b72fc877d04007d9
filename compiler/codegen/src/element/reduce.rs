//! Folding within one thread, and the steps of a whole fold that both targets share. A float sum is taken in short
//! *runs* in `f32`, whose results are added to a total in `f64`.

use std::cell::Cell;

use gc_ir::{ArrayId, Binary, Function, LONGEST_RUN, Monoid, Reduction, Scalar};
use gc_plan::{Expr, control};
use inkwell::AtomicRMWBinOp;
use inkwell::values::InstructionOpcode;

use crate::builder::{Leaves, Operand, Pointer, Value};
use crate::frame::Frame;

impl<'a> Frame<'a, '_> {
    pub fn identity(&self, monoid: &Monoid) -> Leaves<'a> {
        monoid.types().into_iter().zip(&monoid.identity).map(|(ty, &bits)| self.constant(ty, bits)).collect()
    }

    /// Variables that start as the identity.
    pub fn running(&self, monoid: &Monoid) -> Columns<'a> {
        Columns(self.identity(monoid).into_iter().map(|leaf| self.variable(leaf)).collect())
    }

    pub fn combine(&self, monoid: &Monoid, left: &[Value<'a>], right: &[Value<'a>]) -> Leaves<'a> {
        self.apply(&monoid.combine, &[left, right].concat())
    }

    /// Combines a value on the right of a total, whose float sums may be wider.
    pub fn extend_total(&self, monoid: &Monoid, total: &[Value<'a>], value: &[Value<'a>]) -> Leaves<'a> {
        self.combine(monoid, total, &cast_all(value, monoid.types()))
    }

    /// Combines one or more values, from the left.
    pub fn combine_all(&self, monoid: &Monoid, values: &[Leaves<'a>]) -> Leaves<'a> {
        values[1..].iter().fold(values[0].clone(), |total, value| self.combine(monoid, &total, value))
    }

    /// `value` where `mask` is true, and the identity elsewhere.
    pub fn masked(&self, monoid: &Monoid, mask: Value<'a>, value: &[Value<'a>]) -> Leaves<'a> {
        mask.choose(value, &self.identity(monoid))
    }

    /// Adds a value to a run. If the value is a product and the fold a sum, the two become an `fma`.
    pub fn extend_run(&self, reduction: &Reduction, run: &[Value<'a>], value: &[Value<'a>]) -> Leaves<'a> {
        let mut extended = self.combine(&reduction.monoid, run, value);
        for (leaf, operator) in reduction.monoid.combine.operators().into_iter().flatten().enumerate() {
            if let (Binary::Add, Some(&[a, b])) = (operator, value[leaf].terms(InstructionOpcode::FMul).as_deref()) {
                extended[leaf] = a.intrinsic("fma", &[b, run[leaf]]);
            }
        }
        extended
    }

    /// An array in global memory for each leaf.
    pub fn scratch_columns(&self, purpose: &str, types: &[Scalar], len: &Expr) -> Columns<'a> {
        Columns(types.iter().map(|&ty| self.scratch(purpose, ty, len.clone(), false)).collect())
    }

    /// Whether this block is the last of the launch to get here. One thread of each block must call it. In the last
    /// block, that thread then sees everything that the others stored before their own calls.
    pub fn is_last_to_finish(&self) -> Value<'a> {
        let (ticket, one) = (self.control(control::TICKET), self.constant(Scalar::U64, 1));
        self.fence();
        let is_last = (ticket.fetch(AtomicRMWBinOp::Add, one) + 1).eq(self.blocks().bits());
        self.when(is_last, || {
            self.fence();
            ticket.store_atomic(one - 1);
        });
        is_last
    }

    /// Stores the scalars of a `Sink::Fold`.
    pub fn finish_fold(&self, finish: &Function, arrays: &[ArrayId], total: &[Value<'a>]) {
        arrays.iter().zip(self.apply(finish, total)).for_each(|(&array, value)| self.output(array).store(value));
    }
}

pub fn cast_all<'a>(leaves: &[Value<'a>], types: impl IntoIterator<Item = Scalar>) -> Leaves<'a> {
    itertools::zip_eq(leaves, types).map(|(leaf, ty)| leaf.cast(ty)).collect()
}

/// Cuts the leaves of several folds into those of each.
pub fn split<'v, T>(folds: &[Reduction], mut leaves: &'v [T]) -> Vec<&'v [T]> {
    folds.iter().map(|fold| leaves.split_off(..fold.monoid.identity.len()).expect("each fold has its leaves")).collect()
}

/// One array for each leaf of an element.
#[derive(Clone)]
pub struct Columns<'a>(pub Vec<Pointer<'a>>);

impl<'a> Columns<'a> {
    pub fn at(&self, index: impl Operand<'a>) -> Self {
        Self(self.0.iter().map(|column| column.at(index)).collect())
    }

    pub fn load(&self) -> Leaves<'a> {
        self.0.iter().map(|column| column.load()).collect()
    }

    /// Loads `count` consecutive elements as vectors. The first one's index must be a multiple of `count`.
    pub fn load_rows(&self, count: usize) -> Vec<Leaves<'a>> {
        let columns: Vec<_> = self.0.iter().map(|column| column.load_vector(count)).collect();
        (0..count).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
    }

    /// Loads atomically, and so sees what other blocks have stored before a fence.
    pub fn load_atomic(&self) -> Leaves<'a> {
        self.0.iter().map(|column| column.load_atomic()).collect()
    }

    /// The leaves in the types of the columns.
    pub fn cast(&self, leaves: &[Value<'a>]) -> Leaves<'a> {
        cast_all(leaves, self.0.iter().map(|column| column.ty))
    }

    pub fn store(&self, leaves: &[Value<'a>]) {
        itertools::zip_eq(&self.0, leaves).for_each(|(column, &leaf)| column.store(leaf));
    }

    pub fn store_atomic(&self, leaves: &[Value<'a>]) {
        itertools::zip_eq(&self.0, leaves).for_each(|(column, &leaf)| column.store_atomic(leaf));
    }
}

/// One thread's running total.
pub struct Accumulator<'a, 'r> {
    pub reduction: &'r Reduction,
    total: Columns<'a>,
    /// The fold of the values that are not yet in `total`, and their number.
    run: Cell<Option<(Leaves<'a>, usize)>>,
}

impl<'a, 'r> Accumulator<'a, 'r> {
    pub fn new(frame: &Frame<'a, '_>, reduction: &'r Reduction) -> Self {
        Self { reduction, total: frame.running(reduction.total()), run: Cell::new(None) }
    }

    /// Adds a value to the open run. `flush` must follow before the enclosing branch or loop ends.
    pub fn push(&self, frame: &Frame<'a, '_>, value: Leaves<'a>) {
        let (run, len) = match self.run.take() {
            Some((run, len)) => (frame.extend_run(self.reduction, &run, &value), len + 1),
            None => (value, 1),
        };
        self.run.set(Some((run, len)));
        if len == LONGEST_RUN {
            self.flush(frame);
        }
    }

    pub fn flush(&self, frame: &Frame<'a, '_>) {
        self.run.take().into_iter().for_each(|(run, _)| self.add_run(frame, &run));
    }

    /// Adds the fold of a short run.
    pub fn add_run(&self, frame: &Frame<'a, '_>, run: &[Value<'a>]) {
        let monoid = self.reduction.total();
        self.total.store(&frame.extend_total(monoid, &self.total(), run));
    }

    pub fn total(&self) -> Leaves<'a> {
        self.total.load()
    }
}
