//! Tests of the IR's analyses and rewrites, on functions and graphs that are made with its own builder.

mod combiners;
mod polynomials;
mod scalar_code;
mod sizes;
mod sums;
mod verifier;

use gc_ir::{Builder, Combiner, Scalar, Var};

/// A combiner of values with these leaves. `body` is given the left operand and the right one.
fn combiner(types: &[Scalar], body: impl FnOnce(&mut Builder, &[Var], &[Var]) -> Vec<Var>) -> Combiner {
    let mut builder = Builder::new(&types.repeat(2));
    let operands = builder.parameters();
    let (left, right) = operands.split_at(types.len());
    let results = body(&mut builder, left, right);
    Combiner::new(builder.finish(results), false)
}
