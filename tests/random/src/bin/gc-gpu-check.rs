//! Checks artifacts that were built elsewhere, many in one process. It links no LLVM.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, thread};

use clap::{Parser, ValueEnum};
use gc_plan::Artifact;
use gc_random::{Data, Reference, Sample, matrix};
use gc_run::{DeviceChoice, Session};
use gc_tests::Case;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Checks the artifacts of `tests/gpu/pack.sh`
#[derive(Parser)]
struct Arguments {
    check: Check,
    #[arg(required = true)]
    artifacts: Vec<PathBuf>,
    #[arg(long, default_value = "gpu")]
    device: DeviceChoice,
    /// Runs of each random graph, each larger than the last
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=6))]
    runs: u8,
    /// Artifacts to check at once
    #[arg(long, default_value_t = 1)]
    jobs: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// Only compiles each artifact's kernels, which leaves their machine code in the driver's cache
    Load,
    /// Random graphs, against the interpreter
    Random,
    /// The type matrix, against the interpreter
    Matrix,
    /// Conformance cases, in every layout. Each lies beside its artifact, as NAME.ron
    Cases,
    /// Graphs whose one input is a size, for the same bits in 1000 runs
    Repeat,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let _context = gc_run::hold_gpu(arguments.device);
    let fails = |folder: &&PathBuf| {
        let verdict = arguments.check(folder).inspect(|verdict| println!("{}: {verdict}", folder.display()));
        verdict.inspect_err(|error| println!("{}: FAILED: {error}", folder.display())).is_err()
    };
    // Threads of their own, since a session needs the global pool's.
    let next = AtomicUsize::new(0);
    let work = || iter::from_fn(|| arguments.artifacts.get(next.fetch_add(1, Ordering::Relaxed))).filter(fails).count();
    let failures: usize = thread::scope(|scope| {
        let jobs: Vec<_> = (0..arguments.jobs).map(|_| scope.spawn(work)).collect();
        jobs.into_iter().map(|job| job.join().expect("a check does not panic")).sum()
    });
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Arguments {
    fn check(&self, folder: &Path) -> Result<String> {
        let artifact = Artifact::load(folder)?;
        let (plan, opened) = (artifact.plan(), gc_run::open(&artifact, self.device)?);
        let (signature, mut session) = (&plan.signature, Session::new(&plan.signature, opened.program, opened.device)?);
        match self.check {
            Check::Load => {
                session.compile_all();
                return Ok("loaded".into());
            }
            Check::Random => {
                let seed = plan.name.strip_prefix("random_").ok_or("this is no random graph")?.parse()?;
                let (sample, sources) = (Sample::new(seed, &[]), tempfile::tempdir()?);
                let (graph, mut has_values) = (Reference::graph(&sample.write(sources.path())?)?, false);
                for run in 0..self.runs.into() {
                    let reference = Reference::new(&graph, signature, Data::new(seed, run, sample.most_size));
                    reference.judge(&sample, signature, &mut session).map_err(|cause| format!("run {run}: {cause}"))?;
                    has_values |= reference.outcome.is_ok();
                }
                if !has_values {
                    return Ok("gave only run-time errors".into());
                }
            }
            Check::Matrix => {
                let cell = matrix::cells().into_iter().find(|cell| cell.name == plan.name);
                let (cell, layouts) =
                    (cell.ok_or("this is no graph of the type matrix")?, gc_tests::layouts(opened.program));
                cell.judge(signature, &mut session, &layouts, &matrix::RUNS)?;
            }
            Check::Cases => {
                let mut case = Case::read(&folder.with_extension("ron"))?;
                case.runs.retain(|run| !run.large);
                let open = || Ok(gc_run::open(&artifact, self.device)?.device);
                let problems = case.judge_program(signature, opened.program, false, open);
                problems.into_iter().next().map_or(Ok(()), Err)?;
            }
            Check::Repeat => gc_random::repeat(&mut session, 1 << 24, 1000)?,
        }
        Ok("passed".into())
    }
}
