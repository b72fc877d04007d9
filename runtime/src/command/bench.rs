//! `--bench`, which times repeated runs and prints a line of JSON, and the tables that `--profile` prints.

use std::io::Write;
use std::time::Duration;

use super::{Error, print};
use crate::{FormatShare, KernelProfile, MatrixProfile, Session};

/// Runs are repeated for about this long.
const USUAL_TIME: Duration = Duration::from_millis(100);
/// Slow runs are repeated for up to this long, to reach [`ENOUGH_RUNS`].
const LONGEST_TIME: Duration = Duration::from_secs(1);
const ENOUGH_RUNS: u128 = 10;
const MOST_RUNS: u128 = 1000;

#[derive(Default, serde::Serialize)]
pub struct Bench {
    device: String,
    prepare_ms: f64,
    median_ms: f64,
    min_ms: f64,
    launches: u64,
    temp_bytes: usize,
    runs: usize,
    peak_bytes: usize,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl Bench {
    /// Times runs after a first one, which was the warm-up. `sample` is as [`Session::time`].
    pub fn measure(
        device: &str,
        first_run: Duration,
        mut sample: impl FnMut(usize, bool) -> Result<Vec<Duration>, Error>,
    ) -> Result<Self, Error> {
        let mut times = sample(1, first_run < USUAL_TIME)?;
        let runs_within = |time: Duration| time.as_nanos() / times[0].as_nanos().max(1);
        let runs = runs_within(USUAL_TIME).max(runs_within(LONGEST_TIME).min(ENOUGH_RUNS)).min(MOST_RUNS) as usize;
        if runs > 1 {
            times = sample(runs, times[0] < USUAL_TIME)?;
        }
        times.sort();
        let runs = times.len();
        let median_ms = milliseconds((times[(runs - 1) / 2] + times[runs / 2]) / 2);
        Ok(Self { device: device.to_owned(), median_ms, min_ms: milliseconds(times[0]), runs, ..Self::default() })
    }

    pub fn of_session(session: &mut Session, first_run: Duration) -> Result<Self, Error> {
        let times = Self::measure(&session.device_name(), first_run, |runs, lead_in| Ok(session.time(runs, lead_in)?))?;
        let prepare_ms = milliseconds(session.prepare_time());
        Ok(Self {
            prepare_ms,
            launches: session.launches(),
            temp_bytes: session.temp_bytes(),
            peak_bytes: session.peak_bytes(),
            ..times
        })
    }

    pub fn print(&self) -> Result<(), Error> {
        print(|out| {
            serde_json::to_writer(&mut *out, self)?;
            writeln!(out)
        })
    }
}

pub fn profile_table(kernels: &[KernelProfile]) -> String {
    let total = KernelProfile {
        name: "total".to_owned(),
        launches: kernels.iter().map(|kernel| kernel.launches).sum(),
        time: kernels.iter().map(|kernel| kernel.time).sum(),
        bytes: kernels.iter().map(|kernel| kernel.bytes).fold(0, u64::saturating_add),
    };
    let width = kernels.iter().map(|kernel| kernel.name.len()).fold("kernel".len(), usize::max);
    let row = |KernelProfile { name, launches, time, bytes }: &KernelProfile| {
        let bandwidth = *bytes as f64 / time.as_nanos().max(1) as f64;
        format!("\n{name:width$}  {launches:>8}  {:>12.4}  {bytes:>14}  {bandwidth:>16.1}", milliseconds(*time))
    };
    let rows: String = kernels.iter().chain([&total]).map(row).collect();
    format!("{:width$}  launches     time (ms)           bytes  bandwidth (GB/s){rows}", "kernel")
}

pub fn cocktail_tables(matrices: &[MatrixProfile]) -> String {
    let row = |FormatShare { format, rows, entries, padding, bytes }: &FormatShare| {
        format!("\n{format:9}  {rows:>10}  {entries:>12}  {padding:>12}  {bytes:>14}")
    };
    let table = |MatrixProfile { name, shares }: &MatrixProfile| {
        let rows: String = shares.iter().map(row).collect();
        format!("\n\nmatrix {name}\nformat           rows       entries       padding           bytes{rows}")
    };
    matrices.iter().map(table).collect()
}
