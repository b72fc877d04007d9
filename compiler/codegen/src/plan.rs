//! Writes the plan's host program: the schedule's steps, with the launches of the emitted kernels in their places. Each
//! size is computed before its first use, and again only after what it depends on has changed.

use std::collections::HashSet;
use std::{mem, ptr};

use gc_ir::{ArrayId, Carried, NodeId, Size, SizeId};
use gc_plan::{Expr, HostProgram, OutputStorage, Step, Storage};

use crate::emit::{Emitted, Versions};
use crate::host::{Arithmetic, Host, Launches};

pub fn write(host: Host, emitted: Emitted) -> HostProgram {
    let symbols = host.symbols;
    let mut writer = Writer { host: &host, emitted: &emitted, steps: Vec::new(), computed: HashSet::new() };
    let run = writer.block(|writer| writer.steps(&host.schedule.steps));
    let outputs = writer.outputs();
    let (finish, text, prepare) = (writer.steps, host.text(), host.preparations());
    let if_used = |&leaf: &ArrayId| host.is_used(leaf).then(|| host.storage(leaf));
    HostProgram {
        faults: symbols.faults.iter().cloned().collect(),
        sizes: (0..symbols.size_names.len()).map(|size| host.register(Size::Input(size))).collect(),
        inputs: symbols.inputs.iter().map(|leaves| leaves.iter().map(if_used).collect()).collect(),
        outputs,
        text,
        prepare,
        run,
        finish,
        readback: emitted.readback,
        decoder: emitted.decoder,
        ..host.program.take()
    }
}

struct Writer<'a, 'h> {
    host: &'h Host<'a>,
    emitted: &'h Emitted,
    steps: Vec<Step>,
    /// The sizes whose registers are up to date.
    computed: HashSet<SizeId>,
}

impl Writer<'_, '_> {
    fn steps(&mut self, steps: &[gc_ir::Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &gc_ir::Step) {
        use gc_ir::Step::*;
        let (host, emitted) = (self.host, self.emitted);
        let written = match step {
            Alloc { array, len } => Step::Alloc { buffer: host.buffer(*array), len: self.size(*len) },
            Clear(array) => Step::Fill { buffer: host.buffer(*array), byte: 0 },
            Free(array) => Step::Free(host.buffer(*array)),
            Share { from, to } => Step::Rebind(vec![(host.storage(*to), host.storage(*from))]),
            Own { array, len } => Step::Own { buffer: host.buffer(*array), len: self.size(*len) },
            Launch(kernel) => return self.versions(&emitted.kernels[kernel]),
            Sort { sort, .. } => return self.launches(&emitted.sorts[&ptr::from_ref(sort)]),
            Read(scalars) => return self.read(scalars),
            Require { condition, fault, values } => {
                let fail = |writer: &mut Self| {
                    let values = values.iter().map(|&value| writer.size(value)).collect();
                    writer.steps.push(Step::Fail { fault: *fault, values })
                };
                return self.either(*condition, |_| (), fail);
            }
            Carry { node, to, from } => return self.carry(*node, to, from),
            If { condition, then, otherwise } => {
                return self.either(*condition, |writer| writer.steps(then), |writer| writer.steps(otherwise));
            }
            Loop { condition, body } => {
                let mut sizes = Vec::new();
                step.visit(&mut |step| sizes.extend(step.sizes(&host.schedule.kernels, host.symbols)));
                self.compute(
                    host.symbols.sizes.closure(sizes).into_iter().filter(|&own| host.symbols.sizes.is_fixed(own)),
                );
                self.forget_sizes();
                Step::Loop { condition: self.size(*condition), body: self.block(|writer| writer.steps(body)) }
            }
            Retry { capacities, body } => {
                self.forget_sizes();
                let mut may_overflow = Expr::Int(0);
                let body = self.block(|writer| {
                    writer.steps(body);
                    let each = capacities.iter().map(|capacity| writer.size(capacity.may_overflow));
                    may_overflow = each.fold(Expr::Int(0), Expr::at_least);
                });
                let capacities = capacities.iter().map(|it| (host.register(Size::Scalar(it.factor)), it.fault));
                Step::Retry { body, may_overflow, capacities: capacities.collect() }
            }
        };
        self.steps.push(written);
    }

    fn versions(&mut self, versions: &Versions) {
        match versions {
            Versions::Only(launches) => self.launches(launches),
            Versions::Either(condition, both) => {
                self.either(*condition, |writer| writer.versions(&both[0]), |writer| writer.versions(&both[1]))
            }
        }
    }

    fn launches(&mut self, Launches { sizes, steps }: &Launches) {
        self.compute(sizes.iter().copied());
        self.steps.extend_from_slice(steps);
    }

    /// Reads back what the outputs' shapes depend on, and says where the outputs lie.
    fn outputs(&mut self) -> Vec<OutputStorage> {
        let (host, symbols) = (self.host, self.host.symbols);
        let scalars = symbols.sizes.scalars(symbols.outputs.iter().flat_map(|output| output.shape.clone()));
        self.read(&scalars.into_iter().filter(|&scalar| !symbols.is_scalar_input(scalar)).collect::<Vec<_>>());
        let storage = |output: &gc_ir::Output| OutputStorage {
            shape: output.shape.iter().map(|&extent| self.size(extent)).collect(),
            leaves: output.leaves.iter().map(|&leaf| host.storage(leaf)).collect(),
        };
        symbols.outputs.iter().map(storage).collect()
    }

    fn read(&mut self, scalars: &[ArrayId]) {
        if !scalars.is_empty() {
            let read = |&scalar: &ArrayId| (self.host.register(Size::Scalar(scalar)), self.host.buffer(scalar));
            self.steps.push(Step::Read(scalars.iter().map(read).collect()));
            self.forget_sizes();
        }
    }

    fn carry(&mut self, node: NodeId, to: &[ArrayId], from: &Carried) {
        let host = self.host;
        let mut pairs: Vec<_> =
            to.iter().zip(&from.arrays).map(|(&to, &from)| (host.storage(to), host.storage(from))).collect();
        for (index, &size) in from.sizes.iter().enumerate() {
            let registers = [Size::Carried(node, index), host.symbols.sizes[size]].map(|size| host.register(size));
            if let constant @ Expr::Int(_) = self.size(size) {
                self.steps.push(Step::Let(registers[1], constant));
            }
            pairs.push((Storage::Register(registers[0]), Storage::Register(registers[1])));
        }
        self.steps.push(Step::Rebind(pairs));
        self.forget_sizes();
    }

    fn either(&mut self, condition: SizeId, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match self.size(condition) {
            Expr::Int(0) => otherwise(self),
            Expr::Int(_) => then(self),
            condition => {
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.steps.push(Step::If { condition, then, otherwise })
            }
        }
    }

    /// The steps that `write` adds. They may never run, so the sizes that they compute are forgotten.
    fn block(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Step> {
        let (outer, computed) = (mem::take(&mut self.steps), self.computed.clone());
        write(self);
        self.computed.retain(|size| computed.contains(size));
        mem::replace(&mut self.steps, outer)
    }

    fn size(&mut self, size: SizeId) -> Expr {
        self.compute([size]);
        self.host.operand(size)
    }

    fn compute(&mut self, wanted: impl IntoIterator<Item = SizeId>) {
        let (host, sizes) = (self.host, &self.host.symbols.sizes);
        for size in sizes.reached(wanted, |size| !self.computed.contains(size)) {
            if let Size::Apply(operator, a, b) = sizes[size] {
                self.computed.insert(size);
                self.steps
                    .push(Step::Let(host.register(sizes[size]), host.operand(a).apply(operator, host.operand(b))));
            }
        }
    }

    /// Marks the sizes that depend on a scalar or a carried size as out of date.
    fn forget_sizes(&mut self) {
        self.computed.retain(|&size| self.host.symbols.sizes.is_fixed(size));
    }
}
