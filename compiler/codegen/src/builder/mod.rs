//! A thin, structured builder over inkwell, so that a skeleton reads like the code that it stands for.

mod bf16;
mod memory;
mod value;

use gc_ir::Scalar;
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::llvm_sys::core::{LLVMReplaceMDNodeOperandWith, LLVMValueAsMetadata};
use inkwell::module::Module;
use inkwell::types::{BasicMetadataTypeEnum, BasicType, BasicTypeEnum, FunctionType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, CallSiteValue, FunctionValue, InstructionValue,
    PhiValue,
};
pub use memory::{Cache, Pointer, Space};
pub use value::{Operand, Value};

/// The leaves of one element.
pub type Leaves<'a> = Vec<Value<'a>>;

/// The LLVM module being written and the position in it, with structured control flow in place of basic blocks.
pub struct Code<'a> {
    pub context: &'a Context,
    pub module: &'a Module<'a>,
    pub builder: &'a Builder<'a>,
    pub is_gpu: bool,
    /// Whether the target has the instructions for pairs of 16-bit floats that came with sm_80.
    has_half_pairs: bool,
    pub fast_math: bool,
}

/// The builder fails only if it has no position, or is given operands of the wrong kind.
pub fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("an instruction is well formed")
}

impl<'a> Code<'a> {
    /// `arch` is that of a GPU, such as 80 for sm_80.
    pub fn new(
        context: &'a Context,
        module: &'a Module<'a>,
        builder: &'a Builder<'a>,
        arch: Option<u32>,
        fast_math: bool,
    ) -> Self {
        Self { context, module, builder, is_gpu: arch.is_some(), has_half_pairs: arch >= Some(80), fast_math }
    }

    pub fn llvm_type(&self, ty: Scalar) -> BasicTypeEnum<'a> {
        match ty {
            Scalar::Bool => self.context.bool_type().into(),
            Scalar::I8 | Scalar::U8 => self.context.i8_type().into(),
            Scalar::I16 | Scalar::U16 | Scalar::Bf16 => self.context.i16_type().into(),
            Scalar::I32 | Scalar::U32 => self.context.i32_type().into(),
            Scalar::I64 | Scalar::U64 => self.context.i64_type().into(),
            Scalar::F16 => self.context.f16_type().into(),
            Scalar::F32 => self.context.f32_type().into(),
            Scalar::F64 => self.context.f64_type().into(),
        }
    }

    pub fn value(&'a self, ty: Scalar, raw: impl Into<BasicValueEnum<'a>>) -> Value<'a> {
        Value { code: self, ty, raw: raw.into() }
    }

    /// The value with these bits.
    pub fn constant(&'a self, ty: Scalar, bits: u64) -> Value<'a> {
        let carrier = value::unsigned(ty);
        let bits = bits & u64::MAX >> (64 - ty.bits());
        self.value(carrier, self.llvm_type(carrier).into_int_type().const_int(bits, false)).bitcast(ty)
    }

    pub fn i64(&'a self, value: i64) -> Value<'a> {
        self.constant(Scalar::I64, value as u64)
    }

    pub fn u32(&'a self, value: u32) -> Value<'a> {
        self.constant(Scalar::U32, value.into())
    }

    pub fn boolean(&'a self, value: bool) -> Value<'a> {
        self.constant(Scalar::Bool, value.into())
    }

    pub fn zeros(&'a self, types: impl IntoIterator<Item = Scalar>) -> Leaves<'a> {
        types.into_iter().map(|ty| self.constant(ty, 0)).collect()
    }

    /// Calls an intrinsic or a function of the math library.
    pub fn call(&'a self, name: &str, result: Scalar, arguments: &[Value<'a>]) -> Value<'a> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.raw).collect();
        let raw = self.call_raw(name, Some(result), &arguments);
        self.value(result, raw.expect("the function was declared with a result"))
    }

    pub fn call_raw(
        &self,
        name: &str,
        result: Option<Scalar>,
        arguments: &[BasicValueEnum<'a>],
    ) -> Option<BasicValueEnum<'a>> {
        let (ty, arguments) = self.signature(result, arguments);
        let function = self.module.get_function(name).unwrap_or_else(|| self.module.add_function(name, ty, None));
        built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().basic()
    }

    /// See [`gc_ir::Op::Mma`]. LLVM makes one instruction of the four calls that ask for its sums.
    pub fn mma(&'a self, factors: Scalar, operands: &[Value<'a>], sum: usize) -> Value<'a> {
        let (total, sums) = (operands[6].ty, [self.llvm_type(operands[6].ty); 4]);
        let name = match factors {
            Scalar::F16 => "llvm.nvvm.mma.m16n8k16.row.col.f32.f32",
            Scalar::Bf16 => "llvm.nvvm.mma.m16n8k16.row.col.bf16",
            Scalar::F32 => "llvm.nvvm.mma.m16n8k8.row.col.tf32",
            _ => "llvm.nvvm.mma.and.popc.m16n8k256.row.col.b1",
        };
        let argument = |operand: &Value<'a>| match (operand.ty, factors) {
            (Scalar::U32, Scalar::F16) => {
                built(self.builder.build_bit_cast(operand.raw, self.context.f16_type().vec_type(2), ""))
            }
            _ => operand.raw,
        };
        let (ty, arguments) = self.signature(None, &operands.iter().map(argument).collect::<Vec<_>>());
        let ty = self.context.struct_type(&sums, false).fn_type(&ty.get_param_types(), false);
        let function = self.module.get_function(name).unwrap_or_else(|| self.module.add_function(name, ty, None));
        let all = built(self.builder.build_call(function, &arguments, "")).try_as_basic_value().unwrap_basic();
        self.value(total, built(self.builder.build_extract_value(all.into_struct_value(), sum as u32, "")))
    }

    /// One instruction of PTX that LLVM lacks.
    pub fn assembly(
        &self,
        text: &str,
        constraints: &str,
        result: Option<Scalar>,
        arguments: &[BasicValueEnum<'a>],
    ) -> Option<BasicValueEnum<'a>> {
        let (ty, arguments) = self.signature(result, arguments);
        let callee =
            self.context.create_inline_asm(ty, text.into(), constraints.into(), result.is_none(), false, None, false);
        built(self.builder.build_indirect_call(ty, callee, &arguments, "")).try_as_basic_value().basic()
    }

    /// As `assembly`, for an instruction that only computes a word, and that LLVM may therefore reuse or remove.
    fn computed(&'a self, text: &str, constraints: &str, arguments: &[BasicValueEnum<'a>]) -> Value<'a> {
        let word = self.assembly(text, constraints, Some(Scalar::U32), arguments).expect("it has a result");
        self.value(Scalar::U32, word).pure()
    }

    /// As `opaque`, for a condition. On a CPU it is the condition itself.
    pub fn opaque_flag(&'a self, flag: Value<'a>) -> Value<'a> {
        if self.is_gpu { self.opaque(flag.cast(Scalar::U32)).ne(0) } else { flag }
    }

    /// A copy of a 32-bit word by inline PTX. LLVM cannot see through it, and so cannot undo the way the word was
    /// computed.
    pub fn opaque(&'a self, word: Value<'a>) -> Value<'a> {
        let copy = self.assembly("mov.b32 $0, $1;", "=r,r", Some(word.ty), &[word.raw]);
        self.value(word.ty, copy.expect("the instruction has a result"))
    }

    fn signature(
        &self,
        result: Option<Scalar>,
        arguments: &[BasicValueEnum<'a>],
    ) -> (FunctionType<'a>, Vec<BasicMetadataValueEnum<'a>>) {
        let types: Vec<BasicMetadataTypeEnum> = arguments.iter().map(|argument| argument.get_type().into()).collect();
        let ty = match result {
            Some(result) => self.llvm_type(result).fn_type(&types, false),
            None => self.context.void_type().fn_type(&types, false),
        };
        (ty, arguments.iter().map(|&argument| argument.into()).collect())
    }

    fn current_block(&self) -> BasicBlock<'a> {
        self.builder.get_insert_block().expect("a function is being built")
    }

    fn function(&self) -> FunctionValue<'a> {
        self.current_block().get_parent().expect("a block lies in a function")
    }

    fn new_block(&self) -> BasicBlock<'a> {
        self.context.append_basic_block(self.function(), "")
    }

    /// Emits straight-line code at the start of the function, where it is visible everywhere.
    pub fn in_prologue<T>(&self, emit: impl FnOnce() -> T) -> T {
        let (here, prologue) = (self.current_block(), self.function().get_first_basic_block());
        if prologue == Some(here) {
            return emit();
        }
        self.builder.position_before(&prologue.and_then(|block| block.get_terminator()).expect("it ends in a branch"));
        let result = emit();
        self.builder.position_at_end(here);
        result
    }

    pub fn when(&'a self, condition: Value<'a>, then: impl FnOnce()) {
        self.when_else(condition, then, || ());
    }

    pub fn when_else(&'a self, condition: Value<'a>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        fn giving_nothing<'a>(emit: impl FnOnce()) -> Leaves<'a> {
            emit();
            Vec::new()
        }
        self.either(condition, || giving_nothing(then), || giving_nothing(otherwise));
    }

    /// Gives zeros where `condition` is false.
    pub fn or_zeros(&'a self, condition: Value<'a>, then: impl FnOnce() -> Leaves<'a>) -> Leaves<'a> {
        let types = std::cell::OnceCell::new();
        let then = || {
            let values = then();
            types.get_or_init(|| values.iter().map(|value| value.ty).collect::<Vec<_>>());
            values
        };
        self.branch(condition, then, || self.zeros(types.get().into_iter().flatten().copied()))
    }

    pub fn either(
        &'a self,
        condition: Value<'a>,
        then: impl FnOnce() -> Leaves<'a>,
        otherwise: impl FnOnce() -> Leaves<'a>,
    ) -> Leaves<'a> {
        if condition.as_constant() == Some(0) { otherwise() } else { self.branch(condition, then, otherwise) }
    }

    fn branch(
        &'a self,
        condition: Value<'a>,
        then: impl FnOnce() -> Leaves<'a>,
        otherwise: impl FnOnce() -> Leaves<'a>,
    ) -> Leaves<'a> {
        if condition.as_constant() == Some(1) {
            return then();
        }
        let (first, second, after) = (self.new_block(), self.new_block(), self.new_block());
        built(self.builder.build_conditional_branch(condition.int(), first, second));
        self.builder.position_at_end(first);
        let (first, first_end) = (then(), self.jump(after));
        self.builder.position_at_end(second);
        let (second, second_end) = (otherwise(), self.jump(after));
        self.builder.position_at_end(after);
        let (phis, merged) = self.phis(&first, first_end);
        add_incoming(&phis, &second, second_end);
        merged
    }

    /// A do-while loop. `body` takes the state, and gives whether to run again and values that start with the next
    /// state. The result is the last round's values.
    pub fn repeat(
        &'a self,
        init: &[Value<'a>],
        body: impl FnOnce(Leaves<'a>) -> (Value<'a>, Leaves<'a>),
    ) -> Leaves<'a> {
        self.repeat_with_exits(init, 1, |state, _| body(state))
    }

    /// As `repeat`, but `body` may also leave early, and it is unrolled so many times if that is more than 1.
    pub fn repeat_with_exits(
        &'a self,
        init: &[Value<'a>],
        unroll: u32,
        body: impl FnOnce(Leaves<'a>, &mut Exits<'a>) -> (Value<'a>, Leaves<'a>),
    ) -> Leaves<'a> {
        let head = self.new_block();
        let before = self.jump(head);
        self.builder.position_at_end(head);
        let (phis, state) = self.phis(init, before);
        let mut exits = Exits { after: self.new_block(), taken: Vec::new() };
        let (again, next) = body(state, &mut exits);
        let end = self.current_block();
        add_incoming(&phis, &next[..phis.len()], end);
        let latch = built(self.builder.build_conditional_branch(again.int(), head, exits.after));
        // LLVM would pair up the rounds of a narrow sum, in the 16-bit instructions that `promotion` avoids.
        let is_narrow = self.is_gpu && init.iter().any(|value| value.ty.is_integer() && value.ty.bytes() < 4);
        let hints = [(unroll > 1).then_some(("unroll.count", unroll)), is_narrow.then_some(("vectorize.width", 1))];
        self.hint(latch, &hints.into_iter().flatten().collect::<Vec<_>>());
        self.builder.position_at_end(exits.after);
        let (phis, results) = self.phis(&next, end);
        exits.taken.iter().for_each(|(values, from)| add_incoming(&phis, values, *from));
        results
    }

    /// Sets these of a loop's `llvm.loop.*` properties.
    fn hint(&'a self, latch: InstructionValue<'a>, hints: &[(&str, u32)]) {
        if hints.is_empty() {
            return;
        }
        let context = self.context;
        let hint = |&(name, value): &(&str, u32)| {
            let name = context.metadata_string(&format!("llvm.loop.{name}"));
            context.metadata_node(&[name.into(), self.u32(value).raw.into()]).into()
        };
        // LLVM requires a loop's metadata node to refer to itself in its first operand.
        let operands = [context.metadata_string("itself").into()].into_iter().chain(hints.iter().map(hint));
        let node = context.metadata_node(&operands.collect::<Vec<_>>());
        // SAFETY: the node has an operand 0. inkwell cannot replace one.
        unsafe { LLVMReplaceMDNodeOperandWith(node.as_value_ref(), 0, LLVMValueAsMetadata(node.as_value_ref())) };
        latch.set_metadata(node, context.get_kind_id("llvm.loop")).expect("it is a node");
    }

    /// `for i in (from..to).step_by(step)`, with state. `to + step` must not overflow.
    pub fn fold_range(
        &'a self,
        (from, to): (Value<'a>, Value<'a>),
        step: impl Operand<'a>,
        init: &[Value<'a>],
        body: impl FnOnce(Value<'a>, Leaves<'a>) -> Leaves<'a>,
    ) -> Leaves<'a> {
        let rounds = || {
            let round = |mut state: Leaves<'a>| {
                let index = state.remove(0);
                let (state, next) = (body(index, state), index.advance(step));
                (next.lt(to), [vec![next], state].concat())
            };
            self.repeat(&[&[from], init].concat(), round).split_off(1)
        };
        self.either(from.lt(to), rounds, || init.to_vec())
    }

    pub fn for_range(&'a self, range: (Value<'a>, Value<'a>), step: impl Operand<'a>, body: impl FnOnce(Value<'a>)) {
        self.fold_range(range, step, &[], |index, nothing| {
            body(index);
            nothing
        });
    }

    /// A `for_range` of so few rounds that unrolling it would only add tests.
    pub fn for_short_range(
        &'a self,
        range: (Value<'a>, Value<'a>),
        step: impl Operand<'a>,
        body: impl FnOnce(Value<'a>),
    ) {
        let mut latch = None;
        self.for_range(range, step, |index| {
            body(index);
            latch = Some(self.current_block());
        });
        if let Some(branch) = latch.and_then(|block| block.get_terminator()) {
            self.hint(branch, &[("unroll.count", 1)]);
        }
    }

    /// Ends the current block, and gives it.
    fn jump(&self, to: BasicBlock<'a>) -> BasicBlock<'a> {
        built(self.builder.build_unconditional_branch(to));
        self.current_block()
    }

    fn phis(&'a self, values: &[Value<'a>], from: BasicBlock<'a>) -> (Vec<PhiValue<'a>>, Leaves<'a>) {
        let phis: Vec<_> = values.iter().map(|value| built(self.builder.build_phi(value.raw.get_type(), ""))).collect();
        add_incoming(&phis, values, from);
        let merged = phis.iter().zip(values).map(|(phi, value)| self.value(value.ty, phi.as_basic_value())).collect();
        (phis, merged)
    }
}

/// The early ways out of a loop.
pub struct Exits<'a> {
    after: BasicBlock<'a>,
    taken: Vec<(Leaves<'a>, BasicBlock<'a>)>,
}

impl<'a> Exits<'a> {
    /// Leaves the loop with these results, unless `condition` holds.
    pub fn unless(&mut self, condition: Value<'a>, results: Leaves<'a>) {
        let (code, rest) = (condition.code, condition.code.new_block());
        built(code.builder.build_conditional_branch(condition.int(), rest, self.after));
        self.taken.push((results, code.current_block()));
        code.builder.position_at_end(rest);
    }
}

fn add_incoming<'a>(phis: &[PhiValue<'a>], values: &[Value<'a>], from: BasicBlock<'a>) {
    for (phi, value) in itertools::zip_eq(phis, values) {
        phi.add_incoming(&[(&value.raw, from)]);
    }
}

impl Value<'_> {
    /// Lets LLVM reuse or remove the inline assembly that gave this integer.
    fn pure(self) -> Self {
        let call = self.raw.as_instruction_value().and_then(|call| CallSiteValue::try_from(call).ok());
        crate::toolchain::mark_pure(call.expect("it is a call"));
        self
    }
}
