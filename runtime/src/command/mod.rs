//! The run command, which `gc-run` and `gc run` share.
//!
//! It checks the arguments against the graph's signature, reads the inputs, runs them whole in a `Session` or in
//! batches as a stream, and then saves and prints the outputs. Each `run_` method does all of that for one kind of
//! device.

mod arguments;
mod bench;
mod console;
mod error;
mod given;
mod inputs;
mod outputs;
mod process;
mod progress;
mod schema;
mod stream;
mod timeline;
mod timeout;
mod whole;

use std::time::Instant;
use std::{panic, thread};

use gc_plan::{Artifact, HostProgram, Signature, Value};

pub use self::arguments::RunArguments;
use self::bench::Bench;
use self::console::tell;
pub use self::console::{print, print_completions};
pub use self::error::{Error, exit};
pub use self::given::InputArguments;
pub use self::process::set_up_process;
pub use self::schema::SchemaArguments;
use self::timeout::Watchdog;
use self::whole::WholeRun;
use crate::{Device, DeviceChoice, GpuError, Preferences};

fn tell_device(name: &str, fallback: Option<GpuError>) {
    match fallback {
        Some(reason) => tell(format_args!("device: {name}, not the GPU: {reason}")),
        None => tell(format_args!("device: {name}")),
    }
}

/// Whether opening this artifact waits for a GPU's driver, which takes a quarter of a second to start.
fn starts_driver(artifact: &Artifact, choice: DeviceChoice) -> bool {
    choice != DeviceChoice::Cpu && artifact.ptx().is_some() && crate::cuda::has_driver()
}

/// Opens a device and the inputs: `at_once`, or else in turn. An error of the device comes first.
fn both<D: Send, I>(
    at_once: bool,
    device: impl FnOnce() -> Result<D, Error> + Send,
    inputs: impl FnOnce() -> Result<I, Error>,
) -> Result<(D, I), Error> {
    if !at_once {
        return Ok((device()?, inputs()?));
    }
    thread::scope(|scope| {
        let (device, inputs) = (scope.spawn(device), inputs());
        Ok((device.join().unwrap_or_else(|bug| panic::resume_unwind(bug))?, inputs?))
    })
}

impl RunArguments {
    /// Runs an artifact on the GPU or the CPU.
    pub fn run_artifact(&self, artifact: &Artifact, choice: DeviceChoice) -> Result<(), Error> {
        let signature = &artifact.plan().signature;
        self.check(signature)?;
        if let Some(stream) = artifact.plan().stream.as_ref().filter(|_| self.streams()) {
            return self.stream_artifact(artifact, stream, choice);
        }
        WholeRun::new(self, signature).on_choice(artifact, choice).map_err(Error::advising_to_stream)
    }

    /// Runs a program on a device that already has its kernels, such as the emulator.
    pub fn run_program(
        &self,
        signature: &Signature,
        program: &HostProgram,
        device: Box<dyn Device>,
    ) -> Result<(), Error> {
        self.check(signature)?;
        WholeRun::new(self, signature).on_device(program, device).map_err(Error::advising_to_stream)
    }

    /// Runs a function from the inputs and their sizes to the outputs, such as the interpreter.
    pub fn run_function<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        signature: &Signature,
        device: &str,
        mut function: impl FnMut(&[Value], &[i64]) -> Result<Vec<Value>, E>,
    ) -> Result<(), Error> {
        self.check(signature)?;
        tell_device(device, None);
        let watchdog = Watchdog::start(self.timeout);
        let (inputs, sizes) = self.inputs(signature)?;
        let mut call = || function(&inputs, &sizes).map_err(|cause| Error::Function(cause.into()));
        let start = Instant::now();
        let outputs = call()?;
        let mut time = |_| {
            let start = Instant::now();
            call().map(|_| start.elapsed())
        };
        let bench =
            self.bench.then(|| Bench::measure(device, start.elapsed(), |runs, _| (0..runs).map(&mut time).collect()));
        let bench = bench.transpose()?;
        drop(watchdog);
        self.write_outputs(signature, &outputs)?;
        if self.profile {
            tell(format_args!("note: the {device} has no kernels to profile"));
        }
        bench.map_or(Ok(()), |bench| bench.print())
    }

    /// Ends the process when `--timeout` has passed, unless it is dropped before.
    pub fn watchdog(&self, work: String) -> impl Sized + use<> {
        Watchdog::over(work, self.timeout)
    }

    pub fn preferences(&self) -> Preferences {
        Preferences { is_reused: self.bench || self.profile, sparse_format: self.sparse_format, no_pack: self.no_pack }
    }

    /// Checks the names and files in the arguments, so that a wrong call fails before any work is done.
    pub fn check(&self, signature: &Signature) -> Result<(), Error> {
        self.check_input_names(signature)?;
        self.saved_outputs(signature).map(drop)
    }
}
