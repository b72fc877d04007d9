//! Refuses expressions that are too deep for the passes that follow.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{Expr, Query, Visit, Visitor};

use crate::error::{Result, refusal};

/// Each operator of `a + b + …` adds one. Several passes take time in proportion to its square.
const MOST_DEPTH: usize = 1_000;

pub fn check(query: &Query) -> Result<()> {
    match query.visit(&mut Depth(0)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(refusal!("an expression is too deep: the limit is {MOST_DEPTH}")),
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MOST_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
