//! Row-group pruning. From the filters on a streamed table, this derives a test of whether they may keep any row of a
//! group, given only each column's least and greatest value there.
//!
//! It evaluates the filters' code on those intervals, and takes whatever it cannot follow to be possible.

use std::collections::HashMap;

use gc_frontend::checked::write::{BOOL, closure, truth};
use gc_frontend::checked::{
    BinaryOp, Builtin, Closure, Code, Element, Expr, ExprKind, Graph, Local, NodeId, NodeKind, Ref, UnaryOp, Value,
};
use gc_plan::{Feed, Scalar};

use crate::Splitter;
use crate::draft::Phase;

/// How many expressions are followed for one graph.
const FUEL: usize = 10_000;
/// How many comparisons of strings are, since each takes two loops to compile.
const STRING_COMPARISONS: usize = 24;

/// What is known of an expression's value in the rows of one group.
#[derive(Clone)]
enum Estimate {
    /// The same for all rows.
    Exact(Expr),
    /// It lies between these, wherever it is not null or NaN.
    Between(Expr, Expr),
    /// A condition: whether it may have each [`Outcome`], in their order.
    Truth([Expr; 3]),
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    True,
    False,
    Null,
}

impl Outcome {
    const ALL: [Self; 3] = [Self::True, Self::False, Self::Null];
}

fn is(expr: &Expr, value: bool) -> bool {
    *expr == truth(value)
}

/// `a && b` or `a || b`, simplified if either is a literal.
fn logic(op: BinaryOp, a: Expr, b: Expr) -> Expr {
    let neutral = op == BinaryOp::And;
    match () {
        _ if is(&a, neutral) || is(&b, !neutral) => b,
        _ if is(&b, neutral) || is(&a, !neutral) => a,
        _ => a.op(op, b),
    }
}

/// The outcomes of a condition that is one of several cases. Each case comes with whether it may apply.
fn cases(cases: impl IntoIterator<Item = (Expr, Estimate)>) -> Estimate {
    let mut all = [false; 3].map(truth);
    for (applies, range) in cases {
        for (all, may) in all.iter_mut().zip(range.outcomes()) {
            *all = logic(BinaryOp::Or, all.clone(), logic(BinaryOp::And, applies.clone(), may));
        }
    }
    Estimate::Truth(all)
}

impl Estimate {
    fn surely(outcome: Outcome) -> Self {
        Self::Truth(Outcome::ALL.map(|other| truth(other == outcome)))
    }

    fn outcomes(self) -> [Expr; 3] {
        match self {
            Self::Truth(outcomes) => outcomes,
            Self::Exact(Expr { kind: ExprKind::Null, .. }) => Self::surely(Outcome::Null).outcomes(),
            Self::Exact(Expr { ty: BOOL, kind: ExprKind::Literal(bits) }) => {
                Self::surely(if bits == 0 { Outcome::False } else { Outcome::True }).outcomes()
            }
            Self::Exact(exact) if exact.ty == BOOL => [exact.clone(), exact.negated(), truth(false)],
            _ => [true; 3].map(truth),
        }
    }

    fn bounds(self) -> Option<(Expr, Expr)> {
        match self {
            Self::Exact(exact) => Some((exact.clone(), exact)),
            Self::Between(least, most) => Some((least, most)),
            _ => None,
        }
    }
}

struct Evaluation<'a> {
    graph: &'a Graph,
    fuel: usize,
    string_comparisons: usize,
}

type Variables = HashMap<Local, Estimate>;

impl Evaluation<'_> {
    fn call(&mut self, code: &Code, arguments: Vec<Estimate>) -> Estimate {
        if code.body.all().any(|expr| matches!(expr.kind, ExprKind::Assign(..))) {
            return Estimate::Unknown;
        }
        self.range(&code.body, &(0..).map(Local).zip(arguments).collect())
    }

    fn block(&mut self, statements: &[Expr], result: &Expr, variables: &Variables) -> Estimate {
        let [first, rest @ ..] = statements else { return self.range(result, variables) };
        let ExprKind::Let(local, value) = &first.kind else { return self.block(rest, result, variables) };
        let value = self.range(value, variables);
        let mut given =
            |value| self.block(rest, result, &variables.clone().into_iter().chain([(*local, value)]).collect());
        match value {
            // `&&` and `||` of optionals test their operands twice, so each outcome is followed by itself.
            Estimate::Truth(outcomes) if *result.ty.required() == BOOL => cases(
                Outcome::ALL.into_iter().zip(outcomes).map(|(outcome, may)| (may, given(Estimate::surely(outcome)))),
            ),
            value => given(value),
        }
    }

    fn range(&mut self, expr: &Expr, variables: &Variables) -> Estimate {
        use {BinaryOp::*, Estimate::*, Outcome::*};
        let Some(fuel) = self.fuel.checked_sub(1) else { return Unknown };
        self.fuel = fuel;
        let operands = match &expr.kind {
            ExprKind::Local(local) => return variables.get(local).cloned().unwrap_or(Unknown),
            ExprKind::Block(statements, result) => return self.block(statements, result, variables),
            ExprKind::Let(..) | ExprKind::For { .. } | ExprKind::While(..) | ExprKind::Break => return Unknown,
            _ => expr.operands().into_iter().map(|operand| self.range(operand, variables)).collect::<Vec<_>>(),
        };
        let with = |operands: Vec<Expr>| {
            let mut expr = expr.clone();
            expr.operands_mut().into_iter().zip(operands).for_each(|(old, new)| *old = new);
            // The test for null in front of this may have been dropped, so a null must give some value.
            if let ExprKind::Required(value) = expr.kind { value.to(&expr.ty) } else { expr }
        };
        let exact = |range: &Estimate| if let Exact(exact) = range { Some(exact.clone()) } else { None };
        if let Some(operands) = operands.iter().map(exact).collect() {
            return Exact(with(operands));
        }
        let branch = |condition: &Estimate, then: Estimate, otherwise: Estimate| {
            let [may_hold, may_fail, _] = condition.clone().outcomes();
            cases([(may_hold, then), (may_fail, otherwise)])
        };
        let is_truth = *expr.ty.required() == BOOL;
        match (&expr.kind, &operands[..]) {
            (ExprKind::Call(function, _), _) => self.call(&self.graph[*function].code, operands),
            (_, [Between(least, most)]) if keeps_order(expr) => {
                Between(with(vec![least.clone()]), with(vec![most.clone()]))
            }
            (ExprKind::Binary(op @ (Lt | Le | Gt | Ge | Eq), left, _), [a, b]) if left.ty.fields().is_empty() => {
                let (Some(a), Some(b)) = (a.clone().bounds(), b.clone().bounds()) else { return Unknown };
                self.string_comparisons += usize::from(left.ty == Element::Str);
                if left.ty == Element::Str && self.string_comparisons > STRING_COMPARISONS {
                    return Unknown;
                }
                let may_hold = match op {
                    Lt | Le => a.0.op(*op, b.1),
                    Gt | Ge => a.1.op(*op, b.0),
                    _ => a.0.op(Le, b.1).op(And, a.1.op(Ge, b.0)),
                };
                Truth([may_hold, truth(true), truth(false)])
            }
            (ExprKind::If(..), [condition, a, b]) if is_truth => branch(condition, a.clone(), b.clone()),
            // An operation on an optional is spelled out as such an `If`.
            (ExprKind::If(..), [_, Exact(null), value @ Between(..)] | [_, value @ Between(..), Exact(null)])
                if null.kind == ExprKind::Null =>
            {
                value.clone()
            }
            (ExprKind::Binary(And | BitAnd, ..), [a, b]) if is_truth => branch(a, b.clone(), Estimate::surely(False)),
            (ExprKind::Binary(Or | BitOr, ..), [a, b]) if is_truth => branch(a, Estimate::surely(True), b.clone()),
            (ExprKind::Unary(UnaryOp::Not, _), [a]) if is_truth => {
                branch(a, Estimate::surely(False), Estimate::surely(True))
            }
            (ExprKind::Optional(_), [a @ Truth(_)]) => a.clone(),
            (ExprKind::Required(_), [Truth(may)]) => {
                cases(may.clone().into_iter().zip([True, False, False].map(Estimate::surely)))
            }
            (ExprKind::IsNull(_), [Truth(may)]) => {
                cases(may.clone().into_iter().zip([False, False, True].map(Estimate::surely)))
            }
            _ => Unknown,
        }
    }
}

/// Whether an expression of one operand never falls as that rises.
fn keeps_order(expr: &Expr) -> bool {
    match (&expr.kind, &expr.ty) {
        (ExprKind::Field(..) | ExprKind::Optional(_), _) => true,
        (ExprKind::Builtin(Builtin::Year | Builtin::Date | Builtin::Timestamp | Builtin::DateTrunc(_), _), _) => true,
        // A null is false here, which may be below the least.
        (ExprKind::Required(_), ty) => *ty != BOOL,
        (ExprKind::Cast(_), Element::Decimal(_)) => true,
        (ExprKind::Cast(from), &Element::Scalar(to)) => {
            let widens = |from: Scalar| to.bits() > from.bits() && (to.is_signed() || !from.is_signed());
            to.is_float() || matches!(from.ty, Element::Scalar(from) if from.is_integer() && widens(from))
        }
        _ => false,
    }
}

/// Whether any row of a table that lies between two bounds may make a difference, or `None` if any row may. A node that
/// `readers` lacks needs all its rows.
pub fn test(graph: &Graph, table: NodeId, readers: &HashMap<NodeId, Vec<NodeId>>) -> Option<Closure> {
    let test = closure([&graph[table].element; 2], |[least, most]| {
        Evaluation { graph, fuel: FUEL, string_comparisons: 0 }.may_matter(
            table,
            &Estimate::Between(least, most),
            readers,
        )
    });
    (!is(&test.code.body, true)).then_some(test)
}

impl Splitter<'_> {
    /// The test of each row group. It is `None` unless the only streamed input is a table, and the test could show that
    /// some rows reach none of `ends`.
    pub fn pruning_test(&mut self, ends: &[Ref]) -> Option<Ref> {
        let table = self.copy_of(self.source.inputs[self.inputs[0]].node).ok()?;
        if self.inputs.len() > 1 || table.rank > 1 || !matches!(table.element, Element::Record(_)) {
            return None;
        }
        let graph = &self.draft.graph;
        let ends: Vec<_> = ends.iter().chain(&self.carries).map(|end| end.node).collect();
        let mut readers = HashMap::<_, Vec<_>>::new();
        for reader in itertools::sorted(graph.needed_by(ends.iter().copied())) {
            graph[reader].reads.iter().for_each(|&read| readers.entry(read).or_default().push(reader));
        }
        ends.into_iter().for_each(|end| _ = readers.remove(&end));
        let test = test(graph, table.node, &readers)?;
        let is_early = |expr: &Expr| expr.source().is_none_or(|source| self.draft.phase(source.node) == Phase::Early);
        if !test.code.body.all().all(is_early) {
            return None;
        }
        self.draft.name = "pruning".into();
        let [least, most] = [Feed::Least, Feed::Most].map(|feed| self.draft.input(feed, &table.element, 1));
        Some(self.draft.map(&[&least, &most], test))
    }
}

impl Evaluation<'_> {
    /// Whether a row of a stream may make a difference, which it does unless only filters read it and drop it.
    fn may_matter(&mut self, stream: NodeId, row: &Estimate, readers: &HashMap<NodeId, Vec<NodeId>>) -> Expr {
        let Some(own) = readers.get(&stream).filter(|_| self.fuel > 0) else { return truth(true) };
        let through = |&reader: &NodeId| match &self.graph[reader].kind {
            NodeKind::Value(Value::Alias(over)) => self.may_matter(reader, &field_of(row, over), readers),
            NodeKind::Filter { over, keep } if over.node == stream => {
                let row = field_of(row, over);
                let [may_keep, ..] = self.call(&keep.code, vec![row.clone()]).outcomes();
                logic(BinaryOp::And, may_keep, self.may_matter(reader, &row, readers))
            }
            _ => truth(true),
        };
        own.iter().map(through).fold(truth(false), |any, other| logic(BinaryOp::Or, any, other))
    }
}

/// The field of a row that a path picks.
fn field_of(row: &Estimate, path: &Ref) -> Estimate {
    path.path.iter().fold(row.clone(), |row, &at| match row {
        Estimate::Between(least, most) => Estimate::Between(least.field(at), most.field(at)),
        _ => Estimate::Unknown,
    })
}
