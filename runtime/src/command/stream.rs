//! Runs an artifact that streams: opens the streamed inputs as batches, and appends each batch's rows to the output
//! files.

use gc_formats::Report;
use gc_plan::Value;

use super::inputs::tell_notes;
use super::outputs::OutputWriters;
use super::timeout::Watchdog;
use super::{Error, RunArguments, progress};
use crate::RunError;
use crate::streaming::{Given, Progress, Sources, Streaming};

impl RunArguments {
    /// Whether to run in batches, if the artifact can. `--bench` and `--profile` need the whole inputs on the device.
    pub fn streams(&self) -> bool {
        !self.bench && !self.profile
    }

    /// Runs a stream whose device is open and has been announced.
    pub fn run_stream(&self, mut streaming: Streaming) -> Result<(), Error> {
        let (watchdog, signature, report) =
            (Watchdog::start(self.timeout), streaming.signature().clone(), Report::default());
        let (mut writers, row_outputs) =
            (OutputWriters::new(self, &signature)?, streaming.stream().row_outputs.clone());
        let write = |rows| row_outputs.iter().zip(rows).try_for_each(|(&output, rows)| writers.append(output, rows));
        let rest = progress::while_reading(&report, || self.stream(&mut streaming, &report, write));
        tell_notes(&report);
        let rest = rest.map_err(Error::advising_more_memory)?;
        drop(watchdog);
        let mut rest = rest.iter();
        let value = |output| if row_outputs.contains(&output) { None } else { rest.next() };
        writers.finish((0..signature.outputs.len()).map(value))
    }

    /// Runs all batches, passing the rows of the row-wise outputs to `write`. Returns the other outputs.
    fn stream(
        &self,
        streaming: &mut Streaming,
        report: &Report,
        mut write: impl FnMut(Vec<Value>) -> Result<(), Error>,
    ) -> Result<Vec<Value>, Error> {
        let (signature, stream) = (&streaming.signature().clone(), streaming.stream().clone());
        let used: Vec<_> = (0..signature.inputs.len()).map(|input| streaming.used(input)).collect();
        let output_files = self.output_files(signature);
        let request = |input: usize| self.request(signature, input, &used[input], &output_files, report);
        let open = |&input: &usize| self.open_input(signature, input, request(input));
        let mut each = stream.inputs.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let give = |input| match stream.inputs.iter().position(|&other| other == input) {
            None => self.read_input(signature, input, request(input)).map(Given::Whole),
            Some(at) => {
                let shape = stream.needs_shape(signature).then(|| each[at].shape()).transpose();
                shape.map(Given::Streamed).map_err(|cause| RunError::unreadable(signature, input, cause).into())
            }
        };
        let given = (0..signature.inputs.len()).map(give).collect::<Result<_, _>>()?;
        let shared = streaming.start(given).map_err(|error| self.with_sources(signature, error))?;
        let (most_rows, mut progress) = (self.batch_rows.map_or(usize::MAX, usize::from), Progress::default());
        streaming.advance_over(
            &shared,
            &mut progress,
            Sources { each, first_row: 0, most_rows, report },
            &mut write,
        )?;
        streaming.finish(&shared, progress, write)
    }
}
