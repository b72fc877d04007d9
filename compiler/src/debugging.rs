//! `--trace` and `--trap-nan`, which the interpreter serves.

use gc::Graph;
use gc_frontend::checked::{Node, NodeId, NodeKind};
use gc_interpreter::{Watch, has_value, node_named};
use gc_run::RunError;
use gc_run::command::{self, RunArguments};

use crate::arguments::Debugging;
use crate::{Error, note};

impl Debugging {
    pub fn is_on(&self) -> bool {
        self.trap_nan || !self.traced.is_empty()
    }

    pub fn interpret(&self, graph: &Graph, arguments: &RunArguments) -> Result<(), Error> {
        let traced = self.traced.iter().map(|name| find(graph, name)).collect::<Result<Vec<_>, _>>()?;
        let trace = |rounds: &str, node: &Node, value| {
            // A full name has dots, and needs no backticks for them.
            let summary = gc_formats::summary("x", &node.element, &value, 0);
            note(format!("{rounds}{}{}{}", if rounds.is_empty() { "" } else { ", " }, node.name, &summary[1..]));
        };
        let watch = Watch { traced: &traced, trace: &trace, traps_nan: self.trap_nan };
        let run = |inputs: &_, sizes: &_| gc_interpreter::run_watched(graph.checked(), inputs, sizes, watch);
        Ok(arguments.run_function(graph.signature(), "interpreter", run)?)
    }
}

fn find(graph: &Graph, name: &str) -> Result<NodeId, gc::Error> {
    node_named(graph.checked(), name).ok_or_else(|| {
        let mut names = Vec::from_iter(graph.checked().nodes.iter().filter(|it| has_value(it)).map(|it| &*it.name));
        names.sort();
        names.dedup();
        gc_frontend::Error::unknown_name(format!("there is no node `{name}` to trace"), name, names).into()
    })
}

/// Kernels may run many rounds before the host learns of a fault, so only the interpreter can name the round.
pub fn advising_the_interpreter(graph: &Graph, error: command::Error) -> command::Error {
    let command::Error::Run(RunError::Fault(message)) = &error else { return error };
    let is_around = |node: &Node| {
        matches!(node.kind, NodeKind::Loop(_)) && message.starts_with(&format!("in node `{}.", node.name))
    };
    match graph.checked().nodes.iter().any(is_around) {
        true => RunError::Fault(format!("{message}\n  help: `--device interpreter` also names the round")).into(),
        false => error,
    }
}
