//! A [`Session`] is one host program on one device: bind its inputs, run it any number of times, and fetch its outputs.
//! The command line, the libraries and each part of a stream all run through one.
//!
//! `inputs` binds, with `prepare`, `packing`, `text`, `transfer` and `pages` to lay the inputs out on the device.
//! `machine` executes the steps, with memory from `pool` and built strings in `heap`. `outputs` and `exported` hand the results over.

mod error;
mod exported;
mod heap;
mod inputs;
mod interrupt;
mod lookahead;
mod machine;
mod outputs;
mod packing;
#[cfg(feature = "files")]
mod pages;
mod pool;
mod prepare;
mod profile;
mod text;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use gc_plan::{HostProgram, Signature, Step, Storage};

pub use self::error::RunError;
pub use self::inputs::Bindings;
use self::inputs::InputLeaves;
pub use self::interrupt::Interrupt;
use self::interrupt::InterruptPoller;
use self::machine::Machine;
pub use self::prepare::{MatrixProfile, Preferences};
pub use self::profile::KernelProfile;
use self::profile::Profiler;
use crate::{Device, Location, Stream};

#[derive(PartialEq)]
enum LastRun {
    Missing,
    Queued,
    Finished,
}

pub struct Session {
    signature: Arc<Signature>,
    input_leaves: Vec<InputLeaves>,
    /// Declared before `machine`, so that it has let go of its memory by the time that the machine frees what is
    /// unused.
    bound: Bindings,
    machine: Machine,
    last_run: LastRun,
    preferences: Preferences,
    prepare_time: Duration,
    /// How many columns the device decoded from their pages in the last binding.
    paged_columns: usize,
    /// The words that a run has for the strings that it builds.
    heap_capacity: i64,
}

impl Session {
    /// `device` must have the kernels of `program` loaded.
    pub fn new(signature: &Signature, program: &HostProgram, device: Box<dyn Device>) -> Result<Self, RunError> {
        program.validate(signature)?;
        Ok(Self {
            signature: signature.clone().into(),
            input_leaves: InputLeaves::all(&signature.inputs),
            bound: Bindings::new(program),
            machine: Machine::new(program.clone().into(), device)?,
            last_run: LastRun::Missing,
            preferences: Preferences::default(),
            prepare_time: Duration::ZERO,
            paged_columns: 0,
            heap_capacity: heap::FIRST_CAPACITY,
        })
    }

    /// Has the device start to compile the kernels that every run reaches, whatever its inputs.
    pub(crate) fn start_compiling(&mut self) {
        let (program, unknown) = (&self.machine.program, self.machine.variables.registers.iter().map(|_| None));
        let kernels = lookahead::kernels_reached(&program.run, unknown);
        self.machine.device.compile(&kernels);
    }

    /// Has the device compile every kernel, reached or not, and waits for that.
    pub fn compile_all(&mut self) {
        let kernels: Vec<_> = (0..self.machine.program.kernels.len() as u32).map(gc_plan::KernelId).collect();
        self.machine.device.compile(&kernels);
        kernels.into_iter().for_each(|kernel| _ = self.machine.device.resident_blocks(kernel));
    }

    /// Sets how the inputs that are bound from now on are laid out.
    pub fn prefer(&mut self, preferences: Preferences) {
        self.preferences = preferences;
    }

    /// Makes any later allocation fail if it would bring the session's memory above this.
    pub(crate) fn limit_memory(&mut self, bytes: u64) {
        self.machine.pool.limit = Some(bytes);
    }

    /// The bytes of device memory that the session has allocated or borrowed.
    pub(crate) fn held_bytes(&self) -> u64 {
        self.machine.pool.taken()
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Which leaves of an input the program reads.
    pub fn used(&self, input: usize) -> Vec<bool> {
        self.machine.program.used(input)
    }

    /// Whether its device decodes the pages of Parquet files.
    pub(crate) fn decodes_pages(&self) -> bool {
        self.machine.program.decoder.is_some()
    }

    /// Makes later runs ask `interrupt` every 25 ms or so, between the rounds of a loop, whether they should stop.
    pub(crate) fn interrupt_if(&mut self, interrupt: Option<Interrupt>) {
        self.machine.poller = interrupt.map(InterruptPoller::new);
    }

    /// Puts all later work in the caller's stream, or in the session's own again. All work so far must have finished.
    pub(crate) fn use_stream(&mut self, stream: Option<Stream>) {
        self.machine.stream = stream;
        self.machine.device.use_stream(stream);
    }

    /// Waits for all work so far.
    pub(crate) fn synchronize(&mut self) -> Result<(), RunError> {
        Ok(self.machine.device.synchronize()?)
    }

    /// Gives the device back the memory that nothing is using.
    pub fn trim(&mut self) -> Result<(), RunError> {
        let machine = &mut self.machine;
        machine.reclaim()?;
        Ok(machine.pool.release_idle(&mut **machine.device, |_| true)?)
    }

    /// Starts a run on the inputs as they are bound. The device may still be at work when this returns, so a fault
    /// may show only in [`finish`](Self::finish).
    pub fn run(&mut self) -> Result<(), RunError> {
        match self.machine.program.text.heap {
            Some(storage) => self.run_with_heap(storage),
            None => self.start_run().and_then(|()| self.execute_run()),
        }
        .inspect(|()| (self.last_run, self.machine.looks_ahead) = (LastRun::Queued, false))
    }

    /// Gives the machine the variables that every run starts from.
    fn start_run(&mut self) -> Result<(), RunError> {
        if !self.bound.is_complete {
            self.end_run().and_then(|()| self.complete_bindings())?;
        }
        let (machine, bound) = (&mut self.machine, &self.bound.variables);
        machine.variables.registers.clone_from(&bound.registers);
        machine.variables.buffers.clone_from(&bound.buffers);
        machine.launches = 0;
        self.last_run = LastRun::Missing;
        machine.reclaim()
    }

    fn execute_run(&mut self) -> Result<(), RunError> {
        let ran = self.machine.execute(&self.machine.program.clone().run);
        self.bound.keep_capacities(&self.machine);
        ran
    }

    /// Waits for the last run, and reports any fault.
    pub fn finish(&mut self) -> Result<(), RunError> {
        match std::mem::replace(&mut self.last_run, LastRun::Missing) {
            LastRun::Missing => return Err(RunError::NotRun),
            LastRun::Queued => {
                let (program, machine) = (self.machine.program.clone(), &mut self.machine);
                let mut work = program.finish.iter().filter(|step| !matches!(step, Step::Let(..)));
                let ends_in_wait = matches!(work.next_back(), Some(Step::Read(_)));
                machine.execute(&program.finish).and_then(|()| if ends_in_wait { Ok(()) } else { machine.wait() })?;
                self.bound.keep_buffers(machine);
            }
            LastRun::Finished => {}
        }
        self.last_run = LastRun::Finished;
        Ok(())
    }

    /// Releases the last run's memory. If that run was never finished, any fault of it is discarded.
    fn end_run(&mut self) -> Result<(), RunError> {
        let was_queued = std::mem::replace(&mut self.last_run, LastRun::Missing) == LastRun::Queued;
        let ended = if was_queued { self.machine.clear_control() } else { Ok(()) };
        self.machine.variables.buffers.fill(None);
        ended
    }

    /// Times `runs` runs that are queued back to back, by the device's own clock. With `lead_in`, an untimed run goes
    /// first, so that the device is already busy when the timing starts.
    pub fn time(&mut self, runs: usize, lead_in: bool) -> Result<Vec<Duration>, RunError> {
        if lead_in {
            self.run()?;
        }
        let mut timestamps = vec![self.machine.device.timestamp()?];
        for _ in 0..runs {
            self.run()?;
            timestamps.push(self.machine.device.timestamp()?);
        }
        let times = self.machine.device.intervals(&timestamps)?;
        self.finish()?;
        Ok(times)
    }

    /// Runs once, and times each kernel.
    pub fn profile(&mut self) -> Result<Vec<KernelProfile>, RunError> {
        self.machine.profiler = Some(Profiler::new(&self.machine.program));
        let ran = self.run().and_then(|()| self.finish());
        let kernels = self.machine.profiler.take().map(|profiler| profiler.finish(&mut **self.machine.device));
        ran?;
        Ok(kernels.transpose()?.unwrap_or_default())
    }

    pub fn device_name(&self) -> String {
        self.machine.device.name()
    }

    pub fn location(&self) -> Option<Location> {
        self.machine.device.location()
    }

    /// How long the last binding took to change the inputs' layout.
    #[cfg(feature = "command")]
    pub(crate) fn prepare_time(&self) -> Duration {
        self.prepare_time
    }

    /// How many columns the device decoded from their pages in the last binding.
    pub fn paged_columns(&self) -> usize {
        self.paged_columns
    }

    /// Sentences on how the kernels and the columns got to the device, for `--profile`.
    #[cfg(feature = "command")]
    pub(crate) fn describe_loading(&self) -> Vec<String> {
        let columns = format!("the device decoded {} column(s) from their pages", self.paged_columns);
        self.machine.device.describe_code().into_iter().chain((self.paged_columns > 0).then_some(columns)).collect()
    }

    /// How each sparse matrix is laid out.
    pub fn matrices(&self) -> &[MatrixProfile] {
        &self.bound.matrices
    }

    /// The kernels launched by the last run.
    pub fn launches(&self) -> u64 {
        self.machine.launches
    }

    /// The most device memory held so far, beyond that of the inputs and of the last run's outputs.
    pub fn temp_bytes(&self) -> usize {
        let inputs = self.bound.variables.buffers.iter().flatten();
        let leaves = self.machine.program.outputs.iter().flat_map(|output| &output.leaves);
        let outputs = leaves.filter_map(|place| match place {
            Storage::Buffer(buffer) => self.machine.variables.buffers[buffer.0 as usize].as_ref(),
            Storage::Register(_) => None,
        });
        self.machine.pool.peak_beyond(inputs.chain(outputs).map(|memory| &*memory.block))
    }

    /// The most device memory that was held at once.
    pub fn peak_bytes(&self) -> usize {
        self.machine.pool.peak_beyond(std::iter::empty()) + self.machine.pool.borrowed
    }

    /// Counts the rounds of all loops, for another thread to watch.
    pub fn rounds(&self) -> Arc<AtomicU64> {
        self.machine.rounds.clone()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Work that is under way may be reading borrowed memory.
        if self.last_run == LastRun::Queued {
            drop(self.synchronize());
        }
    }
}
