//! Runs a case on a device. Each method gives the problems that it finds, so none means that the case has passed.

use clap::Parser;
use gc_plan::{HostProgram, Preparation, Signature, Value};
use gc_run::command::RunArguments;
use gc_run::{DeviceChoice, Preferences, RunError, Session, SparseFormat};
use strum::IntoEnumIterator;

use super::{Case, Failure, Run, json};
use crate::{DEFAULT_ARCH, Device, Fusion, Graph, Options};

/// The outputs, or the text of an error that blames the graph or its data.
pub type Outcome = Result<Vec<Value>, String>;

const MOST_PROBLEMS_OF_A_RUN: usize = 4;

#[derive(Parser)]
#[command(name = "// run:", no_binary_name = true, disable_help_flag = true)]
struct Call {
    #[command(flatten)]
    arguments: RunArguments,
}

pub fn blame(outputs: Result<Vec<Value>, RunError>) -> Result<Outcome, Failure> {
    use RunError::*;
    match outputs {
        Ok(outputs) => Ok(Ok(outputs)),
        Err(error @ (Fault(_) | OutOfMemory { .. } | TooLarge(_) | HeapFull | Inputs(_) | Unreadable { .. })) => {
            Ok(Err(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

/// The ways to bind inputs that make a difference to a program. The first is that of `--bench`.
pub fn layouts(program: &HostProgram) -> Vec<Preferences> {
    let forced = |format| Preferences { sparse_format: Some(format), ..Preferences::default() };
    let mut layouts = vec![Preferences { is_reused: true, ..Preferences::default() }];
    if let Some(Preparation::Matrix(layout)) =
        program.prepare.iter().find(|step| matches!(step, Preparation::Matrix(_)))
    {
        let formats = SparseFormat::iter().filter(|&format| layout.cocktail.is_some() || format == SparseFormat::Csr);
        layouts.extend(formats.map(forced));
    }
    layouts
}

impl Case {
    /// `seed` picks the order of the emulator's threads.
    pub fn test(&self, device: Device, fusion: Fusion, seed: u64) -> Vec<String> {
        let tested = match Graph::check(&self.path, &[]) {
            Ok(graph) => self.test_graph(&graph, device, fusion, seed),
            Err(error) => Err(error.into()),
        };
        let refused = |error: Failure| match error.downcast_ref() {
            Some(crate::Error::Graph(_) | crate::Error::Default(_) | crate::Error::Codegen(_)) => {
                self.judge(&Signature::default(), |_, _| Ok(Err(error.to_string())))
            }
            _ => vec![error.to_string()],
        };
        tested.unwrap_or_else(refused)
    }

    fn test_graph(&self, graph: &Graph, device: Device, fusion: Fusion, seed: u64) -> Result<Vec<String>, Failure> {
        let (signature, is_fused) = (graph.signature(), matches!(fusion, Fusion::On));
        Ok(match device {
            Device::Interpreter => self.judge_function(signature, |inputs, sizes| {
                Ok(graph.interpret(inputs, sizes).map_err(|error| error.to_string()))
            }),
            Device::Emulator => {
                let (emulation, mut seed) = (graph.emulation(fusion, DEFAULT_ARCH)?, seed.wrapping_sub(1));
                self.judge_program(signature, emulation.program(), is_fused, || {
                    seed = seed.wrapping_add(1);
                    Ok(Box::new(emulation.device(seed)?))
                })
            }
            Device::Machine(choice) => {
                let artifact = graph.build(&Options { fusion, ..Options::for_device(choice) })?;
                // While it stays open, a GPU's driver keeps its context.
                let first = gc_run::open(&artifact, choice)?;
                let has_costs = is_fused && choice != DeviceChoice::Cpu && first.fallback.is_none();
                self.judge_program(signature, first.program, has_costs, || Ok(gc_run::open(&artifact, choice)?.device))
            }
        })
    }

    /// Judges a function of the inputs and their sizes.
    pub fn judge_function(
        &self,
        signature: &Signature,
        mut function: impl FnMut(&[Value], &[i64]) -> Result<Outcome, Failure>,
    ) -> Vec<String> {
        self.judge(signature, |_, arguments| match arguments.inputs(signature) {
            Ok((inputs, sizes)) => function(&inputs, &sizes),
            Err(error) => Ok(Err(error.to_string())),
        })
    }

    /// Judges a program in each way that it can lay out its inputs. Each run gets a device of its own from `open`. Only a
    /// GPU's fused program `has_costs`, which are those that `--bench` reports.
    pub fn judge_program(
        &self,
        signature: &Signature,
        program: &HostProgram,
        has_costs: bool,
        mut open: impl FnMut() -> Result<Box<dyn gc_run::Device>, Failure>,
    ) -> Vec<String> {
        let mut run_with = |preferences: Preferences, run: &Run, arguments: &RunArguments| {
            let inputs = match arguments.open_inputs(signature, program) {
                Ok(inputs) => inputs,
                Err(error) => return Ok(Err(error.to_string())),
            };
            let mut session = Session::new(signature, program, open()?)?;
            session.prefer(Preferences { no_pack: arguments.no_pack, ..preferences });
            let ran = session.rebind(inputs.into_iter().enumerate()).and_then(|()| session.run());
            let outcome = blame(ran.and_then(|()| session.outputs()))?;
            if has_costs && preferences.is_reused && outcome.is_ok() {
                at_most("launches", session.launches(), run.most_launches)?;
                at_most("temp_bytes", session.temp_bytes() as u64, run.most_temp_bytes)?;
            }
            Ok(outcome)
        };
        let problems_with = |preferences: Preferences| {
            let problems = self.judge(signature, |run, arguments| run_with(preferences, run, arguments));
            let format = preferences.sparse_format.map(|format| format!("in the sparse format {format}, "));
            Vec::from_iter(problems.into_iter().map(|problem| format.clone().unwrap_or_default() + &problem))
        };
        layouts(program).into_iter().map(problems_with).find(|problems| !problems.is_empty()).unwrap_or_default()
    }

    fn judge(
        &self,
        signature: &Signature,
        mut outcome_of: impl FnMut(&Run, &RunArguments) -> Result<Outcome, Failure>,
    ) -> Vec<String> {
        let mut problems_of = |run: &Run| -> Result<_, Failure> {
            let Call { mut arguments } = Call::try_parse_from(&run.arguments)?;
            if let Some(option) = option_without_effect(&arguments) {
                return Err(format!("`{option}` has no effect in a test").into());
            }
            // Tests share one process, so none can work in its case's folder.
            arguments.given.find_files_in(self.path.parent().unwrap_or(&self.path), signature);
            let _watchdog = arguments.watchdog(format!("the run `{:.80}` of `{}`", run.line, self.path.display()));
            Ok(match outcome_of(run, &arguments)? {
                Ok(outputs) => run.expected.problems(signature, Ok(&json(signature, &outputs)?), self.tolerance),
                Err(error) => run.expected.problems(signature, Err(&error), self.tolerance),
            })
        };
        let report = |run: &Run| {
            let problems = problems_of(run).unwrap_or_else(|failure| vec![failure.to_string()]);
            let first = problems.into_iter().take(MOST_PROBLEMS_OF_A_RUN);
            Vec::from_iter(first.map(|problem| format!("run {:.80}: {problem}", run.line)))
        };
        self.runs.iter().flat_map(report).collect()
    }
}

fn option_without_effect(arguments: &RunArguments) -> Option<&'static str> {
    let given = [
        ("-o", arguments.output_folder.is_some()),
        ("--save", !arguments.save.is_empty()),
        ("--memory", arguments.memory.is_some()),
        ("--batch-rows", arguments.batch_rows.is_some()),
        ("--bench", arguments.bench),
        ("--profile", arguments.profile),
        ("--sparse-format", arguments.sparse_format.is_some()),
    ];
    given.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
}

fn at_most(cost: &str, found: u64, limit: Option<u64>) -> Result<(), Failure> {
    match limit {
        Some(limit) if found > limit => Err(format!("{cost}: expected at most {limit}, got {found}").into()),
        _ => Ok(()),
    }
}
