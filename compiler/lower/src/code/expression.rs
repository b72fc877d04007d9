//! Walks an expression of the checked graph, and hands each operation to the module for its kind.

use std::mem;

use gc_frontend::checked::{BinaryOp, Builtin, Closure, Code, Element, Expr, ExprKind, Local};
use gc_ir::Var;

use super::Coder;
use super::flow::Merge;
use super::local_arrays::kept_in_memory;
use crate::{Value, leaf_range};

impl Coder<'_, '_> {
    pub fn evaluate(&mut self, code: &Code) -> Vec<Var> {
        self.enter(code, Vec::new())
    }

    pub fn call(&mut self, f: &Closure, mut values: Vec<Vec<Var>>, indices: &[Var]) -> Vec<Var> {
        values.extend(indices[..f.indices].iter().map(|&index| vec![index]));
        self.enter(&f.code, values)
    }

    /// See [`Graph::accumulator`](gc_frontend::checked::Graph::accumulator).
    pub fn accumulator(&self, f: &Closure) -> Element {
        self.lowering.source.accumulator(f)
    }

    pub fn call_on_current(&mut self, f: &Closure, array: &Value) -> Vec<Var> {
        let element = self.current(array);
        self.call(f, vec![element], &self.indices())
    }

    /// Inlines code whose first locals are `arguments`.
    fn enter(&mut self, code: &Code, arguments: Vec<Vec<Var>>) -> Vec<Var> {
        let outer = (
            mem::replace(&mut self.locals, vec![None; code.locals.len()]),
            mem::replace(&mut self.local_types, code.locals.clone()),
            mem::replace(&mut self.in_memory, kept_in_memory(code)),
        );
        (0..).zip(arguments).for_each(|(index, value)| self.declare(Local(index), value));
        let result = self.expression(&code.body);
        (self.locals, self.local_types, self.in_memory) = outer;
        result
    }

    pub(super) fn expression(&mut self, expr: &Expr) -> Vec<Var> {
        if let Some(result) = self.test_by_dictionary(expr) {
            return result;
        }
        match &expr.kind {
            ExprKind::Literal(bits) => vec![self.ir.constant(expr.ty.leaves()[0], *bits)],
            ExprKind::Decimal(unscaled) => self.decimal(*unscaled),
            ExprKind::Str(literal) => self.string(literal),
            ExprKind::Null => {
                let (value, is_present) = (self.ir.zeros(&expr.ty.required().leaves()), self.ir.boolean(false));
                self.optional((expr.ty.required(), &value), is_present)
            }
            ExprKind::Optional(a) => [vec![self.ir.boolean(false)], self.expression(a)].concat(),
            ExprKind::IsNull(a) => vec![self.expression(a)[0]],
            ExprKind::Required(a) => self.expression(a).split_off(1),
            ExprKind::Local(local) => self.read_leaves(*local, leaf_range(&expr.ty, &[]), &[]),
            ExprKind::Load(place) => self.load_place(place),
            ExprKind::Read(source) => {
                self.lowering.value(source).leaves.into_iter().map(|leaf| self.read_scalar(leaf)).collect()
            }
            ExprKind::Index(source, indices) => {
                let (indices, array) = (self.expressions(indices).concat(), self.lowering.value(source));
                let shape = self.lowering.shape_of(&array);
                let element =
                    self.if_in_range(&source.name, &indices, &shape, |coder, indices| coder.read(&array, indices));
                self.with_constant_zeros(&expr.ty, element)
            }
            ExprKind::Neighbour { array, offsets } => {
                let offsets = self.expressions(offsets).concat();
                self.neighbour(*array, &offsets)
            }
            ExprKind::Len(source) => {
                let shape = self.lowering.shape_of(&self.lowering.value(source));
                let count = self.lowering.sizes().product(&shape);
                vec![self.size(count)]
            }
            ExprKind::Dim(source, axis) => vec![self.size(self.lowering.value(source).shape[*axis])],
            ExprKind::Fields(fields) => self.expressions(fields).concat(),
            ExprKind::Field(whole, field) => self.expression(whole)[leaf_range(&whole.ty, &[*field])].to_vec(),
            ExprKind::Unary(op, a) => {
                let leaves = self.expression(a);
                self.unary_of(*op, (&a.ty, &leaves))
            }
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => self.short_circuit(*op, a, b),
            ExprKind::Binary(op, a, b) => {
                let (left, right) = (self.expression(a), self.expression(b));
                self.binary_of(*op, (&a.ty, &left), (&b.ty, &right))
            }
            ExprKind::Cast(a) => {
                let leaves = self.expression(a);
                self.cast((&a.ty, &leaves), &expr.ty)
            }
            ExprKind::Builtin(Builtin::Concat, _) => self.concatenation(expr),
            ExprKind::Builtin(builtin, arguments) => {
                let arguments = self.expressions(arguments);
                self.builtin_of(*builtin, &arguments, &expr.ty)
            }
            ExprKind::Call(function, arguments) => {
                let arguments = self.expressions(arguments);
                self.enter(&self.lowering.source[*function].code, arguments)
            }
            ExprKind::If(condition, then, otherwise) => {
                let condition = self.expression(condition)[0];
                let (first, second) = (|c: &mut Self| c.expression(then), |c: &mut Self| c.expression(otherwise));
                self.fork(condition, Merge::SelectIfCheap, &[then, otherwise], first, second)
            }
            ExprKind::Block(statements, result) => match &statements[..] {
                [first @ Expr { kind: ExprKind::Let(local, value), .. }] if self.is_searched(*local, value, result) => {
                    self.expression(first);
                    let string = self.read_leaves(*local, leaf_range(&value.ty, &[]), &[]);
                    let result = self.with_search(&string[string.len() - 3..], result);
                    self.locals[local.index()] = None;
                    result
                }
                _ => self.statements(statements, result),
            },
            _ => {
                self.statement(expr);
                Vec::new()
            }
        }
    }

    fn expressions(&mut self, exprs: &[Expr]) -> Vec<Vec<Var>> {
        exprs.iter().map(|expr| self.expression(expr)).collect()
    }

    fn short_circuit(&mut self, op: BinaryOp, a: &Expr, b: &Expr) -> Vec<Var> {
        let a = self.expression(a)[0];
        let right = |coder: &mut Self| coder.expression(b);
        let decided = |coder: &mut Self| vec![coder.ir.boolean(op == BinaryOp::Or)];
        match op {
            BinaryOp::And => self.fork(a, Merge::SelectIfCheap, &[b], right, decided),
            _ => self.fork(a, Merge::SelectIfCheap, &[b], decided, right),
        }
    }

    fn statement(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Let(local, value) => {
                let value = self.expression(value);
                self.declare(*local, value);
            }
            ExprKind::Assign(local, path, value) => {
                let value = self.expression(value);
                self.write_leaves(*local, leaf_range(&self.local_types[local.index()], path), &[], &value);
            }
            ExprKind::Store(place, value) => {
                let value = self.expression(value);
                self.store_place(place, &value);
            }
            ExprKind::For { variable, from, to, body } => {
                let (from, to) = (self.expression(from)[0], self.expression(to)[0]);
                let is_unrolled = self.unroll_for_registers(*variable, from, to, body)
                    || !self.may_be_broken() && self.unroll(*variable, from, to, body);
                if !is_unrolled {
                    self.for_loop(*variable, from, to, body);
                }
            }
            ExprKind::While(condition, body) => self.while_loop(condition, body),
            ExprKind::Break => self.broken = self.ir.boolean(true),
            _ => unreachable!("this expression has a value"),
        }
    }
}
