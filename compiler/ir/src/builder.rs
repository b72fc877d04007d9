//! Builds a [`Function`] one statement at a time, for both lowering and fusion. It reuses equal operations (value
//! numbering) and folds simple constants as it goes.

use std::collections::HashMap;

use crate::{
    Accesses, Binary, Block, Compare, FaultId, Function, Math, Op, Scalar, SizeId, Sizes, Statement, Unary, Var,
};

pub struct Builder {
    types: Vec<Scalar>,
    parameters: Vec<Var>,
    /// The extent of each parameter, if they are indices.
    shape: Vec<SizeId>,
    /// The open blocks, outermost first.
    scopes: Vec<Scope>,
    scopes_opened: u32,
    /// For each variable, the block that defines it.
    homes: Vec<ScopeId>,
    /// For each variable, the operation that defines it, unless another kind of statement does.
    definitions: Vec<Option<Op>>,
    /// The operations built so far, for reuse.
    known: HashMap<(Scalar, Op), Var>,
    alternatives: HashMap<Var, [Var; 2]>,
}

/// An open block.
#[derive(Default)]
pub struct Scope {
    number: u32,
    statements: Vec<Statement>,
    facts: Vec<Fact>,
}

/// Names a block, also after it has been closed.
#[derive(Clone, Copy)]
pub struct ScopeId {
    depth: usize,
    number: u32,
}

/// Something that is known inside a branch or a loop.
#[derive(Clone, Copy)]
pub enum Fact {
    /// A `bool` has this value.
    Is(Var, bool),
    /// A loop's counter starts at `from`, and goes up by one while it is below `to`.
    Counts { counter: Var, from: Var, to: Var },
}

impl Builder {
    pub fn new(parameters: &[Scalar]) -> Self {
        let mut builder = Self {
            types: Vec::new(),
            parameters: Vec::new(),
            shape: Vec::new(),
            scopes: vec![Scope::default()],
            scopes_opened: 0,
            homes: Vec::new(),
            definitions: Vec::new(),
            known: HashMap::new(),
            alternatives: HashMap::new(),
        };
        builder.parameters = builder.variables(parameters);
        builder
    }

    /// Starts a function that takes one index for each axis of `shape`.
    pub fn over(shape: &[SizeId]) -> Self {
        Self { shape: shape.to_vec(), ..Self::new(&vec![Scalar::I64; shape.len()]) }
    }

    /// Ends the function, and removes its dead code.
    pub fn finish(mut self, results: Vec<Var>) -> Function {
        let body = self.close(results);
        let mut function = Function { types: self.types, parameters: self.parameters, body };
        function.prune();
        function
    }

    pub fn parameters(&self) -> Vec<Var> {
        self.parameters.clone()
    }

    pub fn ty(&self, var: Var) -> Scalar {
        self.types[var]
    }

    pub fn types(&self, vars: &[Var]) -> Vec<Scalar> {
        vars.iter().map(|&var| self.ty(var)).collect()
    }

    /// The accesses of a block that was built here, in which only `indices` vary.
    pub fn accesses<'a>(&'a self, block: &'a Block, indices: &[Var], sizes: &Sizes) -> Accesses<'a> {
        Accesses::of_block(block, indices, &self.types, sizes)
    }

    pub fn definition(&self, var: Var) -> Option<&Op> {
        self.definitions[var.index()].as_ref()
    }

    /// If `var` is a result of an `If`, the value that each of the two branches gives for it.
    pub fn alternatives(&self, var: Var) -> Option<[Var; 2]> {
        self.alternatives.get(&var).copied()
    }

    pub fn as_constant(&self, var: Var) -> Option<u64> {
        if let Some(&Op::Const(bits)) = self.definition(var) { Some(bits) } else { None }
    }

    /// The [`Block::cost`] of a block that was built here.
    pub fn cost(&self, block: &Block) -> u64 {
        block.cost(&self.types)
    }

    /// The cost of the open block so far.
    pub fn cost_so_far(&self) -> u64 {
        self.cost(&Block { statements: self.scopes[self.depth()].statements.clone(), results: Vec::new() })
    }

    /// How many blocks lie around the open one.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn depth_of(&self, var: Var) -> usize {
        self.homes[var.index()].depth
    }

    /// The open block at this depth.
    pub fn scope(&self, depth: usize) -> ScopeId {
        ScopeId { depth, number: self.scopes[depth].number }
    }

    pub fn is_open(&self, ScopeId { depth, number }: ScopeId) -> bool {
        self.scopes.get(depth).is_some_and(|scope| scope.number == number)
    }

    /// New variables of the open block, for a statement to define.
    pub fn variables(&mut self, types: &[Scalar]) -> Vec<Var> {
        types.iter().map(|&ty| self.variable(ty, self.depth(), None)).collect()
    }

    fn variable(&mut self, ty: Scalar, depth: usize, definition: Option<Op>) -> Var {
        self.types.push(ty);
        self.homes.push(self.scope(depth));
        self.definitions.push(definition);
        Var(self.types.len() as u32 - 1)
    }

    pub fn push(&mut self, statement: Statement) {
        let depth = self.depth();
        self.scopes[depth].statements.push(statement);
    }

    pub fn open(&mut self) {
        self.scopes_opened += 1;
        self.scopes.push(Scope { number: self.scopes_opened, ..Scope::default() });
    }

    /// Notes what holds in the open block.
    pub fn learn(&mut self, fact: Fact) {
        let depth = self.depth();
        self.scopes[depth].facts.push(fact);
    }

    /// What holds in the open block, by the blocks around it too.
    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.scopes.iter().flat_map(|scope| scope.facts.iter().copied())
    }

    pub fn close(&mut self, results: Vec<Var>) -> Block {
        Block { statements: self.scopes.pop().expect("a block is open").statements, results }
    }

    /// Sets aside the open blocks deeper than `depth`, so that the next statements are hoisted in front of them.
    pub fn suspend(&mut self, depth: usize) -> Vec<Scope> {
        self.scopes.split_off(depth + 1)
    }

    pub fn resume(&mut self, suspended: Vec<Scope>) {
        self.scopes.extend(suspended);
    }

    /// Ends an `If` whose blocks have been closed.
    pub fn branch(&mut self, condition: Var, then: Block, otherwise: Block) -> Vec<Var> {
        if then.statements.is_empty() && otherwise.statements.is_empty() {
            return then.results.iter().zip(&otherwise.results).map(|(&a, &b)| self.select(condition, a, b)).collect();
        }
        let results = self.variables(&self.types(&then.results));
        let given = itertools::izip!(&results, &then.results, &otherwise.results);
        self.alternatives.extend(given.map(|(&result, &a, &b)| (result, [a, b])));
        self.push(Statement::If { condition, then, otherwise, results: results.clone() });
        results
    }

    pub fn if_else(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self) -> Vec<Var>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Var>,
    ) -> Vec<Var> {
        match self.as_constant(condition) {
            Some(0) => otherwise(self),
            Some(_) => then(self),
            None => {
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.branch(condition, then, otherwise)
            }
        }
    }

    pub fn block(&mut self, body: impl FnOnce(&mut Self) -> Vec<Var>) -> Block {
        self.open();
        let results = body(self);
        self.close(results)
    }

    /// Opens a loop's body, and gives its state.
    pub fn begin_loop(&mut self, init: &[Var]) -> Vec<Var> {
        self.open();
        self.variables(&self.types(init))
    }

    /// Closes a loop's body, and gives the state after the last round.
    pub fn end_loop(&mut self, init: Vec<Var>, state: Vec<Var>, again: Var, next: &[Var]) -> Vec<Var> {
        let body = self.close([&[again], next].concat());
        let results = self.variables(&self.types(&state));
        self.push(Statement::Loop { state, init, body, results: results.clone() });
        results
    }

    /// Records a fault, and gives zeros to go on with.
    pub fn fail(&mut self, fault: FaultId, values: Vec<Var>, stand_ins: &[Scalar]) -> Vec<Var> {
        self.push(Statement::Fail { fault, values });
        self.zeros(stand_ins)
    }

    pub fn op(&mut self, ty: Scalar, op: Op) -> Var {
        if let Some(simpler) = self.simplify(ty, &op) {
            return simpler;
        }
        let op = match op {
            Op::Binary(binary, a, b) if binary.commutes() && self.operand_order(a) > self.operand_order(b) => {
                Op::Binary(binary, b, a)
            }
            op => op,
        };
        let key = (ty, op.clone());
        // The address of a contiguous load depends on the index space around it, so only its own block can reuse it.
        let serves = |var| !matches!(op, Op::ContiguousLoad { .. }) || self.depth_of(var) == self.depth();
        if let Some(&var) = self.known.get(&key).filter(|&&var| self.is_open(self.homes[var.index()]) && serves(var)) {
            return var;
        }
        let everywhere = matches!(op, Op::Const(_) | Op::Size(_) | Op::Current(_) | Op::Load(_, None));
        let depth = if everywhere { 0 } else { self.depth() };
        let var = self.variable(ty, depth, Some(op.clone()));
        self.scopes[depth].statements.push(Statement::Let(var, op));
        if !matches!(key.1, Op::Local(..) | Op::Reserve(_)) {
            self.known.insert(key, var);
        }
        var
    }

    /// The canonical order of a commutative operation's operands, in which constants go last.
    fn operand_order(&self, var: Var) -> (bool, Var) {
        (self.as_constant(var).is_some(), var)
    }

    fn simplify(&mut self, ty: Scalar, op: &Op) -> Option<Var> {
        match *op {
            Op::Cast(a) | Op::Bitcast(a) if self.ty(a) == ty => Some(a),
            Op::Cast(a) if ty.is_integer() => Some(self.constant(ty, self.as_integer(a)? as u64)),
            Op::Lookup(ref table, at) => Some(self.constant(ty, *table.get(self.as_constant(at)? as usize)?)),
            Op::Select(_, a, b) if a == b => Some(a),
            Op::Select(condition, a, b) => Some(if self.as_constant(condition)? == 0 { b } else { a }),
            Op::Unary(Unary::Not, a) => Some(self.constant(ty, !self.as_constant(a)?)),
            Op::Unary(Unary::Neg, a) => Some(self.constant(ty, -self.as_integer(a)? as u64)),
            Op::InRange(index, extent)
                if self.parameters.iter().zip(&self.shape).any(|axis| axis == (&index, &extent)) =>
            {
                Some(self.boolean(true))
            }
            Op::Compare(Compare::Less, a, b)
                if self.ty(a) == Scalar::U64 && (a == b || self.as_constant(b) == Some(0)) =>
            {
                Some(self.boolean(false))
            }
            // `part + (whole - part)` arises when a position is split into indices and then flattened again.
            Op::Binary(Binary::Add, a, b)
                if let Some(&Op::Binary(Binary::Sub, whole, part)) = self.definition(b)
                    && part == a
                    && ty.is_integer() =>
            {
                Some(whole)
            }
            Op::Binary(Binary::Min | Binary::Max, a, b) if a == b && ty.is_integer() => Some(a),
            Op::Compare(compare, a, b) => {
                let (a, b) = (self.as_integer(a)?, self.as_integer(b)?);
                Some(self.boolean(match compare {
                    Compare::Equal => a == b,
                    Compare::NotEqual => a != b,
                    Compare::Less => a < b,
                    Compare::LessOrEqual => a <= b,
                }))
            }
            Op::Binary(binary, a, b) if binary.identity(ty).is_some_and(|id| self.as_constant(b) == Some(id)) => {
                Some(a)
            }
            Op::Binary(binary, a, b) if binary.identity(ty).is_some_and(|id| self.as_constant(a) == Some(id)) => {
                Some(b)
            }
            Op::Binary(binary, a, b) if !ty.is_float() => {
                let (a, b) = if binary.commutes() && self.as_constant(a).is_some() { (b, a) } else { (a, b) };
                match (binary, self.as_integer(a), self.as_integer(b)?) {
                    (Binary::Add, Some(x), y) => Some(self.constant(ty, (x + y) as u64)),
                    (Binary::Sub, Some(x), y) => Some(self.constant(ty, (x - y) as u64)),
                    (Binary::Mul, Some(x), y) => Some(self.constant(ty, x.wrapping_mul(y) as u64)),
                    (Binary::Sub, _, 0) | (Binary::Div, _, 1) => Some(a),
                    (Binary::Mul | Binary::MulHigh | Binary::And, _, 0) => Some(b),
                    (Binary::Or, _, 1) if ty == Scalar::Bool => Some(b),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The value of an integer or `bool` constant.
    pub fn as_integer(&self, var: Var) -> Option<i128> {
        let (ty, bits) = (self.ty(var), self.as_constant(var)?);
        match ty {
            _ if ty.is_float() => None,
            _ if ty.is_signed() => Some(i128::from(ty.extend(bits))),
            _ => Some(i128::from(bits)),
        }
    }

    /// Bits beyond the type's width are dropped.
    pub fn constant(&mut self, ty: Scalar, bits: u64) -> Var {
        self.op(ty, Op::Const(bits & u64::MAX >> (64 - ty.bits())))
    }

    pub fn constants(&mut self, types: &[Scalar], bits: &[u64]) -> Vec<Var> {
        types.iter().zip(bits).map(|(&ty, &bits)| self.constant(ty, bits)).collect()
    }

    pub fn int(&mut self, value: i64) -> Var {
        self.constant(Scalar::I64, value as u64)
    }

    pub fn boolean(&mut self, value: bool) -> Var {
        self.constant(Scalar::Bool, u64::from(value))
    }

    pub fn zeros(&mut self, types: &[Scalar]) -> Vec<Var> {
        types.iter().map(|&ty| self.constant(ty, 0)).collect()
    }

    pub fn size(&mut self, size: SizeId) -> Var {
        self.op(Scalar::I64, Op::Size(size))
    }

    pub fn size_or_constant(&mut self, sizes: &Sizes, size: SizeId) -> Var {
        match sizes.as_constant(size) {
            Some(value) => self.int(value),
            None => self.size(size),
        }
    }

    pub fn unary(&mut self, unary: Unary, a: Var) -> Var {
        self.op(self.ty(a), Op::Unary(unary, a))
    }

    pub fn binary(&mut self, binary: Binary, a: Var, b: Var) -> Var {
        self.op(self.ty(a), Op::Binary(binary, a, b))
    }

    pub fn compare(&mut self, compare: Compare, a: Var, b: Var) -> Var {
        self.op(Scalar::Bool, Op::Compare(compare, a, b))
    }

    pub fn math(&mut self, math: Math, operands: Vec<Var>) -> Var {
        self.op(self.ty(operands[0]), Op::Math(math, operands))
    }

    pub fn select(&mut self, condition: Var, a: Var, b: Var) -> Var {
        self.op(self.ty(a), Op::Select(condition, a, b))
    }

    pub fn cast(&mut self, a: Var, to: Scalar) -> Var {
        self.op(to, Op::Cast(a))
    }

    pub fn in_range(&mut self, index: Var, extent: SizeId) -> Var {
        self.op(Scalar::Bool, Op::InRange(index, extent))
    }
}
