//! The host's side of a kernel: a register for each size, a buffer for each array, and the steps with which a skeleton
//! allocates its scratch memory and launches its entry points.

mod arithmetic;
mod deduplication;
mod packing;
mod prepared;
mod steps;
mod varying;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gc_ir::{ArrayId, Operator, Polynomial, Schedule, Size, SizeId, Symbols};
use gc_plan::{Buffer, BufferId, CocktailStorage, Expr, HostProgram, Register, Scalar, Step, Storage};

pub use self::arithmetic::Arithmetic;
use self::deduplication::DistinctKernels;
pub use self::packing::Packing;
use self::varying::Varying;
use crate::builder::Code;

/// The steps that run one kernel or sort, wherever the plan has them.
pub struct Launches {
    /// The sizes whose registers must be up to date before the steps.
    pub sizes: BTreeSet<SizeId>,
    pub steps: Vec<Step>,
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
    /// The sizes that `steps` use.
    sizes: RefCell<BTreeSet<SizeId>>,
}

impl<'a> Host<'a> {
    pub fn new(code: &'a Code<'a>, schedule: &'a Schedule, packs: bool, most_shared_bytes: usize) -> Self {
        let host = Self {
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
            sizes: RefCell::default(),
        };
        // The inputs' sizes get the first registers, which makes a plan easier to read.
        (0..schedule.symbols.size_names.len()).for_each(|size| _ = host.register(Size::Input(size)));
        host
    }

    /// What `emit` adds.
    pub fn launches(&self, emit: impl FnOnce()) -> Launches {
        Launches { steps: self.capture(emit), sizes: self.sizes.take() }
    }

    pub fn new_register(&self) -> Register {
        let mut program = self.program.borrow_mut();
        program.registers += 1;
        Register(program.registers - 1)
    }

    pub fn register(&self, size: Size) -> Register {
        *self.registers.borrow_mut().entry(size).or_insert_with(|| self.new_register())
    }

    /// The register of a size, or its value if that is a constant.
    pub fn operand(&self, size: SizeId) -> Expr {
        let sizes = &self.symbols.sizes;
        sizes.as_constant(size).map_or_else(|| Expr::Get(self.register(sizes[size])), Expr::Int)
    }

    /// A size, which the plan computes before the launches that use it.
    pub fn size(&self, size: SizeId) -> Expr {
        self.sizes.borrow_mut().insert(size);
        self.operand(size)
    }

    /// A polynomial that has no variables.
    pub fn evaluate(&self, polynomial: &Polynomial) -> Expr {
        polynomial.terms().fold(Expr::Int(0), |sum, (monomial, coefficient)| {
            let factors = monomial.sizes.iter().map(|&size| self.size(size));
            sum.plus(factors.fold(Expr::Int(coefficient), |product, factor| product.apply(Operator::Mul, factor)))
        })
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
