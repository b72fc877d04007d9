//! Translates a schedule's steps into the plan's host program, with a register for each size and a buffer for each
//! array. For each kernel or sort it calls the [`Target`], which writes the entry points and adds their launches.

mod arithmetic;
mod deduplication;
mod packing;
mod prepared;
mod steps;
mod varying;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use gc_ir::{ArrayId, Carried, Kernel, NodeId, Schedule, Size, SizeId, Sort, Specialisation, Symbols};
use gc_plan::pages::PageDecoder;
use gc_plan::{
    Buffer, BufferId, CocktailStorage, Expr, HostProgram, KernelId, OutputStorage, Register, Scalar, Step, Storage,
};

pub use self::arithmetic::Arithmetic;
use self::deduplication::DistinctKernels;
pub use self::packing::Packing;
use self::varying::Varying;
use crate::builder::Code;

pub trait Target {
    fn kernel<'a>(&self, host: &Host<'a>, kernel: &'a Kernel);

    /// Adds the kernels and steps of a sort, whose results are already allocated. A column whose result is `None` is
    /// only a key.
    fn sort(&self, host: &Host, name: &str, sort: &Sort, results: &[Option<ArrayId>]);

    /// Adds a [`HostProgram::readback`], if these steps gain from one.
    fn readback(&self, _host: &Host, _steps: &[Step]) -> Option<KernelId> {
        None
    }

    /// Adds a [`HostProgram::decoder`], if the program needs one.
    fn decoder(&self, _host: &Host) -> Option<PageDecoder> {
        None
    }
}

pub struct Host<'a> {
    pub code: &'a Code<'a>,
    pub schedule: &'a Schedule,
    pub symbols: &'a Symbols,
    /// Whether any kernel can record a fault.
    pub may_fault: bool,
    /// The most shared memory that a GPU can give one block.
    pub most_shared_bytes: usize,
    pub program: RefCell<HostProgram>,
    pub distinct_kernels: RefCell<DistinctKernels<'a>>,
    pub varying: Varying,
    pub kernel_names: RefCell<HashSet<String>>,
    /// The storage of each prepared matrix that is laid out as a cocktail, keyed by its offsets.
    pub cocktails: RefCell<HashMap<ArrayId, CocktailStorage>>,
    /// It is set once a kernel uses the heap of built strings.
    pub heap: RefCell<Option<gc_plan::HeapStorage>>,
    /// The columns that may be packed.
    packable: HashSet<ArrayId>,
    /// The registers of the packable columns that kernels have loaded so far.
    packings: RefCell<BTreeMap<ArrayId, Packing>>,
    steps: RefCell<Vec<Step>>,
    buffers: RefCell<HashMap<ArrayId, BufferId>>,
    registers: RefCell<HashMap<Size, Register>>,
    /// The sizes whose registers are up to date.
    computed: RefCell<HashSet<SizeId>>,
}

impl<'a> Host<'a> {
    pub fn new(code: &'a Code<'a>, schedule: &'a Schedule, packs: bool, most_shared_bytes: usize) -> Self {
        Self {
            code,
            schedule,
            symbols: &schedule.symbols,
            may_fault: schedule.symbols.text.is_built
                || schedule.kernels.iter().any(|kernel| kernel.function.body.may_fail()),
            most_shared_bytes,
            program: RefCell::default(),
            distinct_kernels: RefCell::default(),
            varying: Varying::of(&schedule.kernels),
            kernel_names: RefCell::default(),
            cocktails: RefCell::default(),
            heap: RefCell::default(),
            packings: RefCell::default(),
            packable: if packs { packing::packable_columns(schedule) } else { HashSet::new() },
            steps: RefCell::default(),
            buffers: RefCell::default(),
            registers: RefCell::default(),
            computed: RefCell::default(),
        }
    }

    pub fn program(self, target: &dyn Target) -> HostProgram {
        let symbols = self.symbols;
        let sizes = (0..symbols.size_names.len()).map(|size| self.register(Size::Input(size))).collect();
        let run = self.capture(|| self.steps(target, &self.schedule.steps));
        let readback = target.readback(&self, &run);
        let decoder = target.decoder(&self);
        let mut outputs = Vec::new();
        let finish = self.capture(|| {
            let scalars = symbols.sizes.scalars(symbols.outputs.iter().flat_map(|output| output.shape.clone()));
            self.read(&scalars.into_iter().filter(|&scalar| !symbols.is_scalar_input(scalar)).collect::<Vec<_>>());
            outputs.extend(symbols.outputs.iter().map(|output| OutputStorage {
                shape: output.shape.iter().map(|&extent| self.size(extent)).collect(),
                leaves: output.leaves.iter().map(|&leaf| self.storage(leaf)).collect(),
            }));
        });
        let (text, prepare) = (self.text(), self.preparations());
        let if_used = |&leaf: &ArrayId| self.is_used(leaf).then(|| self.storage(leaf));
        let inputs = symbols.inputs.iter().map(|leaves| leaves.iter().map(if_used).collect()).collect();
        let faults = symbols.faults.iter().cloned().collect();
        HostProgram {
            faults,
            sizes,
            inputs,
            outputs,
            text,
            prepare,
            run,
            finish,
            readback,
            decoder,
            ..self.program.take()
        }
    }

    fn steps(&self, target: &dyn Target, steps: &'a [gc_ir::Step]) {
        steps.iter().for_each(|step| self.step(target, step));
    }

    fn step(&self, target: &dyn Target, step: &'a gc_ir::Step) {
        use gc_ir::Step::*;
        match step {
            Alloc { array, len } => self.push(Step::Alloc { buffer: self.buffer(*array), len: self.size(*len) }),
            Clear(array) => self.push(Step::Fill { buffer: self.buffer(*array), byte: 0 }),
            Free(array) => self.push(Step::Free(self.buffer(*array))),
            Share { from, to } => self.push(Step::Rebind(vec![(self.storage(*to), self.storage(*from))])),
            Own { array, len } => self.push(Step::Own { buffer: self.buffer(*array), len: self.size(*len) }),
            Launch(kernel) => {
                let kernel = &self.schedule.kernels[*kernel];
                self.launch_first(target, &kernel.specialisations, kernel)
            }
            Sort { name, sort, results } => target.sort(self, name, sort, results),
            Read(scalars) => self.read(scalars),
            Require { condition, fault, values } => {
                let fail = || {
                    self.push(Step::Fail {
                        fault: *fault,
                        values: values.iter().map(|&value| self.size(value)).collect(),
                    })
                };
                self.either(self.size(*condition), || (), fail);
            }
            Carry { node, to, from } => self.carry(*node, to, from),
            If { condition, then, otherwise } => {
                self.either(self.size(*condition), || self.steps(target, then), || self.steps(target, otherwise));
            }
            Loop { condition, body } => {
                let mut sizes = Vec::new();
                step.visit(&mut |step| sizes.extend(step.sizes(&self.schedule.kernels, self.symbols)));
                let parts = self.symbols.sizes.closure(sizes).into_iter();
                parts.filter(|&size| self.symbols.sizes.is_fixed(size)).for_each(|size| drop(self.size(size)));
                self.forget_sizes();
                let (condition, body) = (self.size(*condition), self.capture(|| self.steps(target, body)));
                self.push(Step::Loop { condition, body });
            }
            Retry { capacities, body } => {
                self.forget_sizes();
                let mut may_overflow = Expr::Int(0);
                let body = self.capture(|| {
                    self.steps(target, body);
                    may_overflow =
                        capacities.iter().map(|it| self.size(it.may_overflow)).fold(Expr::Int(0), Expr::at_least);
                });
                let capacities = capacities.iter().map(|it| (self.register(Size::Scalar(it.factor)), it.fault));
                self.push(Step::Retry { body, may_overflow, capacities: capacities.collect() });
            }
        }
    }

    /// Launches the first of the `specialisations` whose condition holds, or else the `general` kernel.
    fn launch_first(&self, target: &dyn Target, specialisations: &'a [Specialisation], general: &'a Kernel) {
        let [Specialisation { condition, kernel, .. }, others @ ..] = specialisations else {
            return target.kernel(self, general);
        };
        let special = || self.launch_first(target, &kernel.specialisations, kernel);
        self.either(self.size(*condition), special, || self.launch_first(target, others, general));
    }

    fn read(&self, scalars: &[ArrayId]) {
        if !scalars.is_empty() {
            self.push(Step::Read(
                scalars.iter().map(|&scalar| (self.register(Size::Scalar(scalar)), self.buffer(scalar))).collect(),
            ));
            self.forget_sizes();
        }
    }

    fn carry(&self, node: NodeId, to: &[ArrayId], from: &Carried) {
        let arrays = to.iter().zip(&from.arrays).map(|(&to, &from)| (self.storage(to), self.storage(from)));
        let sizes = from.sizes.iter().enumerate().map(|(index, &size)| {
            (
                Storage::Register(self.register(Size::Carried(node, index))),
                Storage::Register(self.assign(self.size(size))),
            )
        });
        self.push(Step::Rebind(arrays.chain(sizes).collect()));
        self.forget_sizes();
    }

    /// Marks the sizes that depend on a scalar or a carried size as out of date.
    fn forget_sizes(&self) {
        self.computed.borrow_mut().retain(|&size| self.symbols.sizes.is_fixed(size));
    }

    pub fn push(&self, step: Step) {
        self.steps.borrow_mut().push(step);
    }

    /// Gives the steps that `emit` adds, without adding them. They may never run, so sizes that they compute are
    /// forgotten.
    pub fn capture(&self, emit: impl FnOnce()) -> Vec<Step> {
        let (outer, computed) = (self.steps.take(), self.computed.borrow().clone());
        emit();
        self.computed.borrow_mut().retain(|size| computed.contains(size));
        self.steps.replace(outer)
    }

    pub fn either(&self, condition: Expr, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition {
            Expr::Int(0) => otherwise(),
            Expr::Int(_) => then(),
            _ => self.push(Step::If { condition, then: self.capture(then), otherwise: self.capture(otherwise) }),
        }
    }

    /// As `either`, for a condition that depends on the kernel that `then` launches, such as how many of its blocks are
    /// resident.
    pub fn either_by_kernel(
        &self,
        condition: impl FnOnce(KernelId) -> Expr,
        then: impl FnOnce() -> KernelId,
        otherwise: impl FnOnce(),
    ) {
        let mut kernel = None;
        let then = self.capture(|| kernel = Some(then()));
        let condition = condition(kernel.expect("the steps have been written"));
        self.push(Step::If { condition, then, otherwise: self.capture(otherwise) });
    }

    pub fn new_register(&self) -> Register {
        let mut program = self.program.borrow_mut();
        program.registers += 1;
        Register(program.registers - 1)
    }

    pub fn register(&self, size: Size) -> Register {
        *self.registers.borrow_mut().entry(size).or_insert_with(|| self.new_register())
    }

    fn assign(&self, value: Expr) -> Register {
        if let Expr::Get(register) = value {
            return register;
        }
        let register = self.new_register();
        self.push(Step::Let(register, value));
        register
    }

    /// Computes a value once, for several uses.
    pub fn keep(&self, value: Expr) -> Expr {
        if let Expr::Int(_) = value { value } else { Expr::Get(self.assign(value)) }
    }

    pub fn size(&self, size: SizeId) -> Expr {
        let sizes = &self.symbols.sizes;
        let get = |size| sizes.as_constant(size).map_or_else(|| Expr::Get(self.register(sizes[size])), Expr::Int);
        for part in sizes.reached([size], |part| !self.computed.borrow().contains(part)) {
            if let Size::Apply(operator, a, b) = sizes[part] {
                self.computed.borrow_mut().insert(part);
                self.push(Step::Let(self.register(sizes[part]), get(a).apply(operator, get(b))));
            }
        }
        get(size)
    }

    /// The number of elements in an array.
    pub fn len(&self, array: ArrayId) -> Expr {
        self.symbols.arrays[array].shape.iter().fold(Expr::Int(1), |len, &extent| len.times(self.size(extent)))
    }

    pub fn storage(&self, array: ArrayId) -> Storage {
        if self.symbols.is_scalar_input(array) {
            Storage::Register(self.register(Size::Scalar(array)))
        } else {
            Storage::Buffer(self.buffer(array))
        }
    }

    /// An array's buffer. That of a column may be packed: see [`Self::packing`].
    pub fn buffer(&self, array: ArrayId) -> BufferId {
        let array = self.stand_in(array);
        let gc_ir::Array { name, ty, .. } = &self.symbols.arrays[array];
        *self.buffers.borrow_mut().entry(array).or_insert_with(|| self.new_buffer(name, *ty))
    }

    /// Whether any step so far has named this array's buffer or register.
    pub fn is_used(&self, array: ArrayId) -> bool {
        self.buffers.borrow().contains_key(&array) || self.registers.borrow().contains_key(&Size::Scalar(array))
    }

    pub fn buffer_if_used(&self, array: ArrayId) -> Option<BufferId> {
        self.buffers.borrow().get(&array).copied()
    }

    pub fn new_buffer(&self, name: &str, element: Scalar) -> BufferId {
        let buffers = &mut self.program.borrow_mut().buffers;
        buffers.push(Buffer { name: name.into(), element });
        BufferId(buffers.len() as u32 - 1)
    }
}
