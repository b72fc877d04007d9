//! The nodes that end a stream but must combine their operands in order.
//!
//! Batches cannot be reduced apart and merged, so each goes on from the state that the one before left in a carry. The
//! partial result is that state, and of several the last one counts.

use gc_frontend::checked::write::{closure, int};
use gc_frontend::checked::{BinaryOp, Closure, Element, Init, NodeKind, Order, Ref};

use crate::draft::Draft;
use crate::rows::is_empty;
use crate::totals::Folding;
use crate::{Result, Splitter};

impl Splitter<'_> {
    pub fn sequential_fold(&mut self, over: Ref, folding: Folding, init: Option<Init>) -> Result<Ref> {
        let rows = if folding.is_along_rows || over.rank == 1 {
            over
        } else {
            let (element, shape) = (over.element.clone(), vec![over.len().code()]);
            self.draft.add(NodeKind::Reshape { over, shape }, element, 1)
        };
        let state = self.carried_state(&rows.element, rows.rank, |draft, carry| {
            let (_, all) = draft.behind_carry(carry, init.as_ref(), &rows);
            folding.step(draft, &all)
        })?;
        // This fails if there was neither an `init` nor an element.
        Ok(folding.total(&mut self.draft, &state, None))
    }

    /// `scatter` makes the node, given the array that it starts from.
    pub fn sequential_scatter(&mut self, into: &Ref, scatter: impl FnOnce(Ref) -> NodeKind) -> Result<Ref> {
        let state = self.carried_state(&into.element, into.rank + 1, |draft, carry| {
            let carried = draft.only_row(carry);
            let before = Ref { name: into.name.clone(), ..draft.either(is_empty(carry), into.clone(), carried) };
            let after = draft.add(scatter(before), into.element.clone(), into.rank);
            draft.as_one_row(&after)
        })?;
        Ok(self.draft.only_row(&state))
    }

    /// Each batch starts with the last run of the one before, and gives that run again with all that it has gained.
    pub fn sequential_runs(&mut self, element: &Element, arrays: &[Ref], f: Closure, order: Order) -> Result<Ref> {
        let mut runs = None;
        self.carry(element, 1, |Self { draft, .. }, carry| {
            let [keys, values] = [0, 1].map(|at| draft.concat(&carry.field(at), &arrays[at]));
            let own = runs.insert(draft.add(NodeKind::ReduceByKey { keys, values, f, order }, element.clone(), 1));
            draft.last_row(own)
        });
        let latest = closure([&arrays[1].element; 2], |[_, later]| later);
        self.merged_runs(runs.expect("a carry is written at once"), &latest)
    }

    /// The row, if any, that the last batch leaves. `next` makes it of the one before, which is empty at first.
    fn carried_state(
        &mut self,
        element: &Element,
        rank: usize,
        next: impl FnOnce(&mut Draft, &Ref) -> Ref,
    ) -> Result<Ref> {
        let mut state = None;
        self.carry(element, rank, |this, carry| state.insert(next(&mut this.draft, carry)).clone());
        let states = self.gather(state.expect("a carry is written at once"), Draft::last_row)?;
        Ok(self.draft.last_row(&states))
    }
}

impl Draft {
    /// The inverse of `as_one_row`.
    fn only_row(&mut self, rows: &Ref) -> Ref {
        self.generate(rows.dims().split_off(1), |indices| rows.at(&[&[int(0)], indices].concat()))
    }

    /// No row, if there is none.
    pub fn last_row(&mut self, rows: &Ref) -> Ref {
        self.slice(rows, rows.dim(0).op(BinaryOp::Sub, int(1)), rows.dim(0))
    }
}
