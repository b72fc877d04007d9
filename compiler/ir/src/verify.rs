//! Checks the invariants of a core graph or a schedule: types, scopes, and that each array is defined before its use. A
//! failure is a bug in the compiler, never in the user's graph.

use std::collections::HashSet;
use std::fmt;

use crate::*;

#[derive(Debug)]
pub struct Invalid(String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

type Checked = Result<(), Invalid>;

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Invalid(problem())) }
}

fn within(place: &str, checked: Checked) -> Checked {
    checked.map_err(|Invalid(problem)| Invalid(format!("in `{place}`: {problem}")))
}

impl Graph {
    pub fn verify(&self) -> Result<(), Invalid> {
        let mut defined = self.symbols.given().collect();
        self.verify_nodes(&self.body, &mut defined)?;
        all_defined(&self.symbols, self.symbols.outputs.iter().flat_map(|output| output.leaves.clone()), &defined)
    }

    fn verify_nodes(&self, nodes: &[NodeId], defined: &mut HashSet<ArrayId>) -> Checked {
        nodes.iter().try_for_each(|&id| within(&self.nodes[id].name, self.verify_node(&self.nodes[id], defined)))
    }

    fn verify_node(&self, node: &Node, defined: &mut HashSet<ArrayId>) -> Checked {
        let symbols = &self.symbols;
        for function in node.functions() {
            Verifier { symbols, function, visible: HashSet::new() }.function()?;
            all_defined(symbols, function.body.ops().iter().filter_map(|op| op.array()), defined)?;
        }
        all_defined(symbols, node.stored_operands().iter().copied(), defined)?;
        ensure(node.element.parameters.len() == node.shape.len(), || "its element has the wrong rank".into())?;

        let types = |arrays: &[ArrayId]| arrays.iter().map(|&array| symbols.arrays[array].ty).collect::<Vec<_>>();
        let leading = match node.kind {
            Kind::Generate | Kind::Fold { .. } | Kind::Scan(_) => Some(vec![]),
            Kind::Filter { .. } => Some(vec![Scalar::Bool]),
            Kind::Scatter(_) => Some(vec![Scalar::Bool, Scalar::I64]),
            _ => None,
        };
        if let Some(leading) = leading {
            let fits = node.element.result_types() == [leading, types(&node.results)].concat();
            ensure(fits, || "its element does not give its results".into())?;
        }
        defined.extend(node.writes());
        if let Kind::Filter { count } = node.kind {
            defined.insert(count);
        }
        node.regions().into_iter().try_for_each(|region| {
            let mut inside = defined.clone();
            self.verify_nodes(&region.nodes, &mut inside)?;
            all_defined(symbols, region.gives.arrays.iter().copied(), &inside)?;
            ensure(types(&region.gives.arrays) == types(&node.results), || "a region gives other types".into())
        })
    }
}

impl Schedule {
    pub fn verify(&self) -> Result<(), Invalid> {
        for kernel in self.kernels.iter().flat_map(Kernel::versions) {
            let verifier = Verifier { symbols: &self.symbols, function: &kernel.function, visible: HashSet::new() };
            within(&kernel.name, verifier.function())?;
            let lowered = !kernel.function.body.ops().iter().any(|op| matches!(op, Op::Read(..) | Op::Current(_)));
            ensure(lowered, || format!("`{}` reads an array that may not be stored", kernel.name))?;
            let separate = !kernel.reads().iter().any(|array| kernel.writes().contains(array));
            ensure(separate, || format!("`{}` reads what it writes", kernel.name))?;
        }
        let mut held = self.symbols.given().collect();
        self.verify_steps(&self.steps, &mut held)?;
        all_defined(&self.symbols, self.symbols.outputs.iter().flat_map(|output| output.leaves.clone()), &held)
    }

    /// `held` is the arrays that have memory.
    fn verify_steps(&self, steps: &[Step], held: &mut HashSet<ArrayId>) -> Checked {
        for step in steps {
            all_defined(&self.symbols, step.uses(&self.kernels), held)?;
            held.extend(step.defines());
            match step {
                Step::Free(array) => drop(held.remove(array)),
                Step::If { then, otherwise, .. } => {
                    let mut other = held.clone();
                    self.verify_steps(then, held)?;
                    self.verify_steps(otherwise, &mut other)?;
                    held.retain(|array| other.contains(array));
                }
                Step::Loop { body, .. } => {
                    let mut later = held.clone();
                    self.verify_steps(body, &mut later)?;
                    held.retain(|array| later.contains(array));
                    self.verify_steps(body, &mut held.clone())?;
                }
                Step::Retry { body, .. } => (0..2).try_for_each(|_| self.verify_steps(body, held))?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn all_defined(symbols: &Symbols, arrays: impl IntoIterator<Item = ArrayId>, defined: &HashSet<ArrayId>) -> Checked {
    let check = |array| ensure(defined.contains(&array), || format!("`{}` is not there", symbols.arrays[array].name));
    arrays.into_iter().try_for_each(check)
}

struct Verifier<'a> {
    symbols: &'a Symbols,
    function: &'a Function,
    visible: HashSet<Var>,
}

impl Verifier<'_> {
    fn function(mut self) -> Checked {
        self.block(&self.function.parameters, &self.function.body)
    }

    fn types(&self, vars: &[Var]) -> Vec<Scalar> {
        vars.iter().map(|&var| self.function.types[var]).collect()
    }

    fn sees(&self, vars: &[Var]) -> Checked {
        vars.iter().try_for_each(|var| ensure(self.visible.contains(var), || format!("{var} is not visible")))
    }

    fn block(&mut self, parameters: &[Var], block: &Block) -> Checked {
        self.visible.extend(parameters);
        for statement in &block.statements {
            self.sees(&statement.operands())?;
            let parameters = match statement {
                Statement::Loop { state, .. } => &state[..],
                Statement::Inner(inner) => std::slice::from_ref(&inner.position),
                _ => &[],
            };
            statement.blocks().into_iter().try_for_each(|block| self.block(parameters, block))?;
            for function in statement.functions() {
                Verifier { symbols: self.symbols, function, visible: HashSet::new() }.function()?;
            }
            ensure(self.is_well_typed(statement), || format!("the types are wrong in {statement:?}"))?;
            self.visible.extend(statement.results());
        }
        self.sees(&block.results)?;
        for var in parameters.iter().chain(block.statements.iter().flat_map(Statement::results)) {
            self.visible.remove(var);
        }
        Ok(())
    }

    fn is_well_typed(&self, statement: &Statement) -> bool {
        let (operands, results) = (self.types(&statement.operands()), self.types(statement.results()));
        match statement {
            Statement::Let(_, op) => self.op_is_well_typed(op, &operands, results[0]),
            Statement::If { then, otherwise, .. } => {
                operands == [Scalar::Bool]
                    && [then, otherwise].iter().all(|block| self.types(&block.results) == results)
            }
            Statement::Loop { state, body, .. } => {
                let gives = [&[Scalar::Bool], &results[..]].concat();
                operands == results && self.types(state) == results && self.types(&body.results) == gives
            }
            Statement::Fail { .. } => {
                operands.len() <= gc_plan::control::MOST_VALUES && operands.iter().all(|ty| ty.bits() == 64)
            }
            Statement::Inner(inner) => {
                inner.folds.iter().flat_map(|fold| fold.monoid.types()).eq(self.types(&inner.body.results))
                    && inner.folds.iter().flat_map(|fold| fold.total().types()).eq(results)
            }
            Statement::Prefix(prefix) => operands == results && prefix.monoid.types() == results,
            Statement::Sink { sink, .. } => {
                let stored = |arrays: &[ArrayId]| arrays.iter().map(|&array| self.symbols.arrays[array].ty).collect();
                let (leading, values): (&[_], Vec<_>) = match &**sink {
                    Sink::Scatter { combiner: Some(combiner), .. } => (&[Scalar::Bool, Scalar::I64], combiner.types()),
                    Sink::Store(arrays) | Sink::Scatter { arrays, .. } => {
                        (&[Scalar::Bool, Scalar::I64], stored(arrays))
                    }
                    Sink::Vector { array, len } if operands[1] == Scalar::I64 => {
                        (&[Scalar::Bool, Scalar::I64], stored(&vec![*array; *len]))
                    }
                    Sink::Vector { array, len } => (&[Scalar::Bool, Scalar::I32], stored(&vec![*array; *len])),
                    Sink::Staged(Staged::Copy { .. }) => (&[Scalar::Bool, Scalar::I32, Scalar::I32], Vec::new()),
                    Sink::Staged(_) => (&[Scalar::Bool], Vec::new()),
                    Sink::Compact { arrays, .. } => (&[Scalar::Bool], stored(arrays)),
                    Sink::Fold { reduction, .. } => (&[Scalar::Bool], reduction.monoid.types()),
                };
                operands == [leading, &values].concat()
            }
        }
    }

    fn op_is_well_typed(&self, op: &Op, operands: &[Scalar], result: Scalar) -> bool {
        let all = |ty| operands.iter().all(|&operand| operand == ty);
        let array = op.array().map(|array| &self.symbols.arrays[array]);
        match op {
            Op::Const(_) | Op::Cast(_) => true,
            Op::Size(_) => result == Scalar::I64,
            Op::Binary(Binary::Shl | Binary::Shr | Binary::RotateLeft | Binary::RotateRight, ..) => {
                operands[0] == result && operands.iter().all(|ty| ty.is_integer())
            }
            Op::Unary(..) | Op::Binary(..) => all(result),
            Op::Math(..) => all(result) && result.is_float(),
            Op::Compare(..) => all(operands[0]) && result == Scalar::Bool,
            Op::Select(..) => operands == [Scalar::Bool, result, result],
            Op::Bitcast(_) => operands[0].bits() == result.bits(),
            Op::InRange(..) => all(Scalar::I64) && result == Scalar::Bool,
            Op::Quotient(..) => all(result) && matches!(result, Scalar::I64 | Scalar::U32),
            Op::VectorLoad { .. } => {
                (all(Scalar::I32) || all(Scalar::I64)) && array.is_some_and(|array| array.ty == result)
            }
            Op::Mma(..) => operands == [&[Scalar::U32; 6][..], &[result; 4]].concat(),
            Op::Claim(table, ..) => operands == [Scalar::I64, result] && self.symbols.arrays[*table].ty == result,
            Op::Local(..) => result == Scalar::U64,
            Op::ReadLocal(..) => operands == [Scalar::U64, Scalar::I64],
            Op::WriteLocal(..) => operands[..2] == [Scalar::U64, Scalar::I64] && result == Scalar::U64,
            Op::Reserve(_) | Op::Publish(_) => all(Scalar::I64) && result == Scalar::I64,
            Op::WriteHeap(..) => operands[..2] == [Scalar::I64; 2] && result == Scalar::I64,
            Op::Lookup(..) | Op::ReadHeap(_) => all(Scalar::I64),
            Op::Read(..) if array.is_some_and(|array| array.shape.len() != operands.len()) => false,
            Op::Read(..) | Op::Current(_) | Op::Load(..) | Op::ContiguousLoad { .. } => {
                all(Scalar::I64) && array.is_some_and(|array| array.ty == result)
            }
        }
    }
}
