//! Parses the strings of a graph, which hold types, paths, values and functions. This file has the trees that come of
//! that, which [`typing`](crate::typing) takes.

mod expressions;
mod lexer;
mod parser;
mod statements;
mod strings;
mod types;

pub use expressions::within_leaves;
pub use strings::{code, field_name, function, last_name, path, value};
pub use types::{AnyTypes, Declaration, Extents, Parameter, SCALARS, TypeNames, parameter, scalar_named, unknown_type};

use crate::checked::{BinaryOp, Element, Scalar, UnaryOp};
use crate::source::Span;

/// It is no keyword, so it parses as a name, and a graph may have a name that hides it.
pub const CONTINUE: &str = "continue";

#[derive(Clone)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// A parsed string, and the names in it.
pub struct Parsed<T> {
    pub root: T,
    pub names: Names,
}

#[derive(Default)]
pub struct Names {
    /// Parameters and `let`s, one for each declaration.
    pub variables: Vec<Variable>,
    /// The names that are used as values and are no variables.
    pub mentions: Vec<Name>,
    pub calls: Vec<Name>,
    /// Whether the code was spelled out from a short form, so that its parts have no text of their own.
    pub is_spelled_out: bool,
}

pub struct Variable {
    pub name: String,
    pub mutable: bool,
}

/// What a `Value` may hold.
pub enum Value {
    Expr(Expr),
    Array { shape: Vec<usize>, elements: Vec<Expr> },
}

/// What a function-valued field may hold.
pub enum Function {
    Closure(Closure),
    Operator(BinaryOp),
    Coalesce,
    Not,
    Named(Name),
    Field(Vec<Name>),
}

pub struct Closure {
    pub values: Vec<Pattern>,
    pub indices: Vec<Pattern>,
    /// From bar to bar.
    pub head: Span,
    pub body: Expr,
}

pub struct Pattern {
    pub kind: PatternKind,
    pub annotation: Option<Element>,
    pub span: Span,
}

impl Pattern {
    pub fn is_rest(&self) -> bool {
        matches!(self.kind, PatternKind::Rest(_))
    }
}

pub enum PatternKind {
    /// An index into [`Names::variables`].
    Variable(usize),
    Ignore,
    /// `..name` or `..`, which takes the indices that the other parameters leave.
    Rest(Option<usize>),
    Tuple(Vec<Pattern>),
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    height: usize,
}

pub enum ExprKind {
    Number(Number),
    /// A value whose type and bits are plain from how it is written: `true`, `b'A'`, `i32::MAX`.
    Constant(Scalar, u64),
    Str(String),
    Null,
    /// An index into [`Names::variables`].
    Variable(usize),
    Name(Name),
    Brackets(Box<Expr>),
    Tuple(Vec<Expr>),
    /// A local array, `[a, b]`.
    Array(Vec<Expr>),
    /// `[value; length]`.
    Repeat(Box<Expr>, usize),
    /// `..a`, in a shape or among indices.
    Spread(Box<Expr>),
    /// A member without a name is a spread.
    Record(Vec<(Option<Name>, Expr)>),
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Vec<Expr>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// `a ?? b`.
    Coalesce(Box<Expr>, Box<Expr>),
    Cast(Box<Expr>, Element),
    Call(Name, Vec<Expr>),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    Block(Vec<Statement>, Option<Box<Expr>>),
    Let(Box<Pattern>, Box<Expr>),
    /// The target, the operator of `+=` and its like, and the value.
    Assign(Box<Expr>, Option<BinaryOp>, Box<Expr>),
    /// The variable, the bounds and the body.
    For(Box<Pattern>, Box<[Expr; 3]>),
    While(Box<Expr>, Box<Expr>),
    Break,
}

pub struct Statement {
    pub expr: Expr,
    pub has_semicolon: bool,
}

#[derive(Clone)]
pub struct Number {
    /// In decimal, with a leading `-` if it has one, and without `_` and the suffix.
    pub digits: String,
    /// Whether it has a point or an exponent.
    pub is_float: bool,
    pub suffix: Option<Scalar>,
}

impl Expr {
    fn new(kind: ExprKind, span: Span) -> Self {
        use ExprKind::*;
        let operands: Vec<&Expr> = match &kind {
            Number(_) | Constant(..) | Str(_) | Null | Variable(_) | Name(_) | Break => vec![],
            Brackets(a) | Field(a, _) | Unary(_, a) | Cast(a, _) | Let(_, a) | Repeat(a, _) | Spread(a) => vec![a],
            Binary(_, a, b) | Coalesce(a, b) | Assign(a, _, b) | While(a, b) => vec![a, b],
            Tuple(all) | Array(all) | Call(_, all) => all.iter().collect(),
            For(_, all) => all.iter().collect(),
            Record(members) => members.iter().map(|(_, value)| value).collect(),
            Index(array, indices) => indices.iter().chain([&**array]).collect(),
            If(condition, then, otherwise) => [condition, then].into_iter().chain(otherwise).map(|e| &**e).collect(),
            Block(statements, result) => statements.iter().map(|s| &s.expr).chain(result.as_deref()).collect(),
        };
        let height = 1 + operands.iter().map(|operand| operand.height).max().unwrap_or(0);
        Self { kind, span, height }
    }

    /// The part that gives this expression its value, which is the place to blame for its type.
    pub fn result(&self) -> &Expr {
        match &self.kind {
            ExprKind::Block(_, Some(result)) => result.result(),
            _ => self,
        }
    }

    /// Whether every way through this expression ends in a `break` or a `continue`.
    pub fn always_breaks(&self) -> bool {
        match &self.kind {
            ExprKind::Break => true,
            ExprKind::Name(name) => name.text == CONTINUE,
            ExprKind::Block(statements, result) => {
                result.as_deref().or(statements.last().map(|last| &last.expr)).is_some_and(Expr::always_breaks)
            }
            ExprKind::If(_, then, Some(otherwise)) => then.always_breaks() && otherwise.always_breaks(),
            _ => false,
        }
    }
}
