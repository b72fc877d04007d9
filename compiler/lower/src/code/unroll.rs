//! Unrolls short loops that slide along an array, such as a convolution's. Their reads then have constant offsets, so
//! neighbouring elements share the loads, and the host can check the bounds.

use std::ptr;

use gc_frontend::checked::{Expr, ExprKind, Local};
use gc_ir::{Binary, Compare, Op, Polynomial, Scalar, Var};
use itertools::iproduct;

use super::Coder;
use super::flow::Merge;

/// The most copies of one body, counting those of the loops around it, and the most operations in all of them.
const MOST_COPIES: usize = 128;
const MOST_OPERATIONS: usize = 4096;

impl Coder<'_, '_> {
    /// Lowers a `for` round by round if that pays, and gives whether it did. The loop's range must lie in a window of
    /// constant length, as `max(i - 1, 0)..min(i + 2, n)` does. Each round is then under the tests of the other bounds.
    pub(super) fn unroll(&mut self, variable: Local, from: Var, to: Var, body: &Expr) -> bool {
        let (lows, highs) = (self.extremes(from, Binary::Max), self.extremes(to, Binary::Min));
        let window = |(&low, &high)| Some((usize::try_from(self.distance(low, high)?).ok()?, low, high));
        let Some((rounds @ 1..=MOST_COPIES, low, high)) = iproduct!(&lows, &highs).filter_map(window).min() else {
            return false;
        };
        let (outer, copies) = (self.copies, self.copies * rounds);
        if copies > MOST_COPIES || !self.is_short(body, MOST_OPERATIONS / copies) {
            return false;
        }
        self.copies = copies;
        if self.ir.as_constant(low).is_some() && !self.slides(variable, self.ir.ty(from), body) {
            self.copies = outer;
            return false;
        }
        // The window's end may have wrapped around.
        let is_open = self.ir.compare(Compare::Less, low, high);
        for round in 0..rounds {
            let round = self.ir.constant(self.ir.ty(from), round as u64);
            let (value, mut tests) = (self.add(low, round), vec![is_open]);
            tests.extend(
                lows.iter().filter(|&&own| own != low).map(|&own| self.ir.compare(Compare::LessOrEqual, own, value)),
            );
            tests.extend(
                highs.iter().filter(|&&own| own != high).map(|&own| self.ir.compare(Compare::Less, value, own)),
            );
            self.locals[variable.index()] = Some(vec![value]);
            let runs = self.all(&tests);
            let run = |coder: &mut Self| {
                coder.expression(body);
                Vec::new()
            };
            self.fork(runs, Merge::SelectIfCheap, &[body], run, |_| Vec::new());
        }
        self.copies = outer;
        true
    }

    /// The operands of a bound that is a `min` or a `max`, or else the bound itself.
    fn extremes(&self, bound: Var, extreme: Binary) -> Vec<Var> {
        match self.ir.definition(bound) {
            Some(&Op::Binary(own, a, b)) if own == extreme => vec![a, b],
            _ => vec![bound],
        }
    }

    /// `high - low`, if that is a constant.
    fn distance(&self, low: Var, high: Var) -> Option<i128> {
        if self.ir.ty(low) != Scalar::I64 {
            return Some(self.ir.as_integer(high)? - self.ir.as_integer(low)?);
        }
        let [low, high] = [low, high].map(|var| Polynomial::of(&self.ir, &self.lowering.graph.symbols.sizes, var));
        (&high - &low).as_constant().map(i128::from)
    }

    /// Whether it has at most so many operations with its functions inlined, and no `break`.
    fn is_short(&self, body: &Expr, most: usize) -> bool {
        let mut pending = vec![body];
        for _ in 0..=most {
            let Some(expr) = pending.pop() else { return true };
            match expr.kind {
                ExprKind::Break => break,
                ExprKind::Call(function, _) => pending.push(&self.lowering.source[function].code.body),
                _ => {}
            }
            pending.extend(expr.operands());
        }
        false
    }

    /// Whether the reads of a loop's body slide along an array as its variable counts. Each loop is tried only
    /// once, or the trials of nested loops would multiply.
    fn slides(&mut self, variable: Local, ty: Scalar, body: &Expr) -> bool {
        if let Some(&slides) = self.sliding.get(&ptr::from_ref(body)) {
            return slides;
        }
        let counter = self.ir.variables(&[ty]);
        self.locals[variable.index()] = Some(counter.clone());
        let round = self.trial(body);
        let slides = self
            .ir
            .accesses(&round, &counter, &self.lowering.graph.symbols.sizes)
            .slides(&round.statements, counter[0]);
        self.sliding.insert(ptr::from_ref(body), slides);
        slides
    }
}
