//! Writes out short loops that slide along an array, such as a convolution's. Their reads then have constant offsets,
//! so neighbouring elements share the loads, and the range checks leave the interior.

use gc_frontend::checked::{Expr, ExprKind, Local};
use gc_ir::Var;

use super::Coder;

/// The most copies of one body, counting those of the loops around it, and the most operations in all of them.
const MOST_COPIES: usize = 64;
const MOST_OPERATIONS: usize = 2048;

impl Coder<'_, '_> {
    /// Lowers a `for` round by round if that pays, and gives whether it did.
    pub(super) fn unroll(&mut self, variable: Local, from: Var, to: Var, body: &Expr) -> bool {
        let Some((first, end)) = self.ir.as_integer(from).zip(self.ir.as_integer(to)) else { return false };
        let Ok(rounds @ 1..=MOST_COPIES) = usize::try_from(end - first) else { return false };
        let (outer, copies) = (self.copies, self.copies * rounds);
        if copies > MOST_COPIES || !self.is_short(body, MOST_OPERATIONS / copies) || !slides(body, variable) {
            return false;
        }
        self.copies = copies;
        for value in first..end {
            self.locals[variable.index()] = Some(vec![self.ir.constant(self.ir.ty(from), value as u64)]);
            self.expression(body);
        }
        self.copies = outer;
        true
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
}

/// Whether the variable is part of a stencil's offset, or of the arithmetic in an index.
fn slides(body: &Expr, variable: Local) -> bool {
    let uses = |expr: &Expr| holds(expr, &|part| part.kind == ExprKind::Local(variable));
    holds(body, &|expr| match &expr.kind {
        ExprKind::Neighbour { offsets, .. } => offsets.iter().any(uses),
        ExprKind::Index(_, indices) => {
            indices.iter().any(|index| matches!(index.kind, ExprKind::Binary(..)) && uses(index))
        }
        _ => false,
    })
}

fn holds(expr: &Expr, test: &dyn Fn(&Expr) -> bool) -> bool {
    test(expr) || expr.operands().into_iter().any(|operand| holds(operand, test))
}
