//! Runs an artifact that streams: opens the streamed inputs as batches, and appends each batch's rows to the output
//! files.

use gc_formats::{Batches, Report, Request};
use gc_plan::{Artifact, Signature, StreamPlan, Value};

use super::inputs::tell_notes;
use super::outputs::OutputWriters;
use super::timeout::Watchdog;
use super::{Error, RunArguments, both, progress, starts_driver, tell_device};
use crate::pruning::Pruner;
use crate::streaming::{Given, Progress, Sources, Streaming};
use crate::{DeviceChoice, RunError};

impl RunArguments {
    /// Whether to run in batches, if the artifact can. `--bench` and `--profile` need the whole inputs on the device.
    pub fn streams(&self) -> bool {
        !self.bench && !self.profile
    }

    /// Runs a stream whose device is open and has been announced.
    pub fn run_stream(&self, streaming: Streaming) -> Result<(), Error> {
        let (signature, stream) = (streaming.signature().clone(), streaming.stream().clone());
        let used = (0..signature.inputs.len()).map(|input| streaming.used(input)).collect();
        self.open_and_stream(&signature, &stream, used, None, false, || Ok(streaming))
    }

    /// Runs an artifact's stream on the GPU or the CPU.
    pub(super) fn stream_artifact(
        &self,
        artifact: &Artifact,
        stream: &StreamPlan,
        choice: DeviceChoice,
    ) -> Result<(), Error> {
        let plan = artifact.plan();
        let used = (0..plan.signature.inputs.len()).map(|input| plan.used_by_stream(input)).collect();
        let pruner = Some(Pruner::new(artifact, choice));
        self.open_and_stream(&plan.signature, stream, used, pruner, starts_driver(artifact, choice), || {
            let (streaming, name, fallback) =
                Streaming::open(artifact, stream, choice, self.memory, self.preferences())?;
            tell_device(&name, fallback);
            Ok(streaming)
        })
    }

    /// `used` has the leaves to read of each input. If `open` is slow, the inputs are opened meanwhile.
    fn open_and_stream(
        &self,
        signature: &Signature,
        stream: &StreamPlan,
        used: Vec<Vec<bool>>,
        pruner: Option<Pruner>,
        is_slow: bool,
        open: impl FnOnce() -> Result<Streaming, Error> + Send,
    ) -> Result<(), Error> {
        let (watchdog, report, output_files) =
            (Watchdog::start(self.timeout), Report::default(), self.output_files(signature));
        let request = |input: usize| self.request(signature, input, &used[input], &output_files, &report);
        let open_files = || {
            let writers = OutputWriters::new(self, signature)?;
            let (mut given, each) = self.open_stream_inputs(signature, stream, request)?;
            pruner.into_iter().for_each(|pruner| prune_whole_inputs(pruner, &mut given, &report));
            Ok((writers, (given, each)))
        };
        let ran = progress::while_reading(&report, || {
            let (mut streaming, (mut writers, (given, each))) = both(is_slow, open, open_files)?;
            let mut write = |rows: Vec<Value>| {
                stream.row_outputs.iter().zip(rows).try_for_each(|(&output, rows)| writers.append(output, rows))
            };
            let shared = streaming.start(given).map_err(|error| self.with_sources(signature, error))?;
            let (most_rows, mut progress) = (self.batch_rows.map_or(usize::MAX, usize::from), Progress::default());
            let sources = Sources { each, first_row: 0, most_rows, report: &report };
            streaming.advance_over(&shared, &mut progress, sources, &mut write)?;
            Ok((streaming.finish(&shared, progress, write)?, writers))
        });
        tell_notes(&report);
        let (rest, writers) = ran.map_err(Error::advising_more_memory)?;
        drop(watchdog);
        let mut rest = rest.iter();
        let value = |output| if stream.row_outputs.contains(&output) { None } else { rest.next() };
        writers.finish((0..signature.outputs.len()).map(value))
    }

    /// What the stream starts from, and the batches of each streamed input.
    fn open_stream_inputs<'a>(
        &self,
        signature: &Signature,
        stream: &StreamPlan,
        request: impl Fn(usize) -> Request<'a>,
    ) -> Result<(Vec<Given>, Vec<Batches<'a>>), Error> {
        let open = |&input: &usize| self.open_input(signature, input, request(input));
        let mut each = stream.inputs.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let give = |input| match stream.inputs.iter().position(|&other| other == input) {
            None => self.open_whole(signature, input, request(input)).map(Given::Whole),
            Some(at) => {
                let shape = stream.needs_shape(signature).then(|| each[at].shape()).transpose();
                shape.map(Given::Streamed).map_err(|cause| RunError::unreadable(signature, input, cause).into())
            }
        };
        let given = (0..signature.inputs.len()).map(give).collect::<Result<_, _>>()?;
        Ok((given, each))
    }
}

/// Skips row groups of the tables that are not streamed. A streamed one has a part of the stream for that.
fn prune_whole_inputs(mut pruner: Pruner, given: &mut [Given], report: &Report) {
    let whole = |given: &Given| if let Given::Whole(array) = given { Some(array.clone()) } else { None };
    let mut arrays: Vec<_> = given.iter().map(whole).collect();
    pruner.prune(&mut arrays, &[], report);
    given
        .iter_mut()
        .zip(arrays)
        .for_each(|(given, array)| array.into_iter().for_each(|array| *given = Given::Whole(array)));
}
