//! Compares devices with the interpreter on random graphs. `docs/testing.md` describes it.

mod case;
mod contest;
mod shrink;
mod trial;

use std::error::Error;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gc_random::Sample;

use crate::contest::Target;
use crate::trial::{Trial, Verdict};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Holds the CPU and the emulator to the interpreter on random graphs
#[derive(Parser)]
enum Command {
    /// Tries a range of seeds, such as 0..1000, and shrinks each failure to a case
    Run {
        #[arg(value_parser = range)]
        seeds: Range<u64>,
        /// Where the cases go
        #[arg(short, default_value = "target/random")]
        out: PathBuf,
        /// Only this device
        #[arg(long, ignore_case = true)]
        target: Option<Target>,
        /// Only name the failures
        #[arg(long)]
        no_shrink: bool,
    },
    /// Builds a range of seeds for a GPU, into a folder that `gc-gpu-check` runs
    Pack {
        #[arg(value_parser = range)]
        seeds: Range<u64>,
        folder: PathBuf,
    },
    /// Writes the graphs of the type matrix into a folder
    Matrix { folder: PathBuf },
    /// Prints the graph of a seed
    Show { seed: u64 },
    /// Tries one graph in this process
    Try(Trial),
}

fn range(text: &str) -> std::result::Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    bounds.ok_or("expected seeds such as 0..1000")
}

fn main() -> Result<ExitCode> {
    let failures = match Command::parse() {
        Command::Run { seeds, out, target, no_shrink } => {
            run(seeds.map(|seed| Trial { target, ..Trial::new(seed) }), (!no_shrink).then_some(&out))?
        }
        Command::Pack { seeds, folder } => {
            run(seeds.map(|seed| Trial { pack: Some(folder.clone()), ..Trial::new(seed) }), None)?
        }
        Command::Matrix { folder } => {
            fs::create_dir_all(&folder)?;
            gc_random::matrix::cells().iter().try_for_each(|cell| cell.write(&folder).map(drop))?;
            0
        }
        Command::Show { seed } => {
            Sample::new(seed, &[]).files.iter().for_each(|(name, text)| print!("// {name}\n{text}"));
            0
        }
        Command::Try(trial) => {
            println!("{}", gc::with_stack(|| trial.run())?);
            0
        }
    };
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Gives the number of failures.
fn run(trials: impl Iterator<Item = Trial>, cases: Option<&Path>) -> Result<usize> {
    let (mut passed, mut only_errors, mut failed) = (0, 0, 0);
    let mut trials = trials.peekable();
    while let Some(trial) = trials.next() {
        let seed = trial.seed;
        match trial.run_apart()? {
            Verdict::Passed => passed += 1,
            Verdict::OnlyErrors => only_errors += 1,
            Verdict::Failed(failure) => {
                failed += 1;
                println!("seed {seed}: {failure}");
                if let Some(folder) = cases {
                    let (trial, failure) = shrink::shrink(trial, failure)?;
                    println!("  shrunk to {}", case::write(&trial, &failure, folder)?.display());
                }
            }
        }
        if seed % 100 == 99 || trials.peek().is_none() {
            println!("up to seed {seed}: {passed} passed, {only_errors} gave only run-time errors, {failed} failed");
        }
    }
    Ok(failed)
}
