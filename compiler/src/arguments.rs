//! The command line of `gc`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use gc::{Device, Fusion};
use gc_codegen::toolchain::Toolchain;
use gc_run::command::{InputArguments, RunArguments, SchemaArguments};

/// Compiles dataflow graphs of array operations to PTX, ahead of time
#[derive(Parser)]
#[command(
    name = "gc",
    version,
    after_help = "\
Examples:
  gc run graphs/dot.ron xs=[1,2,3] ys=[4,5,6]
  gc build graphs/dot.ron && gc-run build/dot xs=xs.npy ys=ys.npy
  gc explain graphs/dot.ron"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compiles a graph to an artifact that `gc-run` runs. Needs no GPU and no CUDA toolkit
    #[command(after_help = "\
Examples:
  gc build graphs/dot.ron
  gc build graphs/dot.ron -o dot-hopper --target ptx --arch sm_90 --assemble sm_90")]
    Build(Build),
    /// Checks a graph, and prints the types of its inputs and outputs
    #[command(after_help = "\
Examples:
  gc check graphs/dot.ron")]
    Check {
        #[command(flatten)]
        graph: Source,
        /// Print all that a build depends on instead, as a key for a cache
        #[arg(long, hide = true)]
        key: bool,
    },
    /// Shows which nodes become which kernel, what each reads and writes, and why arrays are stored
    #[command(after_help = "\
Examples:
  gc explain graphs/dot.ron
  gc explain graphs/dot.ron --format dot | dot -Tsvg > dot.svg
  gc explain graphs/dot.ron --ir")]
    Explain(Explain),
    /// Compiles a graph and runs it, keeping no artifact
    #[command(after_help = "\
Examples:
  gc run graphs/dot.ron xs=[1,2,3] ys=[4,5,6] --json
  gc run graphs/dot.ron --inputs data -o results
  gc run graphs/dot.ron --output products
  gc run graphs/dot.ron --trace products --trap-nan")]
    Run(Box<Run>),
    /// Runs the tests in the `// run:` and `// gives:` comments at the top of each graph
    #[command(after_help = "\
Examples:
  gc test tests
  gc test dot.ron --device emulator --snapshots")]
    Test(Test),
    /// Lays graphs out in the usual way, and keeps their comments
    #[command(after_help = "\
Examples:
  gc fmt graphs
  gc fmt --check dot.ron")]
    Fmt(Fmt),
    /// Serves an editor by the Language Server Protocol, on standard input and output
    #[command(after_help = "\
Examples:
  gc lsp")]
    Lsp {
        /// Many editors pass this
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Prints the graph of a SQL query, to read, keep or edit
    #[command(after_help = "\
Examples:
  gc sql query.sql --inputs data > query.ron
  gc sql query.sql sales=2024/sales.csv")]
    Sql {
        /// The query's file
        #[arg(value_name = "QUERY.sql")]
        query: PathBuf,
        #[command(flatten)]
        tables: InputArguments,
    },
    /// Prints the input type of a data file or a table's folder, ready to paste into a graph
    #[command(after_help = "\
Examples:
  gc schema sales.csv
  gc schema 'events/year=*/*.parquet'")]
    Schema(SchemaArguments),
    /// Prints a script that completes this program's arguments in a shell
    #[command(after_help = "\
Examples:
  source <(gc completions bash)
  gc completions zsh > _gc")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Source {
    /// The graph's file, or a SQL query's, or - for a graph on standard input
    #[arg(value_name = "GRAPH.ron")]
    pub path: PathBuf,
    /// For a SQL query: the folder whose files give the tables' types and sizes
    #[arg(long = "inputs", value_name = "DIR")]
    pub input_folder: Option<PathBuf>,
}

#[derive(Args)]
pub struct Fuse {
    /// Give each node a kernel of its own, and store every array
    #[arg(long)]
    no_fuse: bool,
}

impl Fuse {
    pub fn fusion(&self) -> Fusion {
        if self.no_fuse { Fusion::Off } else { Fusion::On }
    }
}

#[derive(Args)]
pub struct StreamOption {
    /// Split the graph along this input's first axis, so that it can be read in batches
    #[arg(long = "stream", value_name = "INPUT")]
    pub input: Option<String>,
}

#[derive(Args)]
pub struct Gpu {
    /// The oldest GPU architecture that the PTX runs on
    #[arg(long, value_name = "sm_NN", value_parser = parse_arch, default_value = format!("sm_{}", gc::DEFAULT_ARCH))]
    pub arch: u32,
}

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    pub graph: Source,
    /// The artifact's folder [default: build/<stem>]
    #[arg(short = 'o', long = "out", value_name = "DIR")]
    pub folder: Option<PathBuf>,
    /// What to compile for
    #[arg(long, value_delimiter = ',', default_value = "ptx,cpu")]
    pub target: Vec<Target>,
    #[command(flatten)]
    pub gpu: Gpu,
    /// Also store machine code for these GPUs, so that their driver compiles nothing. Needs NVIDIA's ptxas
    #[arg(long, value_name = "sm_NN", value_delimiter = ',', value_parser = parse_arch)]
    pub assemble: Vec<u32>,
    #[command(flatten)]
    pub fuse: Fuse,

    #[command(flatten)]
    pub stream: StreamOption,
    /// Build kernels that read a table's columns at their full width only
    #[arg(long)]
    pub no_pack: bool,
    /// Give a GPU's dense kernels this mapping, to compare it with their own
    #[arg(long, hide = true)]
    pub mapping: Option<gc_mapping::Override>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Target {
    Ptx,
    Cpu,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub graph: Source,
    /// For reading, for programs, or for Graphviz
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Print the core graph and the code of each kernel instead
    #[arg(long, conflicts_with = "format")]
    pub ir: bool,
    #[command(flatten)]
    pub fuse: Fuse,

    #[command(flatten)]
    pub stream: StreamOption,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Dot,
}

#[derive(Args)]
pub struct Run {
    /// The graph's file, or a SQL query's
    #[arg(value_name = "GRAPH.ron")]
    pub graph: PathBuf,
    /// auto, gpu, gpu:N, cpu, interpreter, or emulator (the GPU's kernels, on the CPU)
    #[arg(long, value_parser = parse_device, default_value = "auto")]
    pub device: Device,
    /// Add a node to the outputs. One in a loop or a called graph has a path, such as solve.better
    #[arg(long = "output", value_name = "NODE")]
    pub extra_outputs: Vec<String>,
    #[command(flatten)]
    pub debugging: Debugging,
    #[command(flatten)]
    pub arguments: RunArguments,
    #[command(flatten)]
    pub gpu: Gpu,
    #[command(flatten)]
    pub fuse: Fuse,

    #[command(flatten)]
    pub stream: StreamOption,
    /// Picks the order in which the emulator runs threads
    #[arg(long, value_name = "N", env = "GC_EMULATOR_SEED", default_value_t = 0)]
    pub emulator_seed: u64,
}

#[derive(Args)]
pub struct Debugging {
    /// Print a node each time that it is computed, as in each round of a loop. Runs on the interpreter
    #[arg(long = "trace", value_name = "NODE", conflicts_with = "input")]
    pub traced: Vec<String>,
    /// Stop at the first node that has a NaN, and name the index. Runs on the interpreter
    #[arg(long, conflicts_with = "input")]
    pub trap_nan: bool,
}

#[derive(Args)]
pub struct Test {
    /// A graph, or a folder to search for graphs
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// auto, gpu, gpu:N, cpu, interpreter, or emulator (the GPU's kernels, on the CPU)
    #[arg(long, value_parser = parse_device, default_value = "auto")]
    pub device: Device,
    /// Also compare each graph's fusion and PTX with the files in snapshots/ beside it
    #[arg(long)]
    pub snapshots: bool,
    /// Store the snapshots as they now are
    #[arg(long, requires = "snapshots")]
    pub accept: bool,
    /// Also the runs that are marked `// large`
    #[arg(long)]
    pub large: bool,
    #[command(flatten)]
    pub fuse: Fuse,
    /// Picks the order in which the emulator runs threads
    #[arg(long, value_name = "N", env = "GC_EMULATOR_SEED", default_value_t = 0)]
    pub emulator_seed: u64,
}

#[derive(Args)]
pub struct Fmt {
    /// A graph, a folder to search for graphs, or - to format standard input onto standard output
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Change nothing, but print a diff and fail if anything would change
    #[arg(long)]
    pub check: bool,
}

#[derive(Debug, thiserror::Error)]
enum WrongValue {
    #[error("expected auto, gpu, gpu:N, cpu, interpreter or emulator")]
    Device,
    #[error("expected an architecture such as sm_80")]
    Arch,
    #[error(transparent)]
    UnknownArch(#[from] gc_codegen::toolchain::Error),
}

fn parse_device(text: &str) -> Result<Device, WrongValue> {
    match text {
        "interpreter" => Ok(Device::Interpreter),
        "emulator" => Ok(Device::Emulator),
        _ => text.parse().map(Device::Machine).map_err(|_| WrongValue::Device),
    }
}

fn parse_arch(text: &str) -> Result<u32, WrongValue> {
    let arch = text.strip_prefix("sm_").and_then(|number| number.parse().ok()).ok_or(WrongValue::Arch)?;
    Toolchain::gpu(arch)?;
    Ok(arch)
}
