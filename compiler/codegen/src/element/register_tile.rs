//! Register tiling: emits the scalar code for several adjacent elements of one thread together.
//!
//! What they compute from the same values is computed once, those with the same condition take one branch, and those
//! that plainly load a whole vector between them load it as one. LLVM does the first, but seldom the others.

use std::cell::RefCell;
use std::collections::BTreeMap;

use gc_ir::{ArrayId, Block, Op, Statement, Var};
use indexmap::IndexMap;
use inkwell::values::InstructionOpcode;

use super::body::{Item, NoSinks};
use crate::builder::{Leaves, Value};
use crate::frame::Frame;

/// The elements in a vector.
pub const REGISTER_TILE: usize = 4;
/// How far a position is taken apart.
const DEPTH: usize = 6;

impl<'a> Frame<'a, '_> {
    /// The statements have no sinks.
    pub fn run_register_tile(&self, items: &mut [&mut Item<'a>], statements: &[Statement]) {
        for statement in statements {
            let uses = statement.uses();
            let mut alike = grouped(items, |item| {
                let position =
                    matches!(statement, Statement::Let(_, Op::ContiguousLoad { .. })).then_some(item.position);
                uses.iter().filter(|&&var| item.has(var)).map(|&var| item.get(var)).chain(position).collect()
            });
            self.run_distinct(&mut alike.iter_mut().map(|items| &mut *items[0]).collect::<Vec<_>>(), statement);
            for items in &mut alike {
                let results = items[0].get_all(statement.results());
                items.iter_mut().for_each(|item| item.set(statement.results(), &results));
            }
        }
    }

    fn run_distinct(&self, items: &mut [&mut Item<'a>], statement: &Statement) {
        match *statement {
            Statement::If { condition, ref then, ref otherwise, ref results } => {
                self.branch_together(items, condition, [then, otherwise], results)
            }
            Statement::Let(var, Op::Load(array, Some(position))) => {
                self.load_together(items, var, array, |item| item.get(position))
            }
            Statement::Let(var, Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds: false }) => {
                self.load_together(items, var, array, |item| item.get(start) + item.position + shift)
            }
            _ => items.iter_mut().for_each(|item| self.run(item, statement, &NoSinks)),
        }
    }

    fn branch_together(
        &self,
        items: &mut [&mut Item<'a>],
        condition: Var,
        [then, otherwise]: [&Block; 2],
        results: &[Var],
    ) {
        for together in grouped(items, |item| vec![item.get(condition)]) {
            let (condition, together) = (together[0].get(condition), RefCell::new(together));
            let arm = |block: &Block| {
                self.run_register_tile(&mut together.borrow_mut(), &block.statements);
                together.borrow().iter().flat_map(|item| item.get_all(&block.results)).collect()
            };
            let values = self.either(condition, || arm(then), || arm(otherwise));
            for (item, values) in together.into_inner().into_iter().zip(values.chunks(results.len().max(1))) {
                item.set(results, values);
            }
        }
    }

    fn load_together(
        &self,
        items: &mut [&mut Item<'a>],
        var: Var,
        array: ArrayId,
        position: impl Fn(&Item<'a>) -> Value<'a>,
    ) {
        let source = self.source(array);
        for mut near in grouped(items, |item| Terms::of(position(item)).terms) {
            let positions: Vec<_> =
                near.iter().map(|item| position(item)).map(|at| (Terms::of(at).offset, at)).collect();
            let wanted: BTreeMap<_, _> = positions.iter().copied().collect();
            let (mut loaded, can_join) = (BTreeMap::new(), !source.may_be_packed());
            for (&offset, &at) in &wanted {
                let vector = (0..REGISTER_TILE as i64).map(|step| offset.wrapping_add(step));
                if can_join && Terms::of(at).is_whole() && vector.clone().all(|other| wanted.contains_key(&other)) {
                    loaded.extend(vector.zip(source.word(at).load_vector(REGISTER_TILE)));
                }
                loaded.entry(offset).or_insert_with(|| source.load(at));
            }
            near.iter_mut().zip(positions).for_each(|(item, (offset, _))| item.set(&[var], &[loaded[&offset]]));
        }
    }
}

/// An `i64`, as the values and the constant that were added up to it.
struct Terms<'a> {
    terms: Leaves<'a>,
    offset: i64,
}

impl<'a> Terms<'a> {
    fn of(value: Value<'a>) -> Self {
        let mut sum = Self { terms: Vec::new(), offset: 0 };
        sum.add(value, DEPTH);
        sum
    }

    fn add(&mut self, value: Value<'a>, depth: usize) {
        match (value.as_constant(), value.terms(InstructionOpcode::Add)) {
            (Some(constant), _) => self.offset = self.offset.wrapping_add(constant as i64),
            (_, Some(terms)) if depth > 0 => terms.into_iter().for_each(|term| self.add(term, depth - 1)),
            _ => self.terms.push(value),
        }
    }

    /// Whether it is plainly a multiple of a vector.
    fn is_whole(&self) -> bool {
        self.offset % REGISTER_TILE as i64 == 0 && self.terms.iter().all(|&term| is_whole(term, DEPTH))
    }
}

fn is_whole(value: Value, depth: usize) -> bool {
    let operands = |opcode| value.terms(opcode).filter(|_| depth > 0);
    let is = |operand: &Value| is_whole(*operand, depth - 1);
    value.as_constant().is_some_and(|constant| constant % REGISTER_TILE as u64 == 0)
        || operands(InstructionOpcode::Add).is_some_and(|terms| terms.iter().all(is))
        || [InstructionOpcode::Mul, InstructionOpcode::And]
            .into_iter()
            .filter_map(operands)
            .any(|both| both.iter().any(is))
}

/// The items whose keys are the very same values of LLVM's.
fn grouped<'a, 'i>(
    items: &'i mut [&mut Item<'a>],
    key: impl Fn(&Item<'a>) -> Leaves<'a>,
) -> Vec<Vec<&'i mut Item<'a>>> {
    let mut groups: IndexMap<Vec<_>, Vec<_>> = IndexMap::new();
    for item in items {
        groups.entry(key(item).iter().map(|value| value.raw).collect()).or_default().push(&mut **item);
    }
    groups.into_values().collect()
}
