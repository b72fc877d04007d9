//! Runs a program on whole inputs. They are read while a GPU's driver starts.

use std::io::Write;
use std::time::Instant;

use gc_formats::Report;
use gc_plan::{Artifact, HostProgram, Shortage, Signature};
use rayon::prelude::*;

use super::bench::{self, Bench};
use super::inputs::tell_notes;
use super::timeline::Timeline;
use super::timeout::Watchdog;
use super::{Error, RunArguments, both, print, progress, starts_driver, tell, tell_device};
use crate::pruning::Pruner;
use crate::{Array, Device, DeviceChoice, Opened, RunError, Session};

/// One run of the command.
pub(super) struct WholeRun<'a> {
    arguments: &'a RunArguments,
    signature: &'a Signature,
    report: Report,
    timeline: Timeline,
}

impl<'a> WholeRun<'a> {
    pub fn new(arguments: &'a RunArguments, signature: &'a Signature) -> Self {
        Self { arguments, signature, report: Report::default(), timeline: Timeline::new("get the artifact") }
    }

    pub fn on_choice(self, artifact: &Artifact, choice: DeviceChoice) -> Result<(), Error> {
        self.run(|this| {
            let open = || {
                let Opened { device, program, fallback } =
                    this.timeline.phase("start the device", || crate::open(artifact, choice))?;
                tell_device(&device.name(), fallback);
                Ok::<_, Error>((device, program))
            };
            // `--bench` times all the rows.
            let pruner = (!this.arguments.bench).then(|| Pruner::new(artifact, choice));
            let (programs, is_slow) = (Vec::from_iter(artifact.plan().programs()), starts_driver(artifact, choice));
            let open_inputs = || {
                let inputs = this.open_inputs(&programs, pruner)?;
                if let Some((gpu, _)) = artifact.ptx().filter(|_| is_slow) {
                    this.read_ahead(&gpu.program, &inputs);
                }
                Ok(inputs)
            };
            let ((device, program), inputs) = both(is_slow, open, open_inputs)?;
            this.bind(program, device, inputs)
        })
    }

    pub fn on_device(self, program: &HostProgram, device: Box<dyn Device>) -> Result<(), Error> {
        tell_device(&device.name(), None);
        self.run(|this| this.bind(program, device, this.open_inputs(&[program], None)?))
    }

    /// Opens the inputs for any of these programs, and prunes them.
    fn open_inputs(&self, programs: &[&HostProgram], pruner: Option<Pruner>) -> Result<Vec<Array>, Error> {
        let open = || self.arguments.open_used(self.signature, programs, &self.report);
        let inputs = self.timeline.phase("open the inputs", open)?;
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        if let Some(mut pruner) = pruner.filter(|_| inputs.iter().flatten().any(|it| it.file_table().is_some())) {
            self.timeline.phase("prune row groups", || pruner.prune(&mut inputs, &[], &self.report));
        }
        Ok(inputs.into_iter().flatten().collect())
    }

    /// Does the host's part in loading the tables that are still in their files.
    fn read_ahead(&self, program: &HostProgram, inputs: &[Array]) {
        let tables: Vec<_> = (0..).zip(inputs).filter_map(|(index, it)| Some((index, it.file_table()?))).collect();
        if !tables.is_empty() {
            let read = || tables.par_iter().for_each(|(index, whole)| whole.table.read_ahead(&program.used(*index)));
            self.timeline.phase("read ahead", read);
        }
    }

    fn bind(&self, program: &HostProgram, mut device: Box<dyn Device>, inputs: Vec<Array>) -> Result<Session, Error> {
        let memory = self.arguments.memory;
        let available = memory.unwrap_or(u64::MAX).min(device.free_memory().map_err(RunError::from)?);
        let mut session = Session::new(self.signature, program, device)?;
        session.prefer(self.arguments.preferences());
        memory.into_iter().for_each(|bytes| session.limit_memory(bytes));
        session.start_compiling();
        let leaves = inputs.iter().flat_map(|input| &input.leaves).zip(program.inputs.iter().flatten());
        let used = leaves.filter(|(_, place)| place.is_some());
        let needed = used.map(|(leaf, _)| leaf.len() as u128 * leaf.scalar().bytes() as u128).sum();
        let too_much = Error::TooMuchData(Shortage { needed, available });
        match self.timeline.phase("load the inputs", || session.rebind(inputs.into_iter().enumerate())) {
            // Packing may shrink the inputs, so they count as too large only once binding them has been tried.
            Err(error) if error.is_out_of_memory() && needed > available.into() => Err(too_much),
            Err(error) => Err(self.arguments.with_sources(self.signature, error)),
            Ok(()) if session.held_bytes() > available => Err(too_much),
            Ok(()) => Ok(session),
        }
    }

    /// Runs the session that `bind` gives, and writes its outputs.
    fn run(self, bind: impl FnOnce(&Self) -> Result<Session, Error>) -> Result<(), Error> {
        let (arguments, watchdog) = (self.arguments, Watchdog::start(self.arguments.timeout));
        let session = progress::while_reading(&self.report, || bind(&self));
        tell_notes(&self.report);
        let (mut session, timeline, start) = (session?, self.timeline, Instant::now());
        timeline.phase("first run", || {
            progress::while_looping(&session.rounds(), || session.run().and_then(|()| session.finish()))
        })?;
        let first_run = start.elapsed();

        let profile =
            arguments.profile.then(|| timeline.phase("time the kernels", || session.profile())).transpose()?;
        let bench = arguments.bench.then(|| Bench::of_session(&mut session, first_run)).transpose()?;
        drop(watchdog);
        if arguments.wants_outputs() {
            timeline.phase("write the outputs", || arguments.write_outputs(self.signature, &session.outputs()?))?;
        }
        if let Some(kernels) = profile {
            let table = bench::profile_table(&kernels) + &bench::cocktail_tables(session.matrices());
            let notes = session.describe_loading().into_iter().map(|note| format!("\n{note}")).collect::<String>();
            timeline.phase("close the device", || drop(session));
            tell(format_args!("{}{notes}", timeline.table()));
            // With `--json`, standard output holds nothing but JSON.
            if arguments.json { tell(format_args!("{table}")) } else { print(|out| writeln!(out, "{table}"))? }
        }
        bench.map_or(Ok(()), |bench| bench.print())
    }
}
