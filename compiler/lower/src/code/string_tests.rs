//! Two ways to spare a test of a string most of its work on bytes.
//!
//! A test of one column against literals and scalar inputs runs once for each entry of the column's dictionary. And a
//! string that is compared with many literals is first looked up among them, after which each `==` compares integers.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use gc_frontend::checked::{BinaryOp, Builtin, Element, Expr, ExprKind, Local, NodeKind};
use gc_ir::{Compare, Op, Scalar, Var};

use super::Coder;
use crate::text::dictionary_of;
use crate::{Value, leaf_range};

/// A string is looked up among at least this many literals.
const MANY_LITERALS: usize = 4;

/// A string that has been looked up among some literals.
pub struct Search {
    string: Vec<Var>,
    /// The literals' entries.
    among: HashSet<u64>,
    /// The entry of the one that it equals, or else `u32::MAX`.
    found: Var,
}

/// A variable, and some of its leaves.
type Field = (Local, Range<usize>);

fn field_of(expr: &Expr) -> Option<Field> {
    match &expr.kind {
        ExprKind::Local(local) => Some((*local, leaf_range(&expr.ty, &[]))),
        ExprKind::Field(whole, field) => {
            let ((local, outer), inner) = (field_of(whole)?, leaf_range(&whole.ty, &[*field]));
            Some((local, outer.start + inner.start..outer.start + inner.end))
        }
        _ => None,
    }
}

fn literals(expr: &Expr) -> BTreeSet<&str> {
    expr.all()
        .filter_map(|expr| if let ExprKind::Str(literal) = &expr.kind { Some(&**literal) } else { None })
        .collect()
}

impl Coder<'_, '_> {
    /// The result of a test of one column, from a table of its results for the column's dictionary. `None` if the
    /// expression is no such test.
    pub(super) fn test_by_dictionary(&mut self, test: &Expr) -> Option<Vec<Var>> {
        if self.shape.is_empty() || *test.ty.required() != Element::Scalar(Scalar::Bool) {
            return None;
        }
        let (local, leaves) = self.tested_string(test)?;
        let value = self.read_leaves(local, leaves.clone(), &[]);
        let (nulls, string) = value.split_at(value.len() - 3);
        let leaf = dictionary_of(&string.iter().map(|&leaf| self.known(leaf)).collect::<Vec<_>>())?;
        if self.lowering.array(leaf).shape.is_empty() {
            return None;
        }
        // The result for a null comes before those for the entries.
        let (entries, skipped) = (self.lowering.entries_of(leaf), nulls.len() as i64);
        let (shape, types) =
            ([self.lowering.sizes().apply_constant(gc_ir::Operator::Add, entries.count, skipped)], &self.local_types);
        let element = self.lowering.element(&shape, |coder| {
            let index = coder.offset(coder.indices()[0], -skipped);
            let (is_null, string) = (coder.compare_with(Compare::Equal, index, -1), entries.string_at(coder, index));
            let mut whole = coder.ir.zeros(&types[local.index()].leaves());
            whole.splice(leaves, nulls.iter().map(|_| is_null).chain(string.iter().copied()));
            (coder.locals, coder.local_types) = (vec![None; types.len()], types.clone());
            coder.declare(local, whole);
            coder.with_search(&string, test)
        });
        // It must not fail for an entry that no row brings here.
        if element.body.may_fail() {
            return None;
        }
        let column = self.lowering.source.inputs[self.lowering.input_of(leaf)].node;
        let inputs = self.lowering.fixed_inputs(test.all().filter_map(Expr::source).map(|it| it.node).chain([column]));
        let names = vec![format!("test({})", self.lowering.array(leaf).name); element.results().len()];
        let results = self.lowering.kept(inputs, |this| this.generate_from(names, &shape, element).leaves);

        let (index, first) = (entries.index_of(self, string[0]), self.ir.int(0));
        let index = self.offset(index, skipped);
        let index = nulls.iter().fold(index, |index, &is_null| self.select(is_null, first, index));
        Some(self.read(&Value { shape: shape.into(), leaves: results }, &[index]))
    }

    /// The `str` or `str?` whose bytes an expression reads, if all its other operands are literals and scalar inputs.
    fn tested_string(&self, test: &Expr) -> Option<Field> {
        use ExprKind::*;
        let (mut pending, mut own, mut found, mut reads_bytes) = (vec![test], HashSet::new(), None, false);
        while let Some(expr) = pending.pop() {
            if let Some(field) = field_of(expr).filter(|(local, _)| !own.contains(local)) {
                let is_string = *expr.ty.required() == Element::Str && !self.in_memory.contains(&field.0);
                (is_string && *found.get_or_insert(field.clone()) == field).then_some(())?;
                continue;
            }
            match &expr.kind {
                Let(local, _) => _ = own.insert(*local),
                Read(source) if matches!(self.lowering.source[source.node].kind, NodeKind::Input(_)) => {}
                Binary(_, operand, _) => reads_bytes |= operand.ty == Element::Str,
                Builtin(self::Builtin::Like | self::Builtin::Len | self::Builtin::Substring, _) => reads_bytes = true,
                Builtin(self::Builtin::Concat | self::Builtin::Upper | self::Builtin::Lower, _) => reads_bytes = true,
                Literal(_) | Str(_) | Null | Optional(_) | IsNull(_) | Required(_) | Local(_) | Field(..) => {}
                Unary(..) | Cast(_) | If(..) | Block(..) => {}
                _ => return None,
            }
            pending.extend(expr.operands().into_iter().rev());
        }
        found.filter(|_| reads_bytes)
    }

    /// Whether a variable with this value is a string that `body` may compare with many literals, as `in` does.
    pub(super) fn is_searched(&self, local: Local, value: &Expr, body: &Expr) -> bool {
        let is_equality = |expr: &&Expr| matches!(expr.kind, ExprKind::Binary(BinaryOp::Eq, ..));
        *value.ty.required() == Element::Str
            && !self.may_be_broken()
            && value.all().all(|expr| expr.kind != ExprKind::Break)
            && !self.in_memory.contains(&local)
            && body.all().filter(is_equality).nth(MANY_LITERALS - 1).is_some()
    }

    /// Evaluates `body`, after a binary search for a string among its literals if those are many.
    pub(super) fn with_search(&mut self, string: &[Var], body: &Expr) -> Vec<Var> {
        let literals = literals(body);
        if literals.len() < MANY_LITERALS || self.searches.iter().any(|search| search.string == string) {
            return self.expression(body);
        }
        let entries: Vec<_> = literals.into_iter().map(|literal| self.lowering.entry_of(literal) as u64).collect();
        let none = self.ir.constant(Scalar::U32, u32::MAX.into());
        let found = self.binary_search(entries.len(), none, |coder, middle| {
            let (entry, zero) = (
                coder.ir.op(Scalar::U32, Op::Lookup(entries.clone().into(), middle)),
                coder.ir.constant(Scalar::U32, 0),
            );
            let order = coder.order_of_strings(string, &[entry, zero, zero]);
            ([Compare::Less, Compare::Equal].map(|it| coder.compare_with(it, order, 0)), entry)
        });
        self.searches.push(Search { string: string.to_vec(), among: entries.into_iter().collect(), found });
        let result = self.expression(body);
        self.searches.pop();
        result
    }

    /// Whether a string equals a literal, if it has been looked up among literals that include this one.
    pub(super) fn searched_for(&mut self, string: &[Var], literal: &[Var]) -> Option<Var> {
        let [Some(entry), Some(0), Some(0)] = [0, 1, 2].map(|leaf| self.ir.as_constant(literal[leaf])) else {
            return None;
        };
        let search = self.searches.iter().find(|search| search.string == string && search.among.contains(&entry))?;
        Some(self.ir.compare(Compare::Equal, search.found, literal[0]))
    }
}
