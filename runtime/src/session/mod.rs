//! A program on a device: bind its inputs once, run it many times, and fetch its outputs.

mod machine;
mod packing;
mod pool;
mod prepare;
mod profile;
mod text;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use gc_plan::{
    BindError, Column, ColumnTooLong, Element, InvalidPlan, Output, OutputPlaces, Place, Preparation, Program,
    Shortage, Signature, Value,
};

use self::machine::{Machine, Variables};
pub use self::prepare::{MatrixProfile, Preferences};
pub use self::profile::KernelProfile;
use self::profile::Profiler;
use self::text::Text;
use crate::{Device, DeviceError};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// A run-time error of the graph, such as an index out of range.
    #[error("{0}")]
    Fault(String),
    #[error(transparent)]
    Inputs(#[from] Box<BindError>),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("out of memory: `{buffer}` {shortage}")]
    OutOfMemory { buffer: String, shortage: Shortage },
    #[error("out of memory: `{0}` needs 2^63 bytes or more, which no device has")]
    TooLarge(String),
    #[error("output `{output}`: {cause}")]
    HostMemory { output: String, cause: ColumnTooLong },
    #[error("cannot lay out `{name}`: {cause}")]
    Layout { name: String, cause: ColumnTooLong },
    #[error("the inputs have too much text: the limits are 2^31 strings in dictionaries, and 4 GiB for one string")]
    TooMuchText,
    #[error("the plan is invalid: output `{0}` has a string that is not in the text")]
    UnknownString(String),
    #[error("`{name}` has a negative size, {count}")]
    Negative { name: String, count: i64 },
    #[error("the inputs have not been bound")]
    NotBound,
    #[error("no run has finished, so there are no outputs")]
    NotRun,
    #[error("the plan is invalid: {0}")]
    Invalid(#[from] InvalidPlan),
    #[error("the plan is invalid: it uses buffer `{0}` while that has no memory")]
    Unallocated(String),
    #[error("the plan is invalid: it uses {wanted} elements of buffer `{buffer}`, which has {held}")]
    Overrun { buffer: String, held: usize, wanted: usize },
    #[error("the plan is invalid: it has no message for fault {0}")]
    UnknownFault(u64),
}

/// Of an allowance, each time that it proves too small.
const GROWTH: i64 = 8;

#[derive(PartialEq)]
enum Outputs {
    Missing,
    Queued,
    Ready,
}

pub struct Session<'a> {
    signature: &'a Signature,
    machine: Machine<'a>,
    /// The variables that every run starts from. Holding them keeps the inputs' memory from being reused.
    bound: Option<Variables>,
    outputs: Outputs,
    preferences: Preferences,
    prepare_time: Duration,
    matrices: Vec<MatrixProfile>,
    text: Text,
}

impl<'a> Session<'a> {
    /// `device` must have the kernels of `program` loaded.
    pub fn new(signature: &'a Signature, program: &'a Program, device: Box<dyn Device>) -> Result<Self, RunError> {
        program.validate(signature)?;
        let machine = Machine::new(program, device)?;
        Ok(Self {
            signature,
            machine,
            bound: None,
            outputs: Outputs::Missing,
            preferences: Preferences::default(),
            prepare_time: Duration::ZERO,
            matrices: Vec::new(),
            text: Text::default(),
        })
    }

    /// Takes effect at the next binding.
    pub fn prefer(&mut self, preferences: Preferences) {
        self.preferences = preferences;
    }

    /// Copies one value for each input to the device, and prepares their layout.
    pub fn bind(&mut self, inputs: &[Value]) -> Result<(), RunError> {
        let sizes = self.signature.bind_sizes(inputs).map_err(Box::new)?;
        self.bind_columns(sizes, inputs.iter().flat_map(|input| &input.columns).map(Cow::Borrowed))
    }

    /// As [`bind`](Self::bind), but the CPU uses large arrays where they lie.
    pub fn bind_owned(&mut self, inputs: Vec<Value>) -> Result<(), RunError> {
        let sizes = self.signature.bind_sizes(&inputs).map_err(Box::new)?;
        self.bind_columns(sizes, inputs.into_iter().flat_map(|input| input.columns).map(Cow::Owned))
    }

    fn bind_columns<'c>(
        &mut self,
        sizes: Vec<i64>,
        columns: impl Iterator<Item = Cow<'c, Column>>,
    ) -> Result<(), RunError> {
        let machine = &mut self.machine;
        let program = machine.program;
        (self.bound, self.outputs, machine.variables) = (None, Outputs::Missing, Variables::new(program));
        machine.clear_control()?;
        for (&register, size) in program.sizes.iter().zip(sizes) {
            machine.set(register, size);
        }
        let (places, mut columns) = (program.inputs.iter().flatten(), columns.collect::<Vec<_>>());
        let start = Instant::now();
        self.text = machine.lay_out_text(self.signature, &mut columns)?;
        for (place, column) in places.clone().zip(&columns) {
            if let Some(Place::Register(register)) = *place {
                machine.set(register, column.scalar().extend(column.get(0)));
            }
        }
        if !program.prepare.is_empty() || !program.text.is_empty() {
            self.matrices = machine.prepare(&mut columns, self.preferences)?;
            machine.device.synchronize()?;
            self.prepare_time = start.elapsed();
        }
        for (place, column) in places.zip(columns) {
            if let Some(Place::Buffer(buffer)) = *place {
                machine.load(buffer, column)?;
            }
        }
        self.bound = Some(machine.variables.clone());
        Ok(())
    }

    /// Starts a run on the inputs as they were bound. The device may still be at work when this returns, so a fault
    /// may show only in [`finish`](Self::finish).
    pub fn run(&mut self) -> Result<(), RunError> {
        let bound = self.bound.as_ref().ok_or(RunError::NotBound)?;
        let machine = &mut self.machine;
        machine.variables.registers.clone_from(&bound.registers);
        machine.variables.buffers.clone_from(&bound.buffers);
        machine.launches = 0;
        self.outputs = Outputs::Missing;
        if let Err(error) = machine.execute(&machine.program.run) {
            return self.start_again(error);
        }
        self.outputs = Outputs::Queued;
        Ok(())
    }

    /// Starts a failed run again with greater allowances, if it failed for want of them.
    fn start_again(&mut self, error: RunError) -> Result<(), RunError> {
        let (fault, mut has_grown) = (self.machine.fault.take(), false);
        for preparation in &self.machine.program.prepare {
            if let (&Preparation::Allowance { factor, fault: own }, Some(bound)) = (preparation, &mut self.bound)
                && Some(own) == fault
            {
                let factor = &mut bound.registers[factor.0 as usize];
                has_grown |= factor.checked_mul(GROWTH).map(|grown| *factor = grown).is_some();
            }
        }
        if has_grown { self.run() } else { Err(error) }
    }

    /// Waits for the last run, and reports any fault.
    pub fn finish(&mut self) -> Result<(), RunError> {
        match std::mem::replace(&mut self.outputs, Outputs::Missing) {
            Outputs::Missing => return Err(RunError::NotRun),
            Outputs::Queued => {
                if let Err(error) =
                    self.machine.execute(&self.machine.program.finish).and_then(|()| self.machine.read(&[]))
                {
                    return self.start_again(error).and_then(|()| self.finish());
                }
            }
            Outputs::Ready => {}
        }
        self.outputs = Outputs::Ready;
        Ok(())
    }

    /// Finishes the last run, and copies its outputs to the host.
    pub fn outputs(&mut self) -> Result<Vec<Value>, RunError> {
        self.finish()?;
        let outputs = self.signature.outputs.iter().zip(&self.machine.program.outputs);
        outputs.map(|(output, places)| self.fetch(output, places)).collect()
    }

    fn fetch(&mut self, output: &Output, places: &OutputPlaces) -> Result<Value, RunError> {
        let machine = &mut self.machine;
        let extent =
            |count| usize::try_from(count).map_err(|_| RunError::Negative { name: output.name.clone(), count });
        let shape = places.shape.iter().map(|expr| extent(machine.evaluate(expr))).collect::<Result<_, _>>()?;
        let mut value = Value { shape, columns: Vec::new() };
        for (&place, scalar) in places.leaves.iter().zip(output.element.leaves()) {
            let len = match (&output.element, value.columns.first()) {
                (Element::Sparse(_), None) => value.shape[0] + 1,
                (Element::Sparse(_), Some(offsets)) => offsets.get(value.shape[0]) as usize,
                _ => value.len(),
            };
            let mut column = Column::zeroed(scalar, len)
                .map_err(|cause| RunError::HostMemory { output: output.name.clone(), cause })?;
            match place {
                Place::Register(register) => match machine.variables.registers[register.0 as usize] {
                    0 => {}
                    bits => (0..len).for_each(|index| column.set(index, bits as u64)),
                },
                Place::Buffer(_) if column.is_empty() => {}
                Place::Buffer(buffer) => {
                    let address = machine.address(buffer, column.len())?;
                    machine.device.download(&mut [(address, column.bytes_mut())])?;
                }
            }
            value.columns.push(column);
        }
        self.text.resolve(&output.element, &mut value).ok_or_else(|| RunError::UnknownString(output.name.clone()))?;
        Ok(value)
    }

    /// Times `runs` runs that are queued back to back, by the device's own clock. An untimed run in front, if asked
    /// for, keeps the queue from being empty at the start.
    pub fn time(&mut self, runs: usize, lead_in: bool) -> Result<Vec<Duration>, RunError> {
        if lead_in {
            self.run()?;
        }
        let mut marks = vec![self.machine.device.mark()?];
        for _ in 0..runs {
            self.run()?;
            marks.push(self.machine.device.mark()?);
        }
        let times = self.machine.device.intervals(&marks)?;
        self.finish()?;
        Ok(times)
    }

    /// Runs once, and times each kernel.
    pub fn profile(&mut self) -> Result<Vec<KernelProfile>, RunError> {
        self.machine.profiler = Some(Profiler::new(self.machine.program));
        let ran = self.run().and_then(|()| self.finish());
        let kernels = self.machine.profiler.take().map(|profiler| profiler.finish(&mut *self.machine.device));
        ran?;
        Ok(kernels.transpose()?.unwrap_or_default())
    }

    pub fn device_name(&self) -> String {
        self.machine.device.name()
    }

    /// How long the last binding took to change the inputs' layout.
    pub fn prepare_time(&self) -> Duration {
        self.prepare_time
    }

    /// How the last binding laid out each sparse matrix.
    pub fn matrices(&self) -> &[MatrixProfile] {
        &self.matrices
    }

    /// The kernels launched by the last run.
    pub fn launches(&self) -> u64 {
        self.machine.launches
    }

    /// The most device memory held so far, beyond that of the inputs and of the last run's outputs.
    pub fn temp_bytes(&self) -> usize {
        let inputs = self.bound.iter().flat_map(|bound| bound.buffers.iter().flatten());
        let leaves = self.machine.program.outputs.iter().flat_map(|output| &output.leaves);
        let outputs = leaves.filter_map(|place| match place {
            Place::Buffer(buffer) => self.machine.variables.buffers[buffer.0 as usize].as_ref(),
            Place::Register(_) => None,
        });
        self.machine.pool.peak_beyond(inputs.chain(outputs).map(|memory| &*memory.block))
    }

    /// The most device memory that was held at once.
    pub fn peak_bytes(&self) -> usize {
        self.machine.pool.peak_beyond(std::iter::empty())
    }

    /// Counts the rounds of all loops, for another thread to watch.
    pub fn rounds(&self) -> Arc<AtomicU64> {
        self.machine.rounds.clone()
    }
}
