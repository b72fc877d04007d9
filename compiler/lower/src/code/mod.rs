//! Translates scalar code into the functions of the core graph, with all calls inlined. A value is the list of its
//! leaves.

mod access;
mod building;
mod builtins;
mod characters;
mod decimal;
mod expression;
mod flow;
mod like;
mod local_arrays;
mod operators;
mod string_tests;
mod strings;
mod time;
mod unroll;
mod values;
mod wide;

use std::collections::{HashMap, HashSet};

use gc_frontend::checked::{Element, Expr, Local};
use gc_ir::{Binary, Builder, Compare, Function, Op, Scalar, SizeId, Unary, Var};

pub use self::access::Window;
pub use self::building::builds_strings;
pub use self::values::side_leaves;
use crate::Lowering;
use crate::analysis::ranges::ValueRange;

/// Builds one function. It adds the language's operations, and the checks that they need, to the IR's [`Builder`].
pub struct Coder<'l, 'a> {
    pub ir: Builder,
    /// What a stencil's code sees.
    pub window: Option<Window<'a>>,
    lowering: &'l mut Lowering<'a>,
    /// The extent of each parameter, if they are indices.
    shape: Vec<SizeId>,
    /// The value of each variable that is in scope in the innermost closure or function.
    locals: Vec<Option<Vec<Var>>>,
    local_types: Vec<Element>,
    /// The variables whose leaves are in memory. `locals` has their handles.
    in_memory: HashSet<Local>,
    /// Whether the innermost loop has met a `break`. From then on nothing may have an effect.
    broken: Var,
    /// How many copies of the current code the unrolled loops around it make.
    copies: usize,
    /// For the body of each loop that has been tried, whether it slides a window.
    sliding: HashMap<*const Expr, bool>,
    /// The ranges of the variables, in the order of their ids. It is extended on demand.
    known: Vec<ValueRange>,
    /// The strings in scope that have been looked up among many literals.
    searches: Vec<string_tests::Search>,
}

impl<'l, 'a> Coder<'l, 'a> {
    pub fn new(lowering: &'l mut Lowering<'a>, mut ir: Builder, shape: &[SizeId]) -> Self {
        let broken = ir.boolean(false);
        Self {
            ir,
            window: None,
            lowering,
            shape: shape.to_vec(),
            locals: Vec::new(),
            local_types: Vec::new(),
            in_memory: HashSet::new(),
            broken,
            copies: 1,
            sliding: HashMap::new(),
            known: Vec::new(),
            searches: Vec::new(),
        }
    }

    pub fn finish(mut self, body: impl FnOnce(&mut Self) -> Vec<Var>) -> Function {
        let results = body(&mut self);
        self.ir.finish(results)
    }

    pub fn known_of(&self, array: gc_ir::ArrayId) -> ValueRange {
        self.lowering.known(array)
    }

    pub fn known(&mut self, var: Var) -> ValueRange {
        self.lowering.ranges.of_var(&self.ir, &mut self.known, var)
    }

    /// Assumes these ranges of the parameters, and gives the parameters, with a constant for any whose range is one
    /// value. It must be called before any code is built.
    pub fn assume(&mut self, known: &[ValueRange]) -> Vec<Var> {
        self.known = known.to_vec();
        let parameters = itertools::zip_eq(self.ir.parameters(), known);
        parameters
            .map(|(var, known)| known.constant().map_or(var, |value| self.ir.constant(self.ir.ty(var), value as u64)))
            .collect()
    }

    /// The indices of the current element.
    pub fn indices(&self) -> Vec<Var> {
        self.ir.parameters()[..self.shape.len()].to_vec()
    }

    pub fn size(&mut self, size: SizeId) -> Var {
        let size = self.lowering.canonical(size);
        match self.lowering.constant_of(size) {
            Some(constant) => self.ir.int(constant),
            None => self.ir.size(size),
        }
    }

    pub fn size_as(&mut self, size: SizeId, ty: Scalar) -> Var {
        let value = self.size(size);
        if ty == Scalar::Bool { self.compare_with(Compare::NotEqual, value, 0) } else { self.ir.cast(value, ty) }
    }

    /// An integer's bits in an `i64`.
    pub fn as_i64(&mut self, a: Var) -> Var {
        self.ir.cast(a, Scalar::I64)
    }

    /// The `i64` nearest to an integer.
    pub fn saturated(&mut self, a: Var) -> Var {
        let a = if self.ir.ty(a) == Scalar::U64 { self.with(Binary::Min, a, i64::MAX) } else { a };
        self.as_i64(a)
    }

    /// An operation on an integer and a constant of its type.
    pub fn with(&mut self, binary: Binary, a: Var, b: i64) -> Var {
        let b = self.ir.constant(self.ir.ty(a), b as u64);
        self.ir.binary(binary, a, b)
    }

    pub fn compare_with(&mut self, compare: Compare, a: Var, b: i64) -> Var {
        let b = self.ir.constant(self.ir.ty(a), b as u64);
        self.ir.compare(compare, a, b)
    }

    pub fn offset(&mut self, a: Var, by: i64) -> Var {
        self.with(Binary::Add, a, by)
    }

    pub fn add(&mut self, a: Var, b: Var) -> Var {
        self.ir.binary(Binary::Add, a, b)
    }

    pub fn subtract(&mut self, a: Var, b: Var) -> Var {
        self.ir.binary(Binary::Sub, a, b)
    }

    pub fn and(&mut self, a: Var, b: Var) -> Var {
        self.ir.binary(Binary::And, a, b)
    }

    pub fn or(&mut self, a: Var, b: Var) -> Var {
        self.ir.binary(Binary::Or, a, b)
    }

    pub fn not(&mut self, a: Var) -> Var {
        match self.ir.definition(a) {
            Some(&Op::Unary(Unary::Not, original)) => original,
            _ => self.ir.unary(Unary::Not, a),
        }
    }

    pub fn all(&mut self, conditions: &[Var]) -> Var {
        let always = self.ir.boolean(true);
        conditions.iter().fold(always, |all, &condition| self.and(all, condition))
    }

    /// A select, or for `bool`s an `and` or an `or` where that does the same.
    pub fn select(&mut self, condition: Var, a: Var, b: Var) -> Var {
        if a == b || self.ir.ty(a) != Scalar::Bool || self.ir.as_constant(condition).is_some() {
            return self.ir.select(condition, a, b);
        }
        match (self.ir.as_constant(a), self.ir.as_constant(b)) {
            (_, Some(0)) => self.and(condition, a),
            (Some(1), _) => self.or(condition, b),
            (Some(_), _) | (_, Some(_)) => {
                let opposite = self.not(condition);
                self.select(opposite, b, a)
            }
            _ => self.ir.select(condition, a, b),
        }
    }
}
