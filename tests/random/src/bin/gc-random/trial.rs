//! One graph on its devices. It runs in a process of its own, so that a crash or a hang is a failure like any other.

use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fmt, thread};

use clap::ValueEnum;
use gc::{Fusion, Graph, Options};
use gc_random::{Data, Reference, Sample};

use itertools::Itertools;

use crate::Result;
use crate::contest::{Contest, Target};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Default, clap::Args)]
pub struct Trial {
    pub seed: u64,
    /// Sites of the graph to leave plain
    #[arg(long, value_delimiter = ',')]
    pub mute: Vec<u64>,
    /// Only this device
    #[arg(long, ignore_case = true)]
    pub target: Option<Target>,
    /// Only this run
    #[arg(long)]
    pub run: Option<usize>,
    /// That run's n, m, h, w and k
    #[arg(long, value_delimiter = ',')]
    pub sizes: Vec<usize>,
    /// Only build it for a GPU, into this folder
    #[arg(long)]
    pub pack: Option<PathBuf>,
}

pub enum Verdict {
    Passed,
    /// The devices did as they should, but gave no values to compare.
    OnlyErrors,
    Failed(Failure),
}

pub struct Failure {
    /// Missing if the graph did not build.
    pub place: Option<(Target, usize)>,
    pub message: String,
}

impl Failure {
    /// What a smaller graph must share to count as the same failure: the first word.
    pub fn kind(&self) -> &str {
        self.message.split(':').next().unwrap_or_default()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.place {
            Some((target, run)) => write!(f, "{target:?}, run {run}: {}", self.message),
            None => write!(f, "{}", self.message),
        }
    }
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn sample(&self) -> Sample {
        Sample::new(self.seed, &self.mute)
    }

    pub fn fusion(&self) -> Fusion {
        if self.seed % 8 == 7 { Fusion::Off } else { Fusion::On }
    }

    pub fn data(&self, sample: &Sample, run: usize) -> Data {
        let data = Data::new(self.seed, run, sample.most_size);
        Data { sizes: self.sizes.clone().try_into().unwrap_or(data.sizes), ..data }
    }

    pub fn arch(&self) -> u32 {
        [70, 90].get(self.seed as usize % 9).copied().unwrap_or(gc::DEFAULT_ARCH)
    }

    /// The parts of a stream take long to build, so most graphs stream only on the interpreter.
    fn targets(&self) -> Vec<Target> {
        let streamed = [Target::StreamedCpu, Target::StreamedEmulator].get(self.seed as usize % 41).copied();
        let all = [Target::Streamed, Target::Cpu, Target::Emulator].into_iter().chain(streamed);
        self.target.map_or(all.collect(), |target| vec![target])
    }

    /// Large runs are slow, and so rare.
    fn runs(&self) -> Vec<usize> {
        let count = 3 + [11, 11 * 7].iter().filter(|&&period| self.seed.is_multiple_of(period)).count();
        self.run.map_or((0..count).collect(), |run| vec![run])
    }

    /// Prints each device and run as it starts, and gives the verdict's line.
    pub fn run(&self) -> Result<String> {
        thread::spawn(|| {
            thread::sleep(PATIENCE);
            eprintln!("no end after {PATIENCE:?}");
            process::exit(1)
        });
        let (sample, folder) = (self.sample(), tempfile::tempdir()?);
        let path = sample.write(folder.path())?;
        let graph = match Graph::check(&path, &[]) {
            Ok(graph) => graph,
            Err(error) => return Ok(format!("refused: {}", error.to_string().lines().next().unwrap_or_default())),
        };
        if let Some(folder) = &self.pack {
            let options = Options { ptx: Some(self.arch()), cpu: false, fusion: self.fusion(), ..Options::default() };
            graph.build(&options)?.save(&folder.join(self.seed.to_string()))?;
            return Ok("passed".into());
        }
        let checked = Reference::graph(&path)?;
        let reference = |run| (run, Reference::new(&checked, graph.signature(), self.data(&sample, run)));
        let references = self.runs().into_iter().map(reference).collect_vec();
        let contest = Contest { trial: self, sample, graph, references };
        for target in self.targets() {
            println!("{target:?} {}", contest.references[0].0);
            if let Err(difference) = contest.run(target)? {
                return Ok(difference.replace('\n', " "));
            }
        }
        let has_values = contest.references.iter().any(|(_, reference)| reference.outcome.is_ok());
        Ok(if has_values { "passed" } else { "only errors" }.into())
    }

    pub fn run_apart(&self) -> Result<Verdict> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["try", &self.seed.to_string()]);
        command.args(self.mute.iter().map(|site| format!("--mute={site}")));
        command.args(self.sizes.iter().map(|size| format!("--sizes={size}")));
        command.args(self.target.map(|target| format!("--target={target:?}")));
        command.args(self.run.map(|run| format!("--run={run}")));
        command.args(self.pack.iter().flat_map(|folder| ["--pack".as_ref(), folder.as_os_str()]));
        let output = command.output()?;
        let (lines, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let place = lines.lines().rev().find_map(|line| {
            let (target, run) = line.split_once(' ')?;
            Some((Target::from_str(target, true).ok()?, run.parse().ok()?))
        });
        let message = match lines.lines().last().filter(|_| output.status.success()) {
            Some("passed") => return Ok(Verdict::Passed),
            Some("only errors") => return Ok(Verdict::OnlyErrors),
            Some(message) => message.into(),
            None => format!("crashed: {}: {:.400}", output.status, errors.split_whitespace().join(" ")),
        };
        Ok(Verdict::Failed(Failure { place, message }))
    }
}
