//! Lists the arrays, code and nodes that a node or an expression is made of, for the passes that walk or rewrite them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::{
    Along, Boundary, Closure, Code, Expr, ExprKind, Function, Graph, Init, Local, Node, NodeId, NodeKind, Ref, Value,
};

pub enum Piece<'a> {
    Array(&'a mut Ref),
    Code(&'a mut Code),
    Closure(&'a mut Closure),
    /// A loop, or a node in one.
    Node(&'a mut NodeId),
}

impl NodeKind {
    /// What the node is made of. The arrays come first, in written order.
    pub fn pieces(&mut self) -> Vec<Piece<'_>> {
        use Piece::{Array, Closure, Code, Node};
        fn and<'a>(first: Vec<Piece<'a>>, more: impl IntoIterator<Item = Piece<'a>>) -> Vec<Piece<'a>> {
            first.into_iter().chain(more).collect()
        }
        fn arrays(all: &mut [Ref]) -> Vec<Piece<'_>> {
            all.iter_mut().map(Array).collect()
        }
        fn combining<'a>(along: Option<&'a mut Along>, init: &'a mut Option<Init>) -> Vec<Piece<'a>> {
            let offsets = if let Some(Along::Segments(offsets)) = along { vec![Array(offsets)] } else { Vec::new() };
            and(offsets, init.as_mut().map(|init| Code(&mut init.value)))
        }
        match self {
            Self::Input(_) | Self::Size(_) | Self::State => Vec::new(),
            Self::Value(Value::Scalar(code)) => vec![Code(code)],
            Self::Value(Value::Alias(over)) | Self::Transpose { over, .. } => vec![Array(over)],
            Self::Value(Value::Array { elements, .. }) => elements.iter_mut().map(Code).collect(),
            Self::Generate { shape, f, .. } => and(vec![Closure(f)], shape.iter_mut().map(Code)),
            Self::Map { over, f } | Self::ZipWith { over, f } => and(arrays(over), [Closure(f)]),
            Self::Fold { over, along, f, init, .. } => {
                and(and(vec![Array(over)], combining(along.as_mut(), init)), [Closure(f)])
            }
            Self::Scan { over, along, f, init, .. } => {
                and(and(vec![Array(over)], combining(Some(along), init)), [Closure(f)])
            }
            Self::Filter { over, keep } => vec![Array(over), Closure(keep)],
            Self::Expand { over, count, f } => vec![Array(over), Closure(count), Closure(f)],
            Self::Scatter { over, into, at, value, f, .. } => {
                and(vec![Array(over), Array(into), Closure(at), Closure(value)], f.as_mut().map(Closure))
            }
            Self::Stencil { over, boundary, f } => {
                let constants = if let Boundary::Constant(all) = boundary { &mut all[..] } else { &mut [] };
                and(and(arrays(over), [Closure(f)]), constants.iter_mut().map(Code))
            }
            Self::ReduceByKey { keys, values, f, .. } => vec![Array(keys), Array(values), Closure(f)],
            Self::Sort { over, by, .. } => and(vec![Array(over)], by.iter_mut().map(|by| Closure(&mut by.key))),
            Self::Reshape { over, shape } => and(vec![Array(over)], shape.iter_mut().map(Code)),
            Self::Slice { over, from, to, .. } => and(vec![Array(over)], from.iter_mut().chain(to).map(Code)),
            Self::Concat { over, .. } => arrays(over),
            Self::Sparse { offsets, col, value, cols } => vec![Array(offsets), Array(col), Array(value), Code(cols)],
            Self::Spmv(super::Spmv { matrix, vector, mul, add, init, .. }) => {
                and(vec![Array(matrix), Array(vector), Closure(mul), Closure(add)], combining(None, init))
            }
            Self::GroupBy(super::GroupBy { over, key, aggregates }) => {
                let values = aggregates.iter_mut().flat_map(|aggregate| &mut aggregate.value);
                and(vec![Array(over)], key.iter_mut().chain(values).map(Closure))
            }
            Self::Join(join) => {
                let super::Join { left, right, left_key, right_key, condition, f, .. } = &mut **join;
                let closures = [left_key, right_key, f].into_iter().chain(condition);
                and(vec![Array(left), Array(right)], closures.map(Closure))
            }
            Self::If { condition, then, otherwise } => vec![Array(then), Array(otherwise), Code(condition)],
            Self::Loop(super::Loop { state, condition, body }) => {
                let (mut pieces, mut nodes) = (Vec::new(), Vec::from_iter(body));
                for super::State { node, initial, next } in state {
                    pieces.extend([initial].into_iter().chain(next).map(Array));
                    nodes.push(node);
                }
                and(and(pieces, [Code(condition)]), nodes.into_iter().map(Node))
            }
            Self::Grad { of, wrt, .. } => and(vec![Array(of)], arrays(Arc::make_mut(wrt))),
            Self::Final { of, .. } => vec![Node(of)],
            Self::Checks(checks) => checks.iter_mut().map(|check| Code(&mut check.condition)).collect(),
        }
    }

    /// See [`Node::reads`]. `nodes` and `functions` are those of the graph so far.
    pub fn reads(&mut self, nodes: &[Node], functions: &[Function]) -> Vec<NodeId> {
        let (mut reads, mut members, is_loop) = (BTreeSet::new(), Vec::new(), matches!(self, Self::Loop(_)));
        for piece in self.pieces() {
            match piece {
                Piece::Array(array) => _ = reads.insert(array.node),
                Piece::Code(code) | Piece::Closure(Closure { code, .. }) => {
                    reads.extend(code.body.all_called(functions).filter_map(|expr| Some(expr.source()?.node)));
                }
                Piece::Node(&mut member) if is_loop => members.push(member),
                Piece::Node(&mut of) => _ = reads.insert(of),
            }
        }
        reads.extend(members.iter().flat_map(|member| nodes[member.index()].dependencies()));
        members.iter().for_each(|member| _ = reads.remove(member));
        reads.into_iter().collect()
    }
}

impl Graph {
    /// Whether any expression of its nodes or its functions passes a test.
    pub fn has_code(&self, test: impl Fn(&Expr) -> bool) -> bool {
        let passes = |code: &Code| code.body.all().any(&test);
        self.functions.iter().any(|function| passes(&function.code))
            || self.nodes.iter().any(|node| {
                node.kind.clone().pieces().into_iter().any(
                    |piece| matches!(piece, Piece::Code(code) | Piece::Closure(Closure { code, .. }) if passes(code)),
                )
            })
    }
}

impl Expr {
    /// As [`operands`](Self::operands), to change them.
    pub fn operands_mut(&mut self) -> Vec<&mut Expr> {
        use ExprKind::*;
        match &mut self.kind {
            Literal(_) | Decimal(_) | Str(_) | Null | Local(_) | Read(_) | Len(_) | Dim(..) | Break => vec![],
            Index(_, all) | Neighbour { offsets: all, .. } | Fields(all) | Builtin(_, all) | Call(_, all) => {
                all.iter_mut().collect()
            }
            Field(a, _) | Unary(_, a) | Cast(a) | Let(_, a) | Assign(_, _, a) => vec![a],
            Optional(a) | IsNull(a) | Required(a) => vec![a],
            Load(place) => place.indices_mut().collect(),
            Store(place, value) => [&mut **value].into_iter().chain(place.indices_mut()).collect(),
            Binary(_, a, b) | While(a, b) => vec![a, b],
            If(a, b, c) | For { from: a, to: b, body: c, .. } => vec![a, b, c],
            Block(statements, result) => statements.iter_mut().chain([&mut **result]).collect(),
        }
    }

    /// This expression and all those within it, but not the bodies of the functions that it calls.
    pub fn all(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|expr| pending.extend(expr.operands())))
    }

    /// As [`all`](Self::all), with the body of each function that is called, once.
    pub fn all_called<'a>(&'a self, functions: &'a [Function]) -> impl Iterator<Item = &'a Expr> {
        let (mut pending, mut called) = (vec![self], HashSet::new());
        std::iter::from_fn(move || {
            let expr = pending.pop()?;
            if let ExprKind::Call(function, _) = expr.kind
                && called.insert(function)
            {
                pending.push(&functions[function.index()].code.body);
            }
            pending.extend(expr.operands());
            Some(expr)
        })
    }

    /// The variable that this expression itself changes.
    pub fn assigned(&self) -> Option<Local> {
        match &self.kind {
            ExprKind::Assign(local, ..) => Some(*local),
            ExprKind::Store(place, _) => Some(place.local),
            _ => None,
        }
    }

    /// The node that this expression itself names.
    pub fn source(&self) -> Option<&Ref> {
        use ExprKind::*;
        if let Read(source) | Index(source, _) | Len(source) | Dim(source, _) = &self.kind {
            Some(source)
        } else {
            None
        }
    }
}
