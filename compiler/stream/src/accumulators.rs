//! Keeps a stream's float sums in `f64`, so that they are not rounded to a narrow type after every batch.

use gc_frontend::checked::write::{choose, closure, zero};
use gc_frontend::checked::{BinaryOp, Closure, Element, Expr, ExprKind, Init, Ref};

use crate::draft::Draft;

/// The same combining function, on a type in which each float that it only adds up is an `f64`.
pub fn widen(draft: &mut Draft, f: &Closure) -> Closure {
    let (narrow, wide) = (f.gives(), draft.graph.accumulator(f));
    if wide == *narrow {
        return f.clone();
    }
    let mut operands = None;
    let narrow_result = closure([&wide, &wide], |[a, b]| {
        operands = Some([a.clone(), b.clone()]);
        draft.call(f, vec![a.to(narrow), b.to(narrow)])
    });
    let operands = operands.expect("a closure is written at once");
    Closure { bare: f.bare.clone(), ..narrow_result.then(|result| with_wide_sums(result, operands)) }
}

/// A narrow result, with the sum of the wide operands in each place where their types differ.
fn with_wide_sums(result: Expr, [a, b]: [Expr; 2]) -> Expr {
    let ty = a.ty.clone();
    match &ty {
        _ if ty == result.ty => result,
        Element::Scalar(_) => a.op(BinaryOp::Add, b),
        Element::Optional(value) => {
            let is_null = a.clone().null_test().op(BinaryOp::BitOr, b.clone().null_test());
            choose(is_null, zero(&ty), a.to(value).op(BinaryOp::Add, b.to(value)).to(&ty))
        }
        _ => {
            let field = |at| with_wide_sums(result.field(at), [a.field(at), b.field(at)]);
            Expr { kind: ExprKind::Fields((0..ty.fields().len()).map(field).collect()), ty }
        }
    }
}

/// An array with its floats widened or narrowed.
pub fn converted(draft: &mut Draft, array: &Ref, ty: &Element) -> Ref {
    if array.element == *ty { array.clone() } else { draft.map(&[array], closure([&array.element], |[x]| x.to(ty))) }
}

pub fn converted_init(init: Option<Init>, ty: &Element) -> Option<Init> {
    init.map(|init| Init { value: init.value.then(|value| value.to(ty)), ..init })
}
