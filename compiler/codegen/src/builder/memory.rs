//! Typed pointers, with their scalar, vector and atomic loads and stores.

use std::ops::Range;

use gc_ir::Scalar;
use inkwell::llvm_sys::{LLVMAtomicOrdering, core as llvm};
use inkwell::module::Linkage;
use inkwell::types::{BasicType, BasicTypeEnum, PointerType, VectorType};
use inkwell::values::{AsValueRef, BasicValue, BasicValueEnum, InstructionValue, IntValue, PointerValue};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp};
use itertools::Itertools;

use super::value::unsigned;
use super::{Code, Leaves, Operand, Value, built};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Local,
    Global,
    /// Global memory that does not change during the launch.
    Constant,
    Shared,
}

/// The level of cache that a prefetch fills.
#[derive(Clone, Copy)]
pub enum Cache {
    L1 = 1,
    L2 = 2,
}

#[derive(Clone, Copy)]
pub struct Pointer<'a> {
    pub code: &'a Code<'a>,
    pub ty: Scalar,
    pub space: Space,
    pub raw: PointerValue<'a>,
}

/// The type that holds a value in memory.
fn stored(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::U8 } else { ty }
}

impl<'a> Code<'a> {
    pub fn pointer_type(&self, space: Space) -> PointerType<'a> {
        self.context.ptr_type(match space {
            Space::Global | Space::Constant if self.is_gpu => AddressSpace::from(1),
            Space::Shared => AddressSpace::from(3),
            _ => AddressSpace::default(),
        })
    }

    /// An array of the thread's own. It lives in registers if all its indices turn out constant.
    pub fn local(&'a self, ty: Scalar, len: usize) -> Pointer<'a> {
        let array = self.llvm_type(stored(ty)).array_type(len as u32);
        let raw = self.in_prologue(|| built(self.builder.build_alloca(array, "")));
        align(raw.as_instruction(), if len > 1 { 32 } else { ty.bytes() });
        Pointer { code: self, ty, space: Space::Local, raw }
    }

    /// The local array that has this [`Pointer::address`].
    pub fn local_at(&'a self, ty: Scalar, address: Value<'a>) -> Pointer<'a> {
        let raw = built(self.builder.build_int_to_ptr(address.int(), self.pointer_type(Space::Local), ""));
        Pointer { code: self, ty, space: Space::Local, raw }
    }

    pub fn variable(&'a self, init: Value<'a>) -> Pointer<'a> {
        let variable = self.local(init.ty, 1);
        variable.store(init);
        variable
    }

    /// A table of constants, from their bits.
    pub fn table(&'a self, ty: Scalar, entries: &[u64]) -> Pointer<'a> {
        let carrier = self.llvm_type(unsigned(stored(ty))).into_int_type();
        let contents =
            carrier.const_array(&entries.iter().map(|&bits| carrier.const_int(bits, false)).collect::<Vec<_>>());
        let is_same = |global: &inkwell::values::GlobalValue| global.get_initializer() == Some(contents.into());
        let global = self.module.get_globals().find(is_same).unwrap_or_else(|| {
            let space = self.pointer_type(Space::Constant).get_address_space();
            let name = format!("table{}", self.module.get_globals().count());
            let global = self.module.add_global(contents.get_type(), Some(space), &name);
            global.set_initializer(&contents);
            global.set_constant(true);
            global.set_linkage(Linkage::Internal);
            global
        });
        Pointer { code: self, ty, space: Space::Constant, raw: global.as_pointer_value() }
    }

    /// Orders this thread's accesses before it and after it, as all other threads of the device see them.
    pub fn fence(&self) {
        if self.is_gpu {
            self.call_raw("llvm.nvvm.membar.gl", None, &[]);
        } else {
            built(self.builder.build_fence(AtomicOrdering::AcquireRelease, false, ""));
        }
    }
}

fn align(instruction: Option<InstructionValue>, bytes: usize) {
    instruction
        .expect("an access is an instruction")
        .set_alignment(bytes as u32)
        .expect("alignments are powers of two");
}

impl<'a> Value<'a> {
    /// The element of type `ty` whose bytes in memory are this value's lowest. A caller's `bool` may be any byte but 0.
    pub fn loaded_as(self, ty: Scalar) -> Self {
        match ty {
            Scalar::Bool => self.cast(Scalar::U8).ne(0),
            _ if ty == self.ty => self,
            _ => self.low_bits_as(ty),
        }
    }
}

impl<'a> Pointer<'a> {
    /// The same memory, as elements of another type.
    pub fn of(self, ty: Scalar) -> Self {
        Self { ty, ..self }
    }

    /// The same memory, as unsigned integers of the same size.
    pub fn bits(self) -> Self {
        self.of(unsigned(stored(self.ty)))
    }

    /// The address of element `index`, which may lie outside the array.
    pub fn at(self, index: impl Operand<'a>) -> Self {
        let index = index.beside(self.code.i64(0)).cast(Scalar::I64);
        // SAFETY: one index over a sized type is a well-formed address computation.
        let raw = unsafe { self.code.builder.build_gep(self.element_type(), self.raw, &[index.int()], "") };
        Self { raw: built(raw), ..self }
    }

    pub fn address(self) -> Value<'a> {
        self.code
            .value(Scalar::U64, built(self.code.builder.build_ptr_to_int(self.raw, self.code.context.i64_type(), "")))
    }

    /// The aligned 32-bit word that holds a narrow element, and the element's shift in it.
    pub fn enclosing_word(self) -> (Self, Value<'a>) {
        let offset = self.address().cast(Scalar::I64) & 3;
        (self.of(Scalar::U8).at(-offset).of(Scalar::U32), offset.cast(Scalar::U32) * 8)
    }

    /// Selects `other` where `condition` holds, and otherwise this pointer. The result is taken to be in this pointer's
    /// space.
    pub fn or(self, condition: Value<'a>, other: Self) -> Self {
        let raw = built(self.code.builder.build_select(condition.int(), other.raw, self.raw, ""));
        Self { raw: raw.into_pointer_value(), ..self }
    }

    fn element_type(self) -> BasicTypeEnum<'a> {
        self.code.llvm_type(stored(self.ty))
    }

    fn load_raw(self, ty: BasicTypeEnum<'a>, alignment: usize) -> BasicValueEnum<'a> {
        let (context, raw) = (self.code.context, built(self.code.builder.build_load(ty, self.raw, "")));
        align(raw.as_instruction_value(), alignment);
        if let Some(load) = raw.as_instruction_value().filter(|_| self.space == Space::Constant) {
            load.set_metadata(context.metadata_node(&[]), context.get_kind_id("invariant.load")).expect("it is a node");
        }
        raw
    }

    pub fn load(self) -> Value<'a> {
        self.code.value(stored(self.ty), self.load_raw(self.element_type(), self.ty.bytes())).loaded_as(self.ty)
    }

    /// A GPU's streaming load (`ld.cs`), for data that is read once and should not evict other lines. Gives 0 unless
    /// `wanted`.
    pub fn load_once(self, wanted: Value<'a>) -> Value<'a> {
        let load = || {
            let (word, register) = match self.ty.bytes() {
                2 => (Scalar::U16, "=h,l"),
                4 => (Scalar::U32, "=r,l"),
                8 => (Scalar::U64, "=l,l"),
                _ => return vec![self.load()],
            };
            let loaded = self.code.assembly(
                &format!("ld.global.cs.b{} $0, [$1];", word.bits()),
                register,
                Some(word),
                &[self.raw.into()],
            );
            vec![self.code.value(word, loaded.expect("a load has a result")).bitcast(self.ty)]
        };
        self.code.or_zeros(wanted, load)[0]
    }

    /// As `load_lane`, by a streaming load if the vector fills one word. The array must not change during the kernel.
    pub fn load_lane_once(self, count: usize, lane: usize) -> Value<'a> {
        let word =
            [Scalar::U16, Scalar::U32, Scalar::U64].into_iter().find(|word| word.bytes() == count * self.ty.bytes());
        let Some(word) = word else { return self.load_lane(count, lane) };
        (self.of(word).load_once(self.code.boolean(true)).pure() >> (lane * 8 * self.ty.bytes())).loaded_as(self.ty)
    }

    pub fn store(self, value: Value<'a>) {
        align(Some(built(self.code.builder.build_store(self.raw, value.cast(stored(self.ty)).raw))), self.ty.bytes());
    }

    /// Loads `count` consecutive elements as one vector. The first one's index must be a multiple of `count`.
    pub fn load_vector(self, count: usize) -> Leaves<'a> {
        self.load_lanes(count, 0..count, false)
    }

    /// As `load_vector`. In PTX each element of a volatile access is atomic for the whole system, with no order.
    pub fn load_volatile(self, count: usize) -> Leaves<'a> {
        self.load_lanes(count, 0..count, true)
    }

    /// One element of `load_vector`. LLVM loads the vector once for all that are asked for.
    pub fn load_lane(self, count: usize, lane: usize) -> Value<'a> {
        self.load_lanes(count, lane..lane + 1, false)[0]
    }

    fn load_lanes(self, count: usize, lanes: Range<usize>, is_volatile: bool) -> Leaves<'a> {
        let words = self.words(count);
        let vector = self.load_raw(words.vector.into(), (count * self.ty.bytes()).min(16)).into_vector_value();
        vector.as_instruction().expect("a load is an instruction").set_volatile(is_volatile).expect("it is a load");
        let element = |index: usize| {
            let word = built(self.code.builder.build_extract_element(
                vector,
                self.code.u32((index / words.holds) as u32).int(),
                "",
            ));
            match self.code.value(words.ty, word) {
                word if words.ty == self.ty => word,
                word => (word >> (index % words.holds * 8 * self.ty.bytes())).loaded_as(self.ty),
            }
        };
        lanes.map(element).collect()
    }

    pub fn store_vector(self, values: &[Value<'a>]) {
        self.store_words(values, false);
    }

    /// Stores values for which other blocks or the host may be polling. See [`Self::load_volatile`].
    pub fn store_volatile(self, values: &[Value<'a>]) {
        self.store_words(values, true);
    }

    fn store_words(self, values: &[Value<'a>], is_volatile: bool) {
        let words = self.words(values.len());
        let mut vector = words.vector.get_poison();
        for (index, parts) in values.chunks(words.holds).enumerate() {
            let placed = parts
                .iter()
                .enumerate()
                .map(|(part, value)| value.bits().cast(words.ty) << (part * 8 * self.ty.bytes()));
            let word =
                if words.ty == self.ty { parts[0] } else { placed.reduce(|a, b| a | b).expect("a word has parts") };
            vector =
                built(self.code.builder.build_insert_element(vector, word.raw, self.code.u32(index as u32).int(), ""));
        }
        let store = built(self.code.builder.build_store(self.raw, vector));
        align(Some(store), (values.len() * self.ty.bytes()).min(16));
        store.set_volatile(is_volatile).expect("it is a store");
    }

    /// Narrow elements travel packed in 32-bit words.
    fn words(self, count: usize) -> Words<'a> {
        let holds = (4 / self.ty.bytes()).clamp(1, count);
        let ty = match holds * self.ty.bytes() {
            _ if holds == 1 => stored(self.ty),
            2 => Scalar::U16,
            _ => Scalar::U32,
        };
        let vector = match self.code.llvm_type(ty) {
            BasicTypeEnum::FloatType(word) => word.vec_type((count / holds) as u32),
            word => word.into_int_type().vec_type((count / holds) as u32),
        };
        Words { ty, holds, vector }
    }

    /// Prefetches the cache line of this address, which may lie outside the array.
    pub fn prefetch(self, cache: Cache) {
        let code = self.code;
        if code.is_gpu {
            code.assembly(&format!("prefetch.global.L{} [$0];", cache as u32), "l", None, &[self.raw.into()]);
        } else {
            let [read, locality, data] = [0, 4 - cache as u32, 1].map(|choice| code.u32(choice).raw);
            code.call_raw("llvm.prefetch.p0", None, &[self.raw.into(), read, locality, data]);
        }
    }

    /// A relaxed atomic load: it sees other threads' stores, but orders no other access.
    pub fn load_atomic(self) -> Value<'a> {
        let value = self.bits().load();
        self.make_relaxed(value.raw);
        value.loaded_as(self.ty)
    }

    pub fn store_atomic(self, value: Value<'a>) {
        let store = built(self.code.builder.build_store(self.raw, value.bits().cast(unsigned(stored(self.ty))).raw));
        align(Some(store), self.ty.bytes());
        self.make_relaxed(store);
    }

    /// A relaxed atomic read-modify-write, which gives the old value. The caller adds any fences.
    pub fn fetch(self, operation: AtomicRMWBinOp, value: Value<'a>) -> Value<'a> {
        let builder = self.code.builder.as_mut_ptr();
        let (pointer, operand, relaxed) =
            (self.raw.as_value_ref(), value.raw.as_value_ref(), LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic);
        // SAFETY: the builder has a position and both values are of its context. inkwell has no atomics for floats.
        let old = unsafe {
            BasicValueEnum::new(llvm::LLVMBuildAtomicRMWSyncScope(
                builder,
                operation.into(),
                pointer,
                operand,
                relaxed,
                self.scope(),
            ))
        };
        self.code.value(self.ty, old)
    }

    /// Adds to consecutive `f32`s in global memory, each atomically. The first one's index must be a multiple of their
    /// count.
    pub fn add_vector(self, terms: &[Value<'a>]) {
        let (count, operands) = (terms.len(), (1..=terms.len()).map(|number| format!("${number}")).join(", "));
        let arguments: Vec<_> = [self.raw.into()].into_iter().chain(terms.iter().map(|term| term.raw)).collect();
        let text = format!("red.global.add.v{count}.f32 [$0], {{{operands}}};");
        self.code.assembly(&text, &format!("l{},~{{memory}}", ",f".repeat(count)), None, &arguments);
    }

    /// A relaxed compare-and-swap: stores `new` if the integer there is `expected`, and gives what was there.
    pub fn compare_and_swap(self, expected: Value<'a>, new: Value<'a>) -> Value<'a> {
        let (builder, relaxed) = (self.code.builder, AtomicOrdering::Monotonic);
        let pair = built(builder.build_cmpxchg::<IntValue>(self.raw, expected.int(), new.int(), relaxed, relaxed));
        // SAFETY: it is an atomic instruction. inkwell has no scopes.
        unsafe { llvm::LLVMSetAtomicSyncScopeID(pair.as_value_ref(), self.scope()) };
        self.code.value(self.ty, built(builder.build_extract_value(pair, 0, "")))
    }

    /// Orders this thread's accesses before it and after it, for all threads that can reach this memory.
    pub fn fence(self) {
        if self.space == Space::Shared {
            self.code.call_raw("llvm.nvvm.membar.cta", None, &[]);
        } else {
            self.code.fence();
        }
    }

    fn make_relaxed(self, access: impl AsValueRef) {
        // SAFETY: it is a load or a store of an integer, with its natural alignment. inkwell has no scopes.
        unsafe {
            llvm::LLVMSetOrdering(access.as_value_ref(), LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic);
            llvm::LLVMSetAtomicSyncScopeID(access.as_value_ref(), self.scope());
        }
    }

    /// The threads that an atomic access must agree with.
    fn scope(self) -> u32 {
        let name = match self.space {
            Space::Shared => "block",
            _ if self.code.is_gpu => "device",
            _ => "",
        };
        // SAFETY: the name is valid for its length.
        unsafe { llvm::LLVMGetSyncScopeID(self.code.context.raw(), name.as_ptr().cast(), name.len()) }
    }
}

struct Words<'a> {
    ty: Scalar,
    /// The number of elements in each word.
    holds: usize,
    vector: VectorType<'a>,
}
