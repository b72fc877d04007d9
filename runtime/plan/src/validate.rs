//! Validates a plan when it is written and when it is loaded: every id exists, and every count and type agrees. The
//! runtime relies on that, and indexes without checks of its own.

use std::path::Path;

use crate::pages::{DecoderArguments, PageDecoder};
use crate::{
    Argument, BufferId, DictionaryPlace, Expr, FaultPart, Feed, HostProgram, KernelId, LeafId, MatrixLayout, Output,
    PLAN_FILE, Plan, Preparation, Pruning, Register, Scalar, Signature, Step, Storage, StreamPart, StreamPlan,
};

/// How deep steps and expressions may nest.
pub const MOST_NESTING: usize = 2000;
const MOST_REGISTERS: u32 = 1 << 24;
const MOST_RANK: usize = 8;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidPlan {
    #[error("{kind} {id} does not exist")]
    Id { kind: &'static str, id: usize },
    #[error("it has {found} {what} in place of {expected}")]
    Count { what: String, expected: usize, found: usize },
    #[error("it has more than {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error("buffer `{buffer}` holds `{found}`, but is used for `{expected}`")]
    BufferType { buffer: String, expected: Scalar, found: Scalar },
    #[error("{0} mixes up a register and a buffer")]
    StorageKind(String),
    #[error("the default of input `{0}` has the wrong type")]
    Default(String),
    #[error("kernel `{0}` has no threads")]
    NoThreads(String),
    #[error("{0:?} cannot name a file of an artifact")]
    FileName(String),
    #[error("the parts of its stream do not fit together")]
    Stream,
}

type Checked = Result<(), InvalidPlan>;

fn exists(kind: &'static str, id: usize, count: usize) -> Checked {
    if id < count { Ok(()) } else { Err(InvalidPlan::Id { kind, id }) }
}

fn count(found: usize, expected: usize, what: impl FnOnce() -> String) -> Checked {
    if found == expected { Ok(()) } else { Err(InvalidPlan::Count { what: what(), expected, found }) }
}

fn at_most(found: usize, limit: usize, what: &'static str) -> Checked {
    if found <= limit { Ok(()) } else { Err(InvalidPlan::Limit { what, limit }) }
}

impl Plan {
    pub fn validate(&self) -> Checked {
        for code in self.code_files() {
            if Path::new(&code.file).file_name() != Some(code.file.as_ref()) || code.file == PLAN_FILE {
                return Err(InvalidPlan::FileName(code.file.clone()));
            }
        }
        self.signature.validate()?;
        self.parts.values().try_for_each(Self::validate)?;
        self.stream.iter().try_for_each(|stream| stream.validate(self))?;
        self.prunings.iter().try_for_each(|(&table, pruning)| pruning.validate(table, &self.signature))?;
        self.ptx.iter().try_for_each(|target| target.program.validate(&self.signature))?;
        self.cpu.iter().try_for_each(|target| target.program.validate(&self.signature))
    }
}

impl Pruning {
    fn validate(&self, table: usize, whole: &Signature) -> Checked {
        let Signature { inputs, outputs, .. } = &self.plan.signature;
        exists("input", table, whole.inputs.len()).and(self.plan.validate())?;
        count(self.feeds.len(), inputs.len(), || "feeds for a pruning".into())?;
        count(outputs.len(), 1, || "outputs for a pruning".into())?;
        self.feeds.iter().try_for_each(|feed| match *feed {
            Feed::Input(input) => exists("input", input, whole.inputs.len()),
            Feed::Least | Feed::Most => Ok(()),
            _ => Err(InvalidPlan::Stream),
        })
    }
}

impl StreamPlan {
    /// The types that its parts hand to each other are checked when they are bound, as any input's are.
    fn validate(&self, plan: &Plan) -> Checked {
        let Signature { sizes, inputs, outputs } = &plan.signature;
        let given = |part| plan.parts.get(&part).map_or(&[][..], |plan| &plan.signature.outputs);
        let (rows, name) =
            (self.row_outputs.len(), |part: StreamPart| move || format!("outputs for the {}", part.name()));
        let ensure = |is_sound: bool| if is_sound { Ok(()) } else { Err(InvalidPlan::Stream) };
        ensure(self.feeds.keys().eq(plan.parts.keys()) && self.feeds.contains_key(&StreamPart::Batch))?;
        ensure(!self.inputs.is_empty() && self.row_outputs.is_sorted_by(|a, b| a < b))?;
        for &input in &self.inputs {
            exists("input", input, inputs.len())?;
            ensure(!inputs[input].extents.is_empty() && !inputs[input].element.is_sparse())?;
        }
        self.row_outputs.iter().try_for_each(|&output| exists("output", output, outputs.len()))?;
        count(given(StreamPart::Finish).len(), outputs.len() - rows, name(StreamPart::Finish))?;
        count(given(StreamPart::Merge).len(), self.partials, name(StreamPart::Merge))?;
        count(
            given(StreamPart::Batch).len(),
            self.carries.saturating_add(rows + self.partials),
            name(StreamPart::Batch),
        )?;
        ensure(given(StreamPart::Batch).iter().all(|output| output.rank > 0 && !output.element.is_sparse()))?;
        let is_like = |a: &Output, b: &Output| (&a.element, a.rank) == (&b.element, b.rank);
        let whole = (0..outputs.len()).filter(|output| !self.row_outputs.contains(output));
        let in_turn = self.row_outputs.iter().copied().chain(whole).map(|output| &outputs[output]);
        ensure(
            given(StreamPart::Batch)[..rows]
                .iter()
                .chain(given(StreamPart::Finish))
                .zip(in_turn)
                .all(|(a, b)| is_like(a, b)),
        )?;
        ensure(given(StreamPart::Batch)[rows..].iter().zip(given(StreamPart::Merge)).all(|(a, b)| is_like(a, b)))?;
        for (&part, feeds) in &self.feeds {
            count(feeds.len(), plan.parts[&part].signature.inputs.len(), || format!("feeds for the {}", part.name()))?;
            feeds.iter().try_for_each(|feed| match (*feed, part) {
                (Feed::Input(input), _) => ensure(input < inputs.len() && !self.inputs.contains(&input)),
                (Feed::Size(size), _) => exists("size", size, sizes.len()),
                (Feed::Before(output), _) => {
                    ensure(part != StreamPart::Before && output < given(StreamPart::Before).len())
                }
                (Feed::Rows(input), StreamPart::Batch) => exists("streamed input", input, self.inputs.len()),
                (Feed::Carry(carry), StreamPart::Batch) => exists("carry", carry, self.carries),
                (Feed::Partial(partial), StreamPart::Merge | StreamPart::Finish) => {
                    exists("partial", partial, self.partials)
                }
                (Feed::FirstRow | Feed::IsLast, StreamPart::Batch) => Ok(()),
                (Feed::Least | Feed::Most, StreamPart::Prune) => ensure(given(part).len() == 1),
                _ => Err(InvalidPlan::Stream),
            })?;
        }
        Ok(())
    }
}

impl Signature {
    fn validate(&self) -> Checked {
        for input in &self.inputs {
            at_most(input.extents.len(), MOST_RANK, "axes in an input")?;
            let mut sizes = input.extents.iter().filter_map(|extent| extent.size);
            sizes.try_for_each(|size| exists("size", size, self.sizes.len()))?;
            if input.default.as_ref().is_some_and(|default| !default.holds(&input.element)) {
                return Err(InvalidPlan::Default(input.name.clone()));
            }
        }
        self.outputs.iter().try_for_each(|output| at_most(output.rank, MOST_RANK, "axes in an output"))
    }
}

impl HostProgram {
    /// Checks that every id exists, that every count is right, and that the places suit the signature.
    pub fn validate(&self, signature: &Signature) -> Checked {
        at_most(self.registers as usize, MOST_REGISTERS as usize, "registers")?;
        if let Some(kernel) = self.kernels.iter().find(|kernel| kernel.threads == 0) {
            return Err(InvalidPlan::NoThreads(kernel.name.clone()));
        }
        if let Some(readback) = self.readback {
            self.check_kernel(readback)?;
            count(self.kernels[readback.0 as usize].parameters as usize, 3, || {
                "parameters for its readback kernel".into()
            })?;
        }
        if let Some(PageDecoder { kernel, pages, measures }) = self.decoder {
            self.check_kernel(kernel)?;
            [pages, measures].into_iter().try_for_each(|buffer| self.check_buffer_holds(buffer, Scalar::U64))?;
            let parameters = self.kernels[kernel.0 as usize].parameters as usize;
            count(parameters, DecoderArguments::COUNT, || "parameters for its page decoder".into())?;
        }
        count(self.sizes.len(), signature.sizes.len(), || "sizes".into())?;
        self.sizes.iter().try_for_each(|&size| self.check_register(size))?;

        count(self.inputs.len(), signature.inputs.len(), || "inputs".into())?;
        for (places, input) in self.inputs.iter().zip(&signature.inputs) {
            let leaves = input.element.leaves();
            count(places.len(), leaves.len(), || format!("leaves for input `{}`", input.name))?;
            for (place, leaf) in places.iter().zip(leaves) {
                place.map_or(Ok(()), |place| self.check_leaf(place, leaf, input.extents.len(), &input.name))?;
            }
        }

        count(self.outputs.len(), signature.outputs.len(), || "outputs".into())?;
        for (places, output) in self.outputs.iter().zip(&signature.outputs) {
            let leaves = output.element.leaves();
            count(places.shape.len(), output.rank, || format!("extents for output `{}`", output.name))?;
            count(places.leaves.len(), leaves.len(), || format!("leaves for output `{}`", output.name))?;
            places.shape.iter().try_for_each(|extent| self.check_expr(extent, 0))?;
            for (&place, leaf) in places.leaves.iter().zip(leaves) {
                let rank = if let Storage::Register(_) = place { 0 } else { output.rank };
                self.check_leaf(place, leaf, rank, &output.name)?;
            }
        }
        let leaves: Vec<_> = signature.inputs.iter().flat_map(|input| input.element.leaves()).collect();
        self.check_text(leaves.len())?;
        self.prepare.iter().try_for_each(|preparation| self.check_preparation(preparation, &leaves))?;
        [&self.run, &self.finish].into_iter().try_for_each(|steps| self.check_steps(steps, 0))
    }

    fn check_text(&self, leaves: usize) -> Checked {
        let leaf = |LeafId(id)| exists("leaf", id as usize, leaves);
        for DictionaryPlace { of, first, len, is_distinct } in &self.text.dictionaries {
            leaf(*of)?;
            [first, len].into_iter().chain(is_distinct).try_for_each(|&register| self.check_register(register))?;
        }
        if let Some(crate::HeapStorage { words, counts, capacity }) = self.text.heap {
            self.check_buffer_holds(words, Scalar::U64).and(self.check_register(capacity))?;
            counts.into_iter().try_for_each(|counts| self.check_buffer_holds(counts, Scalar::U32))?;
        }
        let mut buffers = self.text.buffers.into_iter().flatten().zip([Scalar::I64, Scalar::U64]);
        buffers.try_for_each(|((buffer, len), ty)| self.check_buffer_holds(buffer, ty).and(self.check_register(len)))
    }

    fn check_preparation(&self, preparation: &Preparation, leaves: &[Scalar]) -> Checked {
        let leaf = |LeafId(id)| exists("leaf", id as usize, leaves.len());
        match preparation {
            Preparation::Length { of, len } => leaf(*of).and(self.check_register(*len)),
            Preparation::Bounds { of, least: first, most: second }
            | Preparation::Pack { of, base: first, log2_packing: second } => {
                leaf(*of).and(self.check_register(*first)).and(self.check_register(*second))
            }
            Preparation::Capacity { factor } => self.check_register(*factor),
            Preparation::Keep { inputs, buffers, is_kept } => {
                inputs.iter().try_for_each(|&input| exists("input", input, self.inputs.len()))?;
                buffers.iter().try_for_each(|&(to, from)| self.check_buffer(to).and(self.check_buffer(from)))?;
                self.check_register(*is_kept)
            }
            Preparation::Matrix(layout) => {
                layout.source.into_iter().try_for_each(leaf)?;
                self.check_layout(layout, leaves[layout.source[2].0 as usize])
            }
        }
    }

    fn check_layout(&self, layout: &MatrixLayout, entry: Scalar) -> Checked {
        self.check_expr(&layout.cols, 0).and(self.check_register(layout.is_ready))?;
        let mut buffers: Vec<_> = layout.rows.into_iter().zip([Scalar::I64, Scalar::I32, entry]).collect();
        if let Some(places) = &layout.cocktail {
            self.check_expr(&places.resident_slices, 0)?;
            <[_; 3]>::from(places.counts).into_iter().try_for_each(|count| self.check_register(count))?;
            let all = places.slices.into_iter().chain(places.rest).chain([places.starts]);
            buffers.extend(all.map(Some).zip([Scalar::U32, Scalar::U32, entry].into_iter().cycle()));
        }
        buffers
            .into_iter()
            .try_for_each(|(buffer, ty)| buffer.map_or(Ok(()), |buffer| self.check_buffer_holds(buffer, ty)))
    }

    fn check_register(&self, register: Register) -> Checked {
        exists("register", register.0 as usize, self.registers as usize)
    }

    fn check_buffer(&self, buffer: BufferId) -> Checked {
        exists("buffer", buffer.0 as usize, self.buffers.len())
    }

    fn check_kernel(&self, kernel: KernelId) -> Checked {
        exists("kernel", kernel.0 as usize, self.kernels.len())
    }

    fn check_buffer_holds(&self, buffer: BufferId, expected: Scalar) -> Checked {
        self.check_buffer(buffer)?;
        let buffer = &self.buffers[buffer.0 as usize];
        if buffer.element.bytes() == expected.bytes() {
            return Ok(());
        }
        Err(InvalidPlan::BufferType { buffer: buffer.name.clone(), expected, found: buffer.element })
    }

    fn check_alike(&self, from: BufferId, to: BufferId) -> Checked {
        self.check_buffer(from)?;
        self.check_buffer_holds(to, self.buffers[from.0 as usize].element)
    }

    fn check_leaf(&self, place: Storage, leaf: Scalar, rank: usize, name: &str) -> Checked {
        match place {
            Storage::Register(_) if rank > 0 => Err(InvalidPlan::StorageKind(format!("`{name}`"))),
            Storage::Register(register) => self.check_register(register),
            Storage::Buffer(buffer) => self.check_buffer_holds(buffer, leaf),
        }
    }

    fn check_expr(&self, expr: &Expr, depth: usize) -> Checked {
        at_most(depth, MOST_NESTING, "levels of nesting")?;
        match expr {
            Expr::Int(_) => Ok(()),
            Expr::Get(register) => self.check_register(*register),
            Expr::Apply(_, left, right) => [left, right].iter().try_for_each(|side| self.check_expr(side, depth + 1)),
            Expr::Resident(kernel) => self.check_kernel(*kernel),
        }
    }

    fn check_steps(&self, steps: &[Step], depth: usize) -> Checked {
        at_most(depth, MOST_NESTING, "levels of nesting")?;
        steps.iter().try_for_each(|step| self.check_step(step, depth + 1))
    }

    fn check_step(&self, step: &Step, depth: usize) -> Checked {
        let expr = |expr| self.check_expr(expr, depth);
        match step {
            Step::Let(register, value) => self.check_register(*register).and(expr(value)),
            Step::Alloc { buffer, len } | Step::Own { buffer, len } => self.check_buffer(*buffer).and(expr(len)),
            Step::Free(buffer) | Step::Fill { buffer, .. } => self.check_buffer(*buffer),
            Step::Rebind(pairs) => pairs.iter().try_for_each(|pair| match *pair {
                (Storage::Register(to), Storage::Register(from)) => {
                    self.check_register(to).and(self.check_register(from))
                }
                (Storage::Buffer(to), Storage::Buffer(from)) => self.check_alike(from, to),
                _ => Err(InvalidPlan::StorageKind("a `Rebind`".into())),
            }),
            Step::Launch { kernel, blocks, arguments, traffic } => {
                self.check_kernel(*kernel).and(expr(blocks))?;
                let kernel = &self.kernels[kernel.0 as usize];
                count(arguments.len(), kernel.parameters as usize, || format!("arguments for `{}`", kernel.name))?;
                arguments.iter().try_for_each(|argument| match argument {
                    Argument::Value(value) => expr(value),
                    Argument::Buffer(buffer) => self.check_buffer(*buffer),
                    Argument::Control => Ok(()),
                })?;
                traffic.iter().try_for_each(|(buffer, len)| self.check_buffer(*buffer).and(expr(len)))
            }
            Step::Read(reads) => reads
                .iter()
                .try_for_each(|&(register, buffer)| self.check_register(register).and(self.check_buffer(buffer))),
            Step::If { condition, then, otherwise } => {
                expr(condition).and(self.check_steps(then, depth)).and(self.check_steps(otherwise, depth))
            }
            Step::Loop { condition, body } => expr(condition).and(self.check_steps(body, depth)),
            Step::Retry { body, may_overflow, capacities } => {
                for (factor, fault) in capacities {
                    self.check_register(*factor).and(exists("fault", fault.0 as usize, self.faults.len()))?;
                }
                expr(may_overflow).and(self.check_steps(body, depth))
            }
            Step::Fail { fault, values } => {
                exists("fault", fault.0 as usize, self.faults.len())?;
                let holes = self.faults[fault.0 as usize].0.iter().filter(|part| !matches!(part, FaultPart::Text(_)));
                count(values.len(), holes.count(), || format!("values for fault {}", fault.0))?;
                values.iter().try_for_each(expr)
            }
        }
    }
}
