//! Whether an access reaches an element more than once. The answers only guide choices, so a wrong one costs only time.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::Accesses;
use crate::{Binary, Monomial, Op, Polynomial, Statement, Var};

/// Index arithmetic is shallow. This bounds the time spent on code that is not.
const MOST_SWEEPS: usize = 8;

impl Accesses<'_> {
    /// Whether some [`Op::Read`] among the statements moves with `counter` and adds it to something else, as that of a
    /// window does. Its neighbours then read the same elements in other rounds.
    pub fn slides(&self, statements: &[Statement], counter: Var) -> bool {
        let is_offset = |&index: &Var| {
            let is_counter =
                self.form(index) == Polynomial::var(counter) || self.definition(index) == Some(&Op::Cast(counter));
            self.varies(index, counter) && !is_counter && !matches!(self.definition(index), Some(Op::Read(..)))
        };
        statements.iter().flat_map(Statement::nested).any(|statement| match statement {
            Statement::Let(_, Op::Read(_, indices)) => indices.iter().any(is_offset),
            _ => false,
        })
    }

    /// Whether the function's own indices can be worked out from `indices`, so that no two elements read the same one.
    /// `own` has each of those with its extent, if that is a constant.
    pub fn is_injective(&self, indices: &[Var], own: &HashMap<Var, Option<i64>>) -> bool {
        let mut known: BTreeSet<_> = own.keys().copied().filter(|index| own[index] == Some(1)).collect();
        let mut given = indices.iter().map(|&index| self.form(index)).collect_vec();
        let is_known = |known: &BTreeSet<_>, var| {
            known.contains(&var) || own.keys().all(|index| known.contains(index) || !self.varies(var, *index))
        };
        for _ in 0..MOST_SWEEPS {
            for form in std::mem::take(&mut given) {
                let unknown = form.terms().filter(|(term, _)| !term.vars.iter().all(|&var| is_known(&known, var)));
                let unknown = unknown.collect_vec();
                let is_linear =
                    |(term, _): &(&Monomial, i64)| term.vars.iter().filter(|&&var| !is_known(&known, var)).count() == 1;
                if unknown.iter().all(is_linear) && are_digits(&unknown, own) {
                    known.extend(unknown.iter().flat_map(|(term, _)| &term.vars));
                } else {
                    given.push(form);
                }
            }
            let ops = known.iter().filter_map(|&var| self.definition(var)).collect_vec();
            let operands = ops.iter().flat_map(|op| match **op {
                Op::Cast(a) if self.types[a.index()].is_integer() => vec![a],
                Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Xor, a, b)
                    if is_known(&known, a) || is_known(&known, b) =>
                {
                    vec![a, b]
                }
                // A quotient and a remainder together give the dividend.
                Op::Binary(Binary::Div, a, b) if ops.contains(&&Op::Binary(Binary::Rem, a, b)) => vec![a],
                _ => Vec::new(),
            });
            given.extend(operands.unique().map(|var| self.form(var)));
        }
        own.keys().all(|index| known.contains(index))
    }
}

/// Whether the terms of a sum look like `row * length + column`, so that the sum gives each of them away.
fn are_digits(terms: &[(&Monomial, i64)], extents: &HashMap<Var, Option<i64>>) -> bool {
    let stride = |&(term, factor): &(&Monomial, i64)| (term.vars.len() + term.sizes.len(), factor.unsigned_abs());
    terms.iter().sorted_by_key(|term| stride(term)).tuple_windows().all(|(low, high)| {
        let ((low_factors, step), (high_factors, length)) = (stride(low), stride(high));
        let extent = extents.get(&low.0.vars[0]).copied().flatten().map_or(2, |extent| extent as u64);
        low_factors < high_factors || step.saturating_mul(extent) <= length
    })
}
