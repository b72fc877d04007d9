//! A graph that is split into the parts of a stream, and how those run without an artifact: in the interpreter or the
//! emulator.

use std::collections::BTreeMap;

use gc_plan::{Signature, StreamPart, StreamPlan, Value};
use gc_run::streaming::{Runner, Streaming};
use gc_run::{Array, RunError, Session};

use crate::{Error, Fusion, Graph};

pub struct Split {
    pub(crate) signature: Signature,
    pub stream: StreamPlan,
    pub parts: BTreeMap<StreamPart, Graph>,
}

impl Split {
    pub fn interpreted(&self, memory: u64) -> Result<Streaming, Error> {
        Streaming::new(&self.signature, &self.stream, memory, 1, |part| {
            Ok(Box::new(Interpretation::new(self.parts[&part].clone())) as _)
        })
    }

    /// Runs the parts in the emulator. Two sessions of the batch part take turns, as on a GPU.
    pub fn emulated(&self, fusion: Fusion, arch: u32, seed: u64, memory: u64) -> Result<Streaming, Error> {
        let emulate = |(&part, graph): (_, &Graph)| Ok((part, graph.emulation(fusion, arch)?));
        let emulations: BTreeMap<StreamPart, _> = self.parts.iter().map(emulate).collect::<Result<_, Error>>()?;
        Streaming::new(&self.signature, &self.stream, memory, 2, |part| {
            let device = Box::new(emulations[&part].device(seed)?);
            Ok(Box::new(Session::new(self.parts[&part].signature(), emulations[&part].program(), device)?) as _)
        })
    }
}

/// The interpreter as a part of a stream.
struct Interpretation {
    graph: Graph,
    inputs: Vec<Value>,
}

impl Interpretation {
    fn new(graph: Graph) -> Self {
        let unset = Value { shape: Vec::new(), columns: Vec::new() };
        Self { inputs: vec![unset; graph.signature().inputs.len()], graph }
    }
}

impl Runner for Interpretation {
    fn signature(&self) -> &Signature {
        self.graph.signature()
    }

    fn set(&mut self, inputs: Vec<(usize, Array)>) -> Result<(), RunError> {
        inputs.into_iter().try_for_each(|(input, array)| array.into_value().map(|value| self.inputs[input] = value))
    }

    fn call(&mut self) -> Result<Vec<Value>, RunError> {
        let sizes = self.graph.signature().bind(&mut self.inputs)?;
        self.graph.interpret(&self.inputs, &sizes).map_err(|fault| RunError::Fault(fault.to_string()))
    }
}
