//! Inlining: copies a function's body into code that is being built. Fusion merges nodes this way, replacing each read
//! of a producer with that producer's own code.

use crate::{Block, Builder, Counter, Fact, Function, Op, Scalar, Statement, Var};

/// Inlines functions that hold only scalar code. An implementation may replace operations on the way.
pub trait Inliner: Sized {
    fn builder(&mut self) -> &mut Builder;

    /// Emits one operation, whose operands have already been renamed to variables of the new code.
    fn emit(&mut self, ty: Scalar, op: Op) -> Var;

    /// What remains to be tested of a condition whose failure is a fault.
    fn unproved(&mut self, condition: Var) -> Var {
        condition
    }

    fn inline(&mut self, function: &Function, arguments: &[Var]) -> Vec<Var> {
        Copy { function, renamed: Renaming::new(function, arguments) }.statements(self, &function.body)
    }
}

impl Inliner for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }

    fn emit(&mut self, ty: Scalar, op: Op) -> Var {
        self.op(ty, op)
    }
}

/// The variable that each of a function's has become in a copy of it.
pub struct Renaming(Vec<Option<Var>>);

impl Renaming {
    /// Starts a copy, in which the function's parameters are `arguments`.
    pub fn new(function: &Function, arguments: &[Var]) -> Self {
        let mut renaming = Self(vec![None; function.types.len()]);
        renaming.bind(&function.parameters, arguments);
        renaming
    }

    pub fn bind(&mut self, old: &[Var], new: &[Var]) {
        for (old, &new) in itertools::zip_eq(old, new) {
            self.0[old.index()] = Some(new);
        }
    }

    pub fn get(&self, old: Var) -> Var {
        self.0[old.index()].expect("a variable is defined before its use")
    }

    pub fn get_all(&self, old: &[Var]) -> Vec<Var> {
        old.iter().map(|&var| self.get(var)).collect()
    }
}

struct Copy<'a> {
    function: &'a Function,
    renamed: Renaming,
}

impl Copy<'_> {
    fn statements(&mut self, into: &mut impl Inliner, block: &Block) -> Vec<Var> {
        for statement in &block.statements {
            let results = self.statement(into, statement);
            self.renamed.bind(statement.results(), &results);
        }
        self.renamed.get_all(&block.results)
    }

    fn block(&mut self, into: &mut impl Inliner, block: &Block, fact: Fact) -> Block {
        into.builder().open();
        into.builder().learn(fact);
        let results = self.statements(into, block);
        into.builder().close(results)
    }

    fn statement(&mut self, into: &mut impl Inliner, statement: &Statement) -> Vec<Var> {
        match statement {
            Statement::Let(var, op) => vec![into.emit(self.function.types[*var], op.map(|var| self.renamed.get(var)))],
            Statement::If { condition, then, otherwise, .. } => {
                let condition = self.renamed.get(*condition);
                let condition = if otherwise.always_fails() { into.unproved(condition) } else { condition };
                match into.builder().as_constant(condition) {
                    Some(0) => self.statements(into, otherwise),
                    Some(_) => self.statements(into, then),
                    None => {
                        let then = self.block(into, then, Fact::Is(condition, true));
                        let otherwise = self.block(into, otherwise, Fact::Is(condition, false));
                        into.builder().branch(condition, then, otherwise)
                    }
                }
            }
            Statement::Loop { state, init, body, .. } => {
                let init = self.renamed.get_all(init);
                let new_state = into.builder().begin_loop(&init);
                self.renamed.bind(state, &new_state);
                let builder = &*into.builder();
                let constant = |var: Var| builder.as_constant(self.renamed.0[var.index()]?);
                if let Some(Counter { place, end, .. }) = body.counter(state, constant) {
                    into.builder().learn(Fact::Counts {
                        counter: new_state[place],
                        from: init[place],
                        to: self.renamed.get(end),
                    });
                }
                let next = self.statements(into, body);
                into.builder().end_loop(init, new_state, next[0], &next[1..])
            }
            Statement::Fail { fault, values } => into.builder().fail(*fault, self.renamed.get_all(values), &[]),
            Statement::Inner(_) | Statement::Prefix(_) | Statement::Sink { .. } => {
                unreachable!("kernels are not inlined")
            }
        }
    }
}
