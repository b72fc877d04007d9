//! A [`Frame`] is one entry point under construction, together with its launch. Skeletons write their code through it.
//! Whenever that code asks for a host value or a buffer, the frame adds a parameter, and the matching argument to the
//! launch.

mod entry;
mod shared;
mod threads;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;

use gc_ir::{ArrayId, Kernel, Size, SizeId, Statement};
use gc_plan::{Argument, BufferId, Expr, FaultId, KernelId, Scalar, Step, Storage, control};
use inkwell::types::BasicTypeEnum;
use inkwell::values::BasicValueEnum;

use self::shared::SharedMemory;
use crate::builder::{Code, Pointer, Space, Value, built};
use crate::host::{Arithmetic, Host};

/// The shape of a launch's blocks.
#[derive(Clone, Copy)]
pub struct BlockShape {
    pub threads: u32,
    /// A GPU limits registers so that this many blocks fit on a multiprocessor. With 0 its assembler chooses.
    pub min_blocks_per_sm: u32,
}

#[derive(PartialEq)]
enum Parameter {
    Block,
    Blocks,
    Host(Argument),
}

/// Stands for a parameter in the code, until the function's signature is known.
struct Placeholder<'a> {
    parameter: Parameter,
    value: BasicValueEnum<'a>,
    /// Whether it can be `noalias`: no other parameter or thread reaches what this thread accesses through it.
    exclusive: bool,
}

/// Adds steps to the plan.
type Steps<'a> = Box<dyn FnOnce(&Host<'a>) + 'a>;

pub struct Frame<'a, 'h> {
    pub code: &'a Code<'a>,
    pub host: &'h Host<'a>,
    pub threads: u32,
    /// See [`Kernel::streamed`](gc_ir::Kernel::streamed).
    pub streamed: Cell<&'a [ArrayId]>,
    name: String,
    id: KernelId,
    placeholders: RefCell<Vec<Placeholder<'a>>>,
    scratch: RefCell<Vec<BufferId>>,
    traffic: RefCell<Vec<(BufferId, Expr)>>,
    shared: SharedMemory<'a>,
    before_launch: RefCell<Vec<Steps<'a>>>,
    after_launch: RefCell<Vec<Steps<'a>>>,
    faulted: OnceCell<Pointer<'a>>,
}

impl<'a> Deref for Frame<'a, '_> {
    type Target = &'a Code<'a>;

    fn deref(&self) -> &Self::Target {
        &self.code
    }
}

impl<'a> Frame<'a, '_> {
    fn parameter(&self, parameter: Parameter, ty: BasicTypeEnum<'a>, exclusive: bool) -> BasicValueEnum<'a> {
        let mut placeholders = self.placeholders.borrow_mut();
        if let Some(known) = placeholders.iter().find(|known| known.parameter == parameter) {
            return known.value;
        }
        let nowhere = self.pointer_type(Space::Local).const_null();
        let value = self.in_prologue(|| built(self.builder.build_load(ty, nowhere, "")));
        placeholders.push(Placeholder { parameter, value, exclusive });
        value
    }

    fn integer(&self, parameter: Parameter) -> Value<'a> {
        self.value(Scalar::I64, self.parameter(parameter, self.llvm_type(Scalar::I64), false))
    }

    /// An `i64` that the host computes.
    pub fn argument(&self, value: &Expr) -> Value<'a> {
        match *value {
            Expr::Int(value) => self.i64(value),
            _ => self.integer(Parameter::Host(Argument::Value(value.clone()))),
        }
    }

    /// The constant of a statement. It is an argument if kernels that are otherwise alike have other values there.
    pub fn constant_of(&self, statement: &Statement, ty: Scalar, bits: u64) -> Value<'a> {
        if self.host.varying.contains(statement) {
            self.integer(Parameter::Host(Argument::Value(Expr::Int(bits as i64)))).low_bits_as(ty)
        } else {
            self.constant(ty, bits)
        }
    }

    pub fn size(&self, size: SizeId) -> Value<'a> {
        self.argument(&self.host.size(size))
    }

    /// This block's number, as an `i64`.
    pub fn block(&self) -> Value<'a> {
        if self.is_gpu { self.special("ctaid.x").cast(Scalar::I64) } else { self.integer(Parameter::Block) }
    }

    pub fn blocks(&self) -> Value<'a> {
        if self.is_gpu { self.special("nctaid.x").cast(Scalar::I64) } else { self.integer(Parameter::Blocks) }
    }

    pub fn special(&self, register: &str) -> Value<'a> {
        self.in_prologue(|| self.call(&format!("llvm.nvvm.read.ptx.sreg.{register}"), Scalar::U32, &[]))
    }

    /// How many blocks of this kernel the device runs at once.
    pub fn resident(&self) -> Expr {
        Expr::Resident(self.id)
    }

    fn pointer(&self, argument: Argument, ty: Scalar, space: Space, exclusive: bool) -> Pointer<'a> {
        let raw = self.parameter(Parameter::Host(argument), self.pointer_type(space).into(), exclusive);
        Pointer { code: self.code, ty, space, raw: raw.into_pointer_value() }
    }

    /// A pointer to a buffer. `space` is `Space::Constant` if the launch does not change it, and otherwise
    /// `Space::Global`.
    pub fn buffer(&self, buffer: BufferId, space: Space) -> Pointer<'a> {
        let ty = self.host.program.borrow().buffers[buffer.0 as usize].element;
        self.pointer(Argument::Buffer(buffer), ty, space, space == Space::Constant)
    }

    /// An array that the launch only reads, with its elements at their full width.
    pub fn input(&self, array: ArrayId) -> Pointer<'a> {
        assert!(!self.host.may_be_packed(array), "a column that may be packed is loaded through its `Source`");
        // A staged kernel loads well ahead. The assembler would move loads of constant memory to where they are used.
        let space = if self.is_staged() { Space::Global } else { Space::Constant };
        self.shared_array(array).unwrap_or_else(|| self.buffer(self.host.buffer(array), space))
    }

    /// An array of which each element is written by one thread, and none is read.
    pub fn output(&self, array: ArrayId) -> Pointer<'a> {
        let ty = self.host.symbols.arrays[array].ty;
        self.shared_array(array)
            .unwrap_or_else(|| self.pointer(Argument::Buffer(self.host.buffer(array)), ty, Space::Global, true))
    }

    pub fn scalar(&self, array: ArrayId) -> Value<'a> {
        match self.host.storage(array) {
            Storage::Register(register) => {
                self.argument(&Expr::Get(register)).low_bits_as(self.host.symbols.arrays[array].ty)
            }
            Storage::Buffer(_) => self.input(array).load(),
        }
    }

    /// Allocates global memory that is freed after this launch.
    pub fn scratch(&self, purpose: &str, ty: Scalar, len: Expr, zeroed: bool) -> Pointer<'a> {
        let buffer = self.host.new_buffer(&format!("{} {purpose}", self.name), ty);
        self.allocate(buffer, len);
        if zeroed {
            self.host.push(Step::Fill { buffer, byte: 0 });
        }
        self.buffer(buffer, Space::Global)
    }

    /// Gives a buffer memory for this launch, and for the steps before and after it.
    pub fn allocate(&self, buffer: BufferId, len: Expr) {
        self.host.push(Step::Alloc { buffer, len });
        self.scratch.borrow_mut().push(buffer);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds steps in front of the launch. `steps` is called after this kernel has been written, so it may add kernels
    /// of its own.
    pub fn before_launch(&self, steps: impl FnOnce(&Host<'a>) + 'a) {
        self.before_launch.borrow_mut().push(Box::new(steps));
    }

    pub fn after_launch(&self, steps: impl FnOnce(&Host<'a>) + 'a) {
        self.after_launch.borrow_mut().push(Box::new(steps));
    }

    /// A word of the control block, the small buffer in which kernels record a fault and count their finished blocks.
    pub fn control(&self, word: usize) -> Pointer<'a> {
        self.pointer(Argument::Control, Scalar::U64, Space::Global, false).at(word)
    }

    /// Records a fault, unless another has been.
    pub fn fail(&self, fault: FaultId, values: &[Value<'a>]) {
        self.fail_with(self.constant(Scalar::U64, fault.0.into()), values);
    }

    /// Runs `store` if `end` is within a capacity, and else records its fault.
    pub fn within_capacity(&self, capacity: Option<(SizeId, FaultId)>, end: Value<'a>, store: impl FnOnce()) {
        let Some((len, fault)) = capacity else { return store() };
        self.when_else(end.le(self.size(len)), store, || self.when(self.member().eq(0), || self.fail(fault, &[])));
    }

    pub fn fail_with(&self, fault: Value<'a>, values: &[Value<'a>]) {
        let (none, code) = (self.constant(Scalar::U64, 0), fault + 1);
        self.when(self.control(control::FAULT).compare_and_swap(none, code).eq(none), || {
            for (index, value) in values.iter().enumerate() {
                self.control(control::VALUES + index).store(value.bits());
            }
        });
        self.faulted().store(self.boolean(true));
    }

    /// Whether this thread or an earlier launch has recorded a fault. Loops test it, since after a fault they run on
    /// placeholder values and might never end.
    pub fn faulted(&self) -> Pointer<'a> {
        *self.faulted.get_or_init(|| self.in_prologue(|| self.variable(self.control(control::FAULT).load().ne(0))))
    }

    /// Reports to the profiler how many elements the launch moves to or from a buffer.
    pub fn moves(&self, buffer: BufferId, elements: Expr) {
        self.traffic.borrow_mut().push((buffer, elements));
    }

    pub fn moves_all(&self, buffer: BufferId) {
        self.moves(buffer, Expr::Int(i64::MAX));
    }

    /// Reports each of a kernel's arrays to the profiler once, if the host is sure to know its length.
    pub fn moves_arrays_of(&self, kernel: &Kernel) {
        self.moves_arrays_but(kernel, &[]);
    }

    pub fn moves_arrays_but(&self, kernel: &Kernel, unread: &[ArrayId]) {
        let (host, symbols) = (self.host, self.host.symbols);
        let known = symbols.sizes.closure(kernel.sizes());
        let is_unknown = |size: &SizeId| {
            matches!(symbols.sizes[*size], Size::Scalar(array) if !symbols.is_scalar_input(array))
                && !known.contains(size)
        };
        for array in [kernel.reads(), kernel.writes()].concat().into_iter().filter(|array| !unread.contains(array)) {
            let shape = &symbols.arrays[array].shape;
            if !shape.is_empty() && !symbols.sizes.closure(shape.clone()).iter().any(is_unknown) {
                let reads_one_element = kernel.shape.is_empty() && !kernel.function.body.loops();
                self.moves(
                    host.buffer(array),
                    if reads_one_element { host.len(array).at_most(1) } else { host.len(array) },
                );
            }
        }
    }
}
