//! Builds the integer expressions that the host program evaluates at run time, such as a launch's number of blocks.

use gc_plan::{Expr, Operator};

macro_rules! arithmetic {
    ($($method:ident $operator:ident,)*) => {
        /// Host arithmetic that reads from left to right, and folds constants.
        pub trait Arithmetic: Into<Expr> {
            $(fn $method(self, other: impl Into<Expr>) -> Expr {
                fold(Operator::$operator, self.into(), other.into())
            })*
        }
    };
}
arithmetic! {
    plus Add,
    minus Sub,
    times SaturatingMul,
    over Div,
    over_up DivCeil,
    modulo Rem,
    at_most Min,
    at_least Max,
    and And,
    or Or,
    equals Equal,
    below Less,
}

impl Arithmetic for Expr {}

fn fold(operator: Operator, a: Expr, b: Expr) -> Expr {
    match (operator, a, b) {
        (_, Expr::Int(a), Expr::Int(b)) => Expr::Int(operator.apply(a, b)),
        (Operator::SaturatingMul, Expr::Int(1), other) | (Operator::Add, Expr::Int(0), other) => other,
        (Operator::SaturatingMul | Operator::Div | Operator::DivCeil, other, Expr::Int(1)) => other,
        (Operator::And, Expr::Int(0), _) | (Operator::And, _, Expr::Int(0)) => Expr::Int(0),
        (_, a, b) => a.apply(operator, b),
    }
}
