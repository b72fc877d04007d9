//! The run command, which `gc-run` and `gc run` share.
//!
//! It checks the arguments against the graph's signature, reads the inputs, runs them whole in a `Session` or in
//! batches as a stream, and then saves and prints the outputs. Each `run_` method does all of that for one kind of
//! device.

mod arguments;
mod bench;
mod console;
mod error;
mod inputs;
mod outputs;
mod progress;
mod schema;
mod stream;
mod timeout;

use std::io::Write;
use std::time::Instant;

use gc_plan::{Artifact, HostProgram, Shortage, Signature, Value};

pub use self::arguments::RunArguments;
use self::bench::Bench;
use self::console::tell;
pub use self::console::{print, print_completions, silence_caught_panics, survive_file_size_limit};
pub use self::error::{Error, exit};
pub use self::schema::SchemaArguments;
use self::timeout::Watchdog;
use crate::streaming::Streaming;
use crate::{Device, DeviceChoice, GpuError, Opened, Preferences, RunError, Session};

fn tell_device(name: &str, fallback: Option<GpuError>) {
    match fallback {
        Some(reason) => tell(format_args!("device: {name}, not the GPU: {reason}")),
        None => tell(format_args!("device: {name}")),
    }
}

impl RunArguments {
    /// Runs an artifact on the GPU or the CPU.
    pub fn run_artifact(&self, artifact: &Artifact, choice: DeviceChoice) -> Result<(), Error> {
        let signature = &artifact.plan().signature;
        self.check(signature)?;
        if let Some(stream) = artifact.plan().stream.as_ref().filter(|_| self.streams()) {
            let (streaming, name, fallback) =
                Streaming::open(artifact, stream, choice, self.memory, self.preferences())?;
            tell_device(&name, fallback);
            return self.run_stream(streaming);
        }
        let Opened { device, program, fallback } = crate::open(artifact, choice)?;
        tell_device(&device.name(), fallback);
        self.run_whole(signature, program, device).map_err(Error::advising_to_stream)
    }

    /// Runs a program on a device that already has its kernels, such as the emulator.
    pub fn run_program(
        &self,
        signature: &Signature,
        program: &HostProgram,
        device: Box<dyn Device>,
    ) -> Result<(), Error> {
        self.check(signature)?;
        tell_device(&device.name(), None);
        self.run_whole(signature, program, device).map_err(Error::advising_to_stream)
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

    fn run_whole(
        &self,
        signature: &Signature,
        program: &HostProgram,
        mut device: Box<dyn Device>,
    ) -> Result<(), Error> {
        let watchdog = Watchdog::start(self.timeout);
        let available = self.memory.unwrap_or(u64::MAX).min(device.free_memory().map_err(RunError::from)?);
        let mut session = Session::new(signature, program, device)?;
        session.prefer(self.preferences());
        self.memory.into_iter().for_each(|bytes| session.limit_memory(bytes));
        let (inputs, _) = self.read_inputs(signature, Some(program))?;
        let columns = inputs.iter().flat_map(|input| &input.columns).zip(program.inputs.iter().flatten());
        let needed = columns.filter(|(_, place)| place.is_some()).map(|(column, _)| column.bytes().len() as u128).sum();
        let too_much = Error::TooMuchData(Shortage { needed, available });
        match session.bind_owned(inputs) {
            // Packing may shrink the inputs, so they count as too large only once binding them has been tried.
            Err(error) if error.is_out_of_memory() && needed > available.into() => return Err(too_much),
            Ok(()) if session.held_bytes() > available => return Err(too_much),
            bound => bound?,
        }
        let start = Instant::now();
        progress::while_looping(&session.rounds(), || session.run().and_then(|()| session.finish()))?;
        let first_run = start.elapsed();

        let profile = self.profile.then(|| session.profile()).transpose()?;
        let bench = self.bench.then(|| Bench::of_session(&mut session, first_run)).transpose()?;
        drop(watchdog);
        if self.wants_outputs() {
            self.write_outputs(signature, &session.outputs()?)?;
        }
        match profile.map(|kernels| bench::profile_table(&kernels) + &bench::cocktail_tables(session.matrices())) {
            // With `--json`, standard output holds nothing but JSON.
            Some(table) if self.json => tell(format_args!("{table}")),
            Some(table) => print(|out| writeln!(out, "{table}"))?,
            None => {}
        }
        bench.map_or(Ok(()), |bench| bench.print())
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
