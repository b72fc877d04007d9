//! Decides which nodes run: the checks, and what the outputs need through the branches and rounds that are taken.

use std::iter::successors;

use gc_frontend::checked::{Check, Code, Expr, ExprKind, Graph, Loop, NodeId, NodeKind, Ref, Scalar};
use gc_plan::Value;
use itertools::Itertools;

use crate::array::{Array, Column};
use crate::item::Item;
use crate::scalar::Scope;
use crate::watch::{Watch, trap_nan};
use crate::{Error, Fault, nodes};

pub struct Evaluator<'a> {
    graph: &'a Graph,
    inputs: &'a [Value],
    sizes: &'a [i64],
    /// The value of each node that has run.
    values: Vec<Option<Array>>,
    watch: Watch<'a>,
    /// The loops that are running, from the outermost, each with its round. An error leaves them here.
    rounds: Vec<(NodeId, u64)>,
    /// The node that an error began in.
    failed: Option<NodeId>,
}

/// Runs `f` with room for the deepest expression. A chain of nodes adds stack as it goes.
pub fn with_stack<T>(f: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 20, 128 << 20, f)
}

impl<'a> Evaluator<'a> {
    pub fn new(graph: &'a Graph, inputs: &'a [Value], sizes: &'a [i64], watch: Watch<'a>) -> Self {
        Self { graph, inputs, sizes, values: vec![None; graph.nodes.len()], watch, rounds: Vec::new(), failed: None }
    }

    pub fn outputs(mut self) -> Result<Vec<Array>, Error> {
        self.run_all().map_err(|cause| match self.failed.map(|node| self.rounds_around(node)) {
            Some(rounds) if !rounds.is_empty() => Error::InLoop { rounds, cause: cause.into() },
            _ => cause,
        })
    }

    fn run_all(&mut self) -> Result<Vec<Array>, Error> {
        let graph = self.graph;
        graph.first_checks.into_iter().chain(graph.last_checks).try_for_each(|checks| self.need(checks))?;
        let outputs = graph.outputs.iter().map(|output| self.array(&output.source)).collect::<Result<_, _>>()?;
        self.need_traced(None).map(|()| outputs)
    }

    /// The loop whose body or state has a node.
    fn owner(&self, node: NodeId) -> Option<NodeId> {
        let has = |it: &Loop| it.body.contains(&node) || it.state.iter().any(|part| part.node == node);
        let mut later = (node.0..).map(NodeId).zip(&self.graph.nodes[node.index()..]);
        later.find(|(_, other)| matches!(&other.kind, NodeKind::Loop(it) if has(it))).map(|(id, _)| id)
    }

    /// Runs the traced nodes of one loop's body or of the top level, and the loops there that have others.
    fn need_traced(&mut self, within: Option<NodeId>) -> Result<(), Error> {
        self.watch.traced.iter().try_for_each(|&traced| {
            let around = successors(Some(traced), |&node| self.owner(node)).find(|&node| self.owner(node) == within);
            around.map_or(Ok(()), |node| self.need(node))
        })
    }

    /// Such as "round 3 of `solve`".
    fn rounds_around(&self, node: NodeId) -> String {
        let around: Vec<_> = successors(Some(node), |&node| self.owner(node)).collect();
        let rounds = self.rounds.iter().filter(|(id, _)| around.contains(id));
        rounds.map(|&(id, round)| format!("round {round} of `{}`", self.graph[id].name)).join(", ")
    }

    fn set(&mut self, id: NodeId, array: Array) {
        if self.watch.traced.contains(&id) {
            let node = &self.graph[id];
            (self.watch.trace)(&self.rounds_around(id), node, array.clone().into_value(&node.element));
        }
        self.values[id.index()] = Some(array);
    }

    fn scope(&self) -> Scope<'_> {
        Scope::new(self.graph, &self.values)
    }

    fn array(&mut self, source: &Ref) -> Result<Array, Error> {
        self.need(source.node)?;
        Ok(self.scope().array(source))
    }

    /// Runs a node, unless it has run.
    fn need(&mut self, id: NodeId) -> Result<(), Error> {
        if self.values[id.index()].is_none() {
            let array = with_stack(|| self.run(id)).inspect_err(|_| _ = self.failed.get_or_insert(id))?;
            self.set(id, array);
        }
        Ok(())
    }

    fn run(&mut self, id: NodeId) -> Result<Array, Error> {
        let node = &self.graph[id];
        let blame = |fault| Error::Node { node: node.name.clone(), fault };
        let no_value = || Array { shape: Vec::new(), column: Column::Fields(Vec::new()) };
        node.after.map_or(Ok(()), |checks| self.need(checks))?;
        match &node.kind {
            NodeKind::Input(input) => Ok(Array::from_value(&node.element, self.inputs[*input].clone())),
            NodeKind::Size(size) => {
                Ok(Array::from_value(&node.element, Value::scalar(Scalar::I64, self.sizes[*size] as u64)))
            }
            NodeKind::If { condition, then, otherwise } => {
                let branch = if self.holds(condition, blame)? { then } else { otherwise };
                self.array(branch)
            }
            NodeKind::Loop(rounds) => self.repeat(id, rounds, blame).map(|()| no_value()),
            NodeKind::Final { of, index } => {
                self.need(*of)?;
                let NodeKind::Loop(rounds) = &self.graph[*of].kind else { unreachable!("only a loop has state") };
                Ok(self.values[rounds.state[*index].node.index()].clone().expect("the loop has set its state"))
            }
            NodeKind::Checks(checks) => checks.iter().try_for_each(|check| self.check(check)).map(|()| no_value()),
            _ => {
                node.reads.iter().try_for_each(|&read| self.need(read))?;
                let array = nodes::compute(self.scope(), node).map_err(blame)?;
                if self.watch.traps_nan {
                    trap_nan(self.graph, &self.values, node, &array).map_err(blame)?;
                }
                Ok(array)
            }
        }
    }

    fn repeat(&mut self, id: NodeId, rounds: &Loop, blame: impl Fn(Fault) -> Error) -> Result<(), Error> {
        let mut sources: Vec<_> = rounds.state.iter().map(|state| (state.node, &state.initial)).collect();
        let next: Vec<_> = rounds.state.iter().filter_map(|state| Some((state.node, state.next.as_ref()?))).collect();
        let depth = self.rounds.len();
        for round in 0.. {
            let arrays = sources.iter().map(|(_, source)| self.array(source)).collect::<Result<Vec<_>, _>>()?;
            self.rounds.splice(depth.., [(id, round)]);
            sources.iter().zip(arrays).for_each(|(&(state, _), array)| self.set(state, array));
            for node in &rounds.body {
                self.values[node.index()] = None;
            }
            if !self.holds(&rounds.condition, &blame)? {
                break;
            }
            self.need_traced(Some(id))?;
            sources.clone_from(&next);
        }
        self.rounds.truncate(depth);
        Ok(())
    }

    fn check(&mut self, check: &Check) -> Result<(), Error> {
        self.need_all_in(&check.condition.body)?;
        let blame = |fault| Error::InCheck { message: check.message.clone(), fault };
        match self.scope().evaluate(&check.condition).map_err(blame)?.fields() {
            [holds, values @ ..] if !holds.is_true() => {
                Err(Error::FalseCheck { message: check.text(values.iter().map(Item::int)) })
            }
            _ => Ok(()),
        }
    }

    fn holds(&mut self, condition: &Code, blame: impl Fn(Fault) -> Error) -> Result<bool, Error> {
        self.need_all_in(&condition.body)?;
        self.scope().evaluate(condition).map(|item| item.is_true()).map_err(blame)
    }

    /// Runs the nodes that an expression names.
    fn need_all_in(&mut self, expr: &Expr) -> Result<(), Error> {
        let graph = self.graph;
        if let Some(source) = expr.source() {
            self.need(source.node)?;
        } else if let ExprKind::Call(function, _) = expr.kind {
            self.need_all_in(&graph[function].code.body)?;
        }
        expr.operands().into_iter().try_for_each(|operand| self.need_all_in(operand))
    }
}
