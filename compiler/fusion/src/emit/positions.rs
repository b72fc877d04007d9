//! Turns a kernel's reads, which have an index for each axis, into loads at row-major positions. The analysis of
//! accesses says which of them are contiguous.

use gc_ir::*;

use super::Emitter;

impl Emitter<'_> {
    pub(super) fn with_positions(&mut self, kernel: &Kernel) -> Function {
        let (source, contiguity) = (&kernel.function, Contiguity::of(kernel, self.symbols));
        self.builder = Builder::new(&vec![Scalar::I64; source.parameters.len()]);
        let renamed = Renaming::new(source, &self.builder.parameters());
        let mut copy = Copy { emitter: self, source, contiguity, renamed, depth: 0 };
        source.body.statements.iter().for_each(|statement| copy.statement(statement));
        std::mem::replace(&mut self.builder, Builder::new(&[])).finish(Vec::new())
    }

    fn polynomial(&mut self, value: &Polynomial) -> Var {
        match value.as_size(&mut self.symbols.sizes) {
            Some(size) => self.builder.size_or_constant(&self.symbols.sizes, size),
            None => value.emit(&mut self.builder, &mut self.symbols.sizes, Scalar::I64),
        }
    }
}

struct Copy<'c, 'a> {
    emitter: &'c mut Emitter<'a>,
    source: &'c Function,
    contiguity: Contiguity,
    renamed: Renaming,
    /// The depth of the innermost space's top block.
    depth: usize,
}

impl Copy<'_, '_> {
    /// Gives new variables to those that a statement defines.
    fn define(&mut self, old: &[Var]) -> Vec<Var> {
        let types: Vec<_> = old.iter().map(|&var| self.source.types[var]).collect();
        let new = self.emitter.builder.variables(&types);
        self.renamed.bind(old, &new);
        new
    }

    /// Copies a block, and the variables that its statement gives it.
    fn block(&mut self, block: &Block, given: &[Var]) -> (Block, Vec<Var>) {
        self.emitter.builder.open();
        let given = self.define(given);
        block.statements.iter().for_each(|statement| self.statement(statement));
        (self.emitter.builder.close(self.renamed.get_all(&block.results)), given)
    }

    fn statement(&mut self, statement: &Statement) {
        let values = self.renamed.get_all(&statement.operands());
        let copy = match statement {
            &Statement::Let(var, ref op) => {
                let new = match *op {
                    Op::Read(array, _) => self.load(var, array, &values),
                    _ => self.emitter.builder.op(self.source.types[var], op.map(|operand| self.renamed.get(operand))),
                };
                return self.renamed.bind(&[var], &[new]);
            }
            Statement::If { then, otherwise, results, .. } => {
                let [then, otherwise] = [then, otherwise].map(|arm| self.block(arm, &[]).0);
                let new = self.emitter.builder.branch(values[0], then, otherwise);
                return self.renamed.bind(results, &new);
            }
            Statement::Loop { state, body, results, .. } => {
                let (body, state) = self.block(body, state);
                Statement::Loop { state, init: values, body, results: self.define(results) }
            }
            Statement::Inner(inner) => {
                let outer = std::mem::replace(&mut self.depth, self.emitter.builder.depth() + 1);
                let (body, position) = self.block(&inner.body, &[inner.position]);
                self.depth = outer;
                let contiguous = inner.contiguous || self.contiguity.rows.contains(&inner.position);
                let (folds, results) = (inner.folds.clone(), self.define(&inner.results));
                Statement::Inner(Box::new(Inner { position: position[0], body, folds, results, contiguous, ..**inner }))
            }
            Statement::Prefix(prefix) => {
                Statement::Prefix(Box::new(Prefix { values, results: self.define(&prefix.results), ..*prefix.clone() }))
            }
            &Statement::Fail { fault, .. } => Statement::Fail { fault, values },
            Statement::Sink { sink, .. } => {
                Statement::Sink { mask: values[0], values: values[1..].to_vec(), sink: sink.clone() }
            }
        };
        self.emitter.builder.push(copy);
    }

    fn load(&mut self, read: Var, array: ArrayId, indices: &[Var]) -> Var {
        let Array { ty, shape, .. } = self.emitter.symbols.arrays[array].clone();
        if let Some(&Contiguous { ref start, shift, is_conditional }) = self.contiguity.reads.get(&read) {
            let start = start.renamed(|var| self.renamed.get(var));
            let start = self.emitter.at_depth(self.depth.saturating_sub(1), |this| this.polynomial(&start));
            let op = Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds: is_conditional };
            return self.emitter.at_depth(self.depth, |this| this.builder.op(ty, op));
        }
        let position = match self.contiguity.cancelled.get(&read) {
            Some(position) => self.emitter.polynomial(&position.renamed(|var| self.renamed.get(var))),
            None => self.emitter.flatten(&shape, indices),
        };
        self.emitter.builder.op(ty, Op::Load(array, Some(position)))
    }
}
