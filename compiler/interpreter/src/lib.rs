//! What a checked graph means: the reference that the tests hold every device to. It is written to be obviously right,
//! and shares nothing with the compiler past the type checker. Every node is computed whole, one element after another,
//! when something needs it.
//!
//! The compiler also runs it, for the defaults of inputs and to [find the functions that are not
//! associative](find_counterexamples).

mod array;
mod associativity;
mod cells;
mod combine;
mod decimal;
mod error;
mod evaluator;
mod group;
mod item;
mod join;
mod nodes;
mod number;
mod operations;
mod scalar;
mod sparse;
mod text;
mod time;
mod watch;

use std::cell::Cell;

pub use associativity::find_counterexamples;
pub use error::{Error, Fault};
use gc_frontend::checked::{Graph, Input};
use gc_frontend::limits;
use gc_plan::Value;
pub use watch::{Watch, has_value, node_named};

use crate::evaluator::{Evaluator, with_stack};
use crate::scalar::Scope;

/// The graph's outputs. The inputs and sizes are as [`gc_plan::Signature::bind`] leaves and gives them.
pub fn run(graph: &Graph, inputs: &[Value], sizes: &[i64]) -> Result<Vec<Value>, Error> {
    run_watched(graph, inputs, sizes, Watch::NOTHING)
}

pub fn run_watched(graph: &Graph, inputs: &[Value], sizes: &[i64], watch: Watch) -> Result<Vec<Value>, Error> {
    with_stack(|| {
        let outputs = Evaluator::new(graph, inputs, sizes, watch).outputs()?;
        Ok(outputs
            .into_iter()
            .zip(&graph.outputs)
            .map(|(array, output)| array.into_value(&output.source.element))
            .collect())
    })
}

/// The value of an input's default, if it has one.
pub fn default(graph: &Graph, input: &Input) -> Result<Option<Value>, Error> {
    let fuel = Cell::new(limits::DEFAULT_ROUNDS);
    let scope = Scope { fuel: Some(&fuel), ..Scope::new(graph, &[]) };
    let evaluate = |default| {
        with_stack(|| nodes::value(scope, default, &input.element)).map(|array| array.into_value(&input.element))
    };
    input
        .default
        .as_ref()
        .map(evaluate)
        .transpose()
        .map_err(|fault| Error::Default { input: input.name.clone(), fault })
}
