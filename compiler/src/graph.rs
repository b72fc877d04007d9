//! The pipeline, from top to bottom: check, look for counterexamples to associativity, take gradients, lower, fuse, map,
//! and generate code.

use std::path::Path;
use std::{panic, thread};

use gc_frontend::checked;
use gc_frontend::shapes::Shapes;
use gc_fusion::InOrder;
use gc_ir::Schedule;
use gc_mapping::Override;
use gc_plan::{Artifact, Feed, Input, Output, Signature, StreamPart, Value};

use crate::{DEFAULT_ARCH, Error, Explanation, Fusion, Options, Split, with_stack};

/// A graph that has passed every compile-time check.
#[derive(Clone)]
pub struct Graph {
    name: String,
    signature: Signature,
    checked: checked::Graph,
    /// Whether any of its inputs may be read from a file, which those of some parts of a stream never are.
    pub(crate) reads_files: bool,
}

impl Graph {
    /// Reads a graph. `extra_outputs` names nodes to give beside its own outputs.
    pub fn check(path: &Path, extra_outputs: &[String]) -> Result<Self, Error> {
        with_stack(|| Self::of(path, gc_frontend::check_file(path, extra_outputs)?))
    }

    /// As [`check`](Self::check), for a graph that was made from the file at `path`.
    pub fn check_text(path: &Path, text: &str, extra_outputs: &[String]) -> Result<Self, Error> {
        let place = format!("the graph of {}", path.display());
        with_stack(|| Self::of(path, gc_frontend::check(place.as_ref(), text, extra_outputs)?))
    }

    /// Finishes the checks of a graph that has passed the frontend's.
    pub fn of(path: &Path, mut checked: checked::Graph) -> Result<Self, Error> {
        gc_interpreter::find_counterexamples(&mut checked);
        Self::new(name_of(path), gc_autodiff::differentiate(checked)?)
    }

    fn new(name: String, checked: checked::Graph) -> Result<Self, Error> {
        Ok(Self { name, signature: signature(&checked)?, checked, reads_files: true })
    }

    /// A graph that was derived from this one, whose inputs come from `feeds`.
    fn part(&self, name: &str, feeds: &[Feed], checked: checked::Graph) -> Result<Self, Error> {
        let is_file = |(feed, input): (_, &checked::Input)| {
            matches!(feed, &Feed::Input(_) | &Feed::Rows(_)) && !input.shape.is_empty()
        };
        let reads_files = feeds.iter().zip(&checked.inputs).any(is_file);
        Ok(Self { reads_files, ..Self::new(format!("{}.{name}", self.name), checked)? })
    }

    /// The stem of its file, made safe to name a file or folder with.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn checked(&self) -> &checked::Graph {
        &self.checked
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The signature, with the extents of each output that follow from the inputs' sizes.
    pub fn describe(&self) -> String {
        let shapes = with_stack(|| Shapes::of(&self.checked));
        self.signature.describe(|output| shapes.written(&self.checked, &self.checked.outputs[output].source))
    }

    /// The nodes that cannot run in parallel, each with the reason.
    pub fn in_order(&self) -> Vec<InOrder> {
        self.sequential_nodes().map(|(node, _)| node).collect()
    }

    /// What a build says of those nodes.
    pub fn notes(&self) -> Vec<String> {
        let note = |(InOrder { node, reason }, has_counterexample)| {
            let help = "\n  = help: if those values never meet, `associative: true` lets it run in parallel";
            let help = if has_counterexample { help } else { "" };
            format!("note: node `{node}` runs in order, with one thread for each result or line, since {reason}{help}")
        };
        self.sequential_nodes().map(note).collect()
    }

    /// Each with whether its reason is a counterexample.
    fn sequential_nodes(&self) -> impl Iterator<Item = (InOrder, bool)> {
        let graph = &self.checked;
        graph.upstream_of(graph.roots()).into_iter().filter_map(|node| {
            let (reason, is_counterexample) = match graph[node].kind.combiner()?.1 {
                checked::Order::Sequential { counterexample } => (counterexample, true),
                checked::Order::Recurrence { reason } => (reason, false),
                _ => return None,
            };
            Some((InOrder { node: graph[node].name.clone(), reason: reason.clone() }, is_counterexample))
        })
    }

    /// The graphs that run this one in batches of an input's rows.
    pub fn split(&self, input: &str) -> Result<Split, Error> {
        let gc_stream::Split { stream, parts } = gc_stream::split(&self.checked, input)?;
        let part =
            |(part, checked): (StreamPart, _)| Ok((part, self.part(&part.name(), &stream.feeds[&part], checked)?));
        let parts = parts.into_iter().map(part).collect::<Result<_, Error>>()?;
        Ok(Split { signature: self.signature.clone(), stream, parts })
    }

    pub fn build(&self, options: &Options) -> Result<Artifact, Error> {
        if let Some(&arch) = options.assemble.iter().find(|&&arch| options.ptx.is_none_or(|oldest| arch < oldest)) {
            return Err(Error::Assemble(arch));
        }
        let split = options.stream.as_deref().map(|input| self.split(input)).transpose()?;
        let (artifact, prunings) = thread::scope(|scope| {
            let prunings = scope.spawn(|| with_stack(|| self.build_prunings(options)));
            (self.build_whole(options), prunings.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))
        });
        let mut artifact = artifact?;
        prunings?.into_iter().for_each(|(table, feeds, pruning)| artifact.set_pruning(table, feeds, pruning));
        if let Some(Split { stream, parts, .. }) = split {
            let parts = parts.into_iter().map(|(part, graph)| Ok((part, graph.build_whole(options)?)));
            artifact.set_stream(stream, parts.collect::<Result<Vec<_>, Error>>()?);
        }
        Ok(artifact)
    }

    /// For each table whose row groups a whole run may skip: its index, and the graph that tests them with its feeds.
    fn build_prunings(&self, options: &Options) -> Result<Vec<(usize, Vec<Feed>, Artifact)>, Error> {
        let build = |table| {
            let (feeds, checked) = gc_stream::pruning_graph(&self.checked, table)?;
            let built = self.part(&format!("prune{table}"), &feeds, checked).and_then(|it| it.build_whole(options));
            Some(built.map(|artifact| (table, feeds, artifact)))
        };
        (0..self.checked.inputs.len()).filter_map(build).collect()
    }

    fn schedule(&self, fusion: Fusion) -> Result<Schedule, Error> {
        with_stack(|| fuse(&self.lower()?, fusion))
    }

    /// The schedule with the mappings of a GPU.
    pub(crate) fn gpu_schedule(&self, fusion: Fusion, arch: u32) -> Result<Schedule, Error> {
        with_stack(|| map(self.schedule(fusion)?, arch, None))
    }

    fn lower(&self) -> Result<gc_ir::Graph, Error> {
        let core = gc_lower::lower(&self.checked);
        verify("lowering", || core.verify())?;
        Ok(core)
    }

    fn build_whole(&self, options: &Options) -> Result<Artifact, Error> {
        let schedule = self.schedule(options.fusion)?;
        let (ptx, cpu) = thread::scope(|scope| {
            let cpu = options.cpu.then(|| {
                scope.spawn(|| with_stack::<Result<_, Error>>(|| Ok(gc_codegen::cpu(&map_for_cpu(schedule.clone())?)?)))
            });
            let ptx = |arch| {
                let schedule = map(schedule.clone(), arch, options.mapping.as_ref())?;
                Ok(gc_codegen::ptx(&schedule, arch, options.pack, self.reads_files)?)
            };
            let ptx = options.ptx.map(|arch| with_stack::<Result<_, Error>>(|| ptx(arch)));
            (ptx, cpu.map(|thread| thread.join().unwrap_or_else(|bug| panic::resume_unwind(bug))))
        });

        let mut artifact = Artifact::new(&self.name, self.signature.clone());
        if let Some((ptx, arch)) = ptx.transpose()?.zip(options.ptx) {
            artifact.set_ptx(ptx.text.clone(), &format!("sm_{arch}"), ptx.isa, ptx.program);
            for &arch in &options.assemble {
                artifact.add_cubin(arch, &gc_codegen::toolchain::assemble(&ptx.text, arch)?);
            }
        }
        if let Some(cpu) = cpu.transpose()? {
            artifact.set_cpu(cpu.bytes, &cpu.triple, cpu.features, cpu.program);
        }
        Ok(artifact)
    }

    /// Which nodes become which kernel, and why arrays are stored.
    pub fn explain(&self, fusion: Fusion) -> Result<Explanation, Error> {
        with_stack(|| Ok(Explanation::new(&self.gpu_schedule(fusion, DEFAULT_ARCH)?, self.in_order())))
    }

    /// The core graph and the kernels, as text. The kernels are not yet mapped, since a tile repeats their code.
    pub fn ir(&self, fusion: Fusion) -> Result<String, Error> {
        with_stack(|| {
            let core = self.lower()?;
            Ok(format!("# core graph\n{core}\n# kernels\n{}", fuse(&core, fusion)?))
        })
    }

    /// The outputs, with nothing compiled. The inputs and sizes are those of [`Signature::bind`].
    pub fn interpret(&self, inputs: &[Value], sizes: &[i64]) -> Result<Vec<Value>, gc_interpreter::Error> {
        gc_interpreter::run(&self.checked, inputs, sizes)
    }
}

fn fuse(core: &gc_ir::Graph, fusion: Fusion) -> Result<Schedule, Error> {
    let schedule = gc_fusion::fuse(core, fusion);
    verify("fusion", || schedule.verify())?;
    Ok(schedule)
}

fn map(mut schedule: Schedule, arch: u32, forced: Option<&Override>) -> Result<Schedule, Error> {
    gc_mapping::map(&mut schedule, arch, forced);
    verify("mapping", || schedule.verify())?;
    Ok(schedule)
}

fn map_for_cpu(mut schedule: Schedule) -> Result<Schedule, Error> {
    gc_mapping::map_for_cpu(&mut schedule);
    verify("mapping", || schedule.verify())?;
    Ok(schedule)
}

/// Checks a pass's result, in debug builds.
fn verify(pass: &'static str, verifier: impl FnOnce() -> Result<(), gc_ir::Invalid>) -> Result<(), Error> {
    if cfg!(debug_assertions) { verifier().map_err(|cause| Error::Invalid { pass, cause }) } else { Ok(()) }
}

fn signature(graph: &checked::Graph) -> Result<Signature, gc_interpreter::Error> {
    let input = |input: &checked::Input| {
        gc_interpreter::default(graph, input).map(|default| Input {
            name: input.name.clone(),
            element: input.element.clone(),
            digits: input.digits.clone(),
            extents: input.shape.clone(),
            default,
        })
    };
    let output = |checked::Output { name, source }: &_| Output {
        name: name.clone(),
        element: source.element.clone(),
        rank: source.rank,
    };
    Ok(Signature {
        sizes: graph.sizes.clone(),
        inputs: graph.inputs.iter().map(input).collect::<Result<_, _>>()?,
        outputs: graph.outputs.iter().map(output).collect(),
    })
}

/// A leading dot would hide a file, and the stem of `...ron` would name the parent folder.
fn name_of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or("graph".as_ref()).to_string_lossy();
    stem.char_indices().map(|(at, c)| if c.is_control() || (at == 0 && c == '.') { '_' } else { c }).collect()
}
