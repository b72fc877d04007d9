//! The `gc-run` program: parses the command line, and runs or describes an artifact. `command` does the work.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use clap::{CommandFactory, Parser, ValueHint};
use gc_plan::Artifact;
use gc_run::DeviceChoice;
use gc_run::command::{self, Error, RunArguments};

const EXAMPLES: &str = "\
Examples:
  gc-run build/dot xs=[1,2,3] ys=[4,5,6]
  gc-run build/dot xs=xs.npy ys=ys.csv --device gpu --json
  gc-run build/saxpy --inputs data -o results
  gc-run build/mandelbrot --save picture=mandelbrot.png
  gc-run build/dot --describe
  gc-run --devices
  source <(gc-run --completions bash)

An artifact is executable code: run only those that you trust.

Exit status: 0 on success, 1 for a fault in the data, the artifact or the device, 2 for a wrong call.";

/// Runs an artifact of `gc build` on the GPU or the CPU
#[derive(Parser)]
#[command(name = "gc-run", version, arg_required_else_help = true, after_help = EXAMPLES)]
struct Arguments {
    /// The folder that `gc build` wrote
    #[arg(required_unless_present_any = ["devices", "completions"], value_hint = ValueHint::DirPath)]
    artifact: Option<PathBuf>,

    /// Where to run. `auto` prefers the GPU, and `gpu` never falls back
    #[arg(long, value_name = "auto|gpu|gpu:N|cpu", default_value = "auto")]
    device: DeviceChoice,

    #[command(flatten)]
    run: RunArguments,

    /// Print the artifact's inputs, outputs and targets, and do not run it
    #[arg(long)]
    describe: bool,

    /// List the devices of this machine, and what to do about a GPU that cannot be used
    #[arg(long, conflicts_with_all = ["artifact", "describe"])]
    devices: bool,

    /// Print a script that completes this program's arguments in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<clap_complete::Shell>,
}

fn run(arguments: &Arguments) -> Result<(), Error> {
    if let Some(shell) = arguments.completions {
        return command::print_completions(shell, Arguments::command());
    }
    let Some(folder) = &arguments.artifact else {
        return command::print(|out| writeln!(out, "{}", gc_run::describe_devices().join("\n")));
    };
    if arguments.describe {
        let artifact = Artifact::load(folder)?;
        return command::print(|out| writeln!(out, "{}", artifact.plan()));
    }
    thread::scope(|scope| {
        // The driver starts while the plan is parsed.
        if arguments.device != DeviceChoice::Cpu {
            scope.spawn(gc_run::has_gpu);
        }
        arguments.run.run_artifact(&Artifact::load(folder)?, arguments.device)
    })
}

fn main() -> ExitCode {
    // SAFETY: no thread has been started.
    unsafe { command::set_up_process() };
    command::exit(run(&Arguments::parse()))
}
