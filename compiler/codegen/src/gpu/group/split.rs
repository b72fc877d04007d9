//! A lone fold that several blocks share, each taking one part of its inner space.

use gc_ir::{Inner, Monoid, Scalar};
use gc_plan::Expr;
use inkwell::AtomicRMWBinOp;

use super::{Element, Group, set_totals};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::gpu::fold::fold_share;
use crate::gpu::grouped::long_inner;
use crate::host::Arithmetic;
use crate::reduce::Columns;

/// The memory through which the blocks meet.
pub struct Split<'a> {
    parts: Value<'a>,
    units: Value<'a>,
    /// For each unit, the parts that are done.
    done: Pointer<'a>,
    partials: Columns<'a>,
}

impl<'a> Split<'a> {
    pub fn new(frame: &Frame<'a, '_>, inner: &Inner, parts: &Expr, units: &Expr, per_unit: &Expr) -> Self {
        let shared_units = frame.host.keep(Expr::Int(1).below(parts.clone()).times(units.clone()));
        let len = shared_units.clone().times(per_unit.clone()).times(parts.clone());
        let types: Vec<_> = inner.folds.iter().flat_map(|fold| fold.total().types()).collect();
        Self {
            parts: frame.argument(parts),
            units: frame.argument(units),
            done: frame.scratch("parts done", Scalar::U32, shared_units, true),
            partials: frame.scratch_columns("partial totals", &types, &len),
        }
    }

    pub(super) fn unit_and_part(&self, frame: &Frame<'a, '_>, work: Value<'a>) -> (Value<'a>, Value<'a>) {
        let divided = || frame.unflatten(&[self.parts, self.units], work);
        let place = frame.either(self.parts.gt(1), divided, || vec![frame.i64(0), work]);
        (place[1], place[0])
    }
}

impl<'a> Group<'a, '_> {
    /// The block with the last part also runs what follows the fold.
    pub(super) fn run_part(&self, elements: &mut [Element<'a>], split: &Split<'a>, [unit, part]: [Value<'a>; 2]) {
        let (frame, statements) = (self.frame, &self.variant.kernel.function.body.statements[..]);
        let inners = statements.iter().map(|statement| long_inner(statement, frame.host.symbols));
        let (at, inner) = inners.enumerate().find_map(|(at, inner)| Some((at, inner?))).expect("only a fold is split");
        let is_last = part.eq(split.parts - 1);
        self.run_scalar(elements, &statements[..at], is_last);
        let own =
            self.share(elements, inner, self.part_of((frame.i64(0), frame.size(inner.extent)), part, split.parts));
        let totals =
            frame.either(split.parts.gt(1), || self.meet(elements, inner, split, [unit, part], &own), || own.clone());
        set_totals(elements, inner, &totals);
        frame.when(is_last, || self.run_statements(elements, &statements[at + 1..]));
    }

    /// Leaves this part's totals. The block with the last part waits for the others, and alone gets the totals of all.
    fn meet(
        &self,
        elements: &[Element<'a>],
        inner: &Inner,
        split: &Split<'a>,
        [unit, part]: [Value<'a>; 2],
        totals: &[Value<'a>],
    ) -> Leaves<'a> {
        let (frame, parts, done) = (self.frame, split.parts, split.done.at(unit));
        let slots = split.units * (self.groups * elements.len()).cast(Scalar::I64);
        let partials = |part: Value<'a>| {
            Columns(elements.iter().flat_map(|element| split.partials.at(part * slots + element.slot).0).collect())
        };
        frame.when(self.lane.eq(0), || partials(part).store(totals));
        frame.barrier();
        frame.when(frame.thread().eq(0), || {
            // A fence releases only through its own thread's next write. It covers what the barrier has ordered.
            frame.fence();
            done.fetch(AtomicRMWBinOp::Add, frame.u32(1));
        });
        frame.or_zeros(part.eq(parts - 1), || {
            frame.when(frame.thread().eq(0), || {
                frame.repeat(&[], |nothing| (done.load_atomic().lt(parts.cast(Scalar::U32)), nothing));
                frame.fence();
            });
            frame.barrier();
            let monoids = inner.folds.iter().map(|fold| fold.total()).collect::<Vec<_>>().repeat(elements.len());
            let place = [self.lane, self.lanes].map(|value| value.cast(Scalar::I64));
            self.merge(&monoids, fold_share(frame, &Monoid::product(&monoids), partials, parts, place))
        })
    }
}
