//! Routes all that is particular to a GPU through the emulator's hook, as operations that the emulator knows by name.
//!
//! - `llvm.nvvm.NAME` becomes the operation `NAME`, and inline assembly the one named by its text without spaces.
//!   Arguments and results travel as their bits.
//! - Each memory access first asks `load`, `load.invariant`, `load.atomic`, `store` or `store.atomic` for the host's
//!   address, and gives the device's address, the size, the alignment and the address space.
//!   Volatile accesses count as atomic, and an atomic update as a store.

use std::slice;

use indexmap::IndexSet;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::Builder;
use inkwell::context::ContextRef;
use inkwell::llvm_sys::core::{LLVMGetCalledValue, LLVMGetInlineAsmAsmString, LLVMIsAInlineAsm};
use inkwell::module::Module;
use inkwell::targets::TargetData;
use inkwell::types::{AnyType, BasicMetadataTypeEnum, BasicTypeEnum, IntType};
use inkwell::values::{
    AnyValue, AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, CallSiteValue, FunctionValue,
    InstructionOpcode, InstructionValue, IntValue, PointerValue,
};
use inkwell::{AddressSpace, AtomicOrdering};
use itertools::Itertools;

use super::Error;

const MOST_ARGUMENTS: usize = 4;

pub(super) struct Hooks<'a, 'ctx> {
    context: ContextRef<'ctx>,
    builder: Builder<'ctx>,
    layout: &'a TargetData,
    word: IntType<'ctx>,
    hook: PointerValue<'ctx>,
    operations: IndexSet<String>,
    sites: u64,
}

impl<'a, 'ctx> Hooks<'a, 'ctx> {
    pub fn new(module: &Module<'ctx>, layout: &'a TargetData) -> Self {
        let context = module.get_context();
        let pointer = context.ptr_type(AddressSpace::default());
        let hook = module.add_global(pointer, None, "gc.hook");
        hook.set_initializer(&pointer.const_null());
        let (builder, word, hook) = (context.create_builder(), context.i64_type(), hook.as_pointer_value());
        Self { context, builder, layout, word, hook, operations: IndexSet::new(), sites: 0 }
    }

    /// The names of the operations so far, one a line, in the order of their numbers.
    pub fn operations(&self) -> String {
        self.operations.iter().join("\n")
    }

    pub fn insert_into(&mut self, function: FunctionValue<'ctx>) -> Result<(), Error> {
        let instructions = function.get_basic_block_iter().flat_map(|block| block.get_instructions()).collect_vec();
        for instruction in instructions {
            self.builder.position_before(&instruction);
            let atomic = || {
                instruction.get_volatile() == Ok(true)
                    || instruction.get_atomic_ordering() != Ok(AtomicOrdering::NotAtomic)
            };
            let stored = |index| operand(instruction, index).get_type().as_any_type_enum();
            let (operation, pointer, value) = match instruction.get_opcode() {
                InstructionOpcode::Load if atomic() => ("load.atomic", 0, instruction.get_type()),
                InstructionOpcode::Load if self.is_invariant(function, instruction) => {
                    ("load.invariant", 0, instruction.get_type())
                }
                InstructionOpcode::Load => ("load", 0, instruction.get_type()),
                InstructionOpcode::Store => (if atomic() { "store.atomic" } else { "store" }, 1, stored(0)),
                InstructionOpcode::AtomicRMW | InstructionOpcode::AtomicCmpXchg => ("store.atomic", 0, stored(1)),
                InstructionOpcode::Call => {
                    self.replace_call(instruction)?;
                    continue;
                }
                _ => continue,
            };
            let bytes = self.layout.get_store_size(&value);
            // An atomic update is always aligned to its size.
            let alignment = instruction.get_alignment().map_or(bytes, u64::from);
            self.redirect(instruction, pointer, operation, self.word.const_int(bytes, false), alignment)?;
        }
        Ok(())
    }

    /// Whether the back end may use the non-coherent cache (`ld.global.nc`) for this load.
    fn is_invariant(&self, function: FunctionValue<'ctx>, load: InstructionValue<'ctx>) -> bool {
        let mut base = operand(load, 0);
        while let Some(offset) = base.as_instruction_value()
            && offset.get_opcode() == InstructionOpcode::GetElementPtr
        {
            base = operand(offset, 0);
        }
        let is_constant = |index| {
            ["noalias", "readonly"]
                .map(Attribute::get_named_enum_kind_id)
                .iter()
                .all(|&attribute| function.get_enum_attribute(AttributeLoc::Param(index as u32), attribute).is_some())
        };
        load.get_metadata(self.context.get_kind_id("invariant.load")).is_some()
            || function.get_param_iter().position(|parameter| parameter == base).is_some_and(is_constant)
    }

    /// Makes an instruction use the host's address in place of its operand `index`.
    fn redirect(
        &mut self,
        instruction: InstructionValue<'ctx>,
        index: u32,
        operation: &str,
        bytes: IntValue<'ctx>,
        alignment: u64,
    ) -> Result<(), Error> {
        let pointer = operand(instruction, index).into_pointer_value();
        let space = (0..=5).find(|&space: &u16| pointer.get_type().get_address_space() == space.into());
        let space = space.ok_or_else(|| not_emulated(instruction))?;
        let [alignment, space] = [alignment, space.into()].map(|number| self.word.const_int(number, false));
        let address = self.builder.build_ptr_to_int(pointer, self.word, "")?;
        let host = self.call_hook(operation, &[address, bytes, alignment, space])?;
        instruction.set_operand(index, self.builder.build_int_to_ptr(host, pointer.get_type(), "")?);
        Ok(())
    }

    fn replace_call(&mut self, instruction: InstructionValue<'ctx>) -> Result<(), Error> {
        let call = CallSiteValue::try_from(instruction).expect("it is a call");
        if let Some(text) = inline_assembly(call) {
            if text.starts_with("ld.global") {
                return self.replace_by_load(instruction);
            }
            if text.starts_with("red.global.add.v") {
                return self.replace_by_sum(instruction);
            }
            return self.replace_by_operation(instruction, &text.split_whitespace().join(""));
        }
        let callee = call.get_called_fn_value().ok_or_else(|| not_emulated(instruction))?;
        let name = callee.get_name().to_string_lossy();
        if let Some(operation) = name.strip_prefix("llvm.nvvm.") {
            if operation.starts_with("mma.") {
                return self.replace_mma(instruction, operation);
            }
            if operation.starts_with("cp.async.cg.") {
                return self.replace_by_copy(instruction);
            }
            return self.replace_by_operation(instruction, operation);
        }
        let accesses: &[_] = match name.split('.').nth(1) {
            _ if callee.get_intrinsic_id() == 0 => return Ok(()),
            Some("memset") => &["store"],
            Some("memcpy" | "memmove") => &["store", "load"],
            Some("masked" | "vp") => return Err(not_emulated(instruction)),
            _ => return Ok(()),
        };
        let bytes = self.builder.build_int_z_extend(operand(instruction, 2).into_int_value(), self.word, "")?;
        for (index, operation) in (0..).zip(accesses) {
            let alignment = Attribute::get_named_enum_kind_id("align");
            let alignment = call.get_enum_attribute(AttributeLoc::Param(index), alignment);
            self.redirect(instruction, index, operation, bytes, alignment.map_or(1, Attribute::get_enum_value))?;
        }
        Ok(())
    }

    /// Replaces inline assembly that loads with a cache hint by a plain load.
    fn replace_by_load(&mut self, call: InstructionValue<'ctx>) -> Result<(), Error> {
        let word = call.get_type().into_int_type();
        let load = self.builder.build_load(word, operand(call, 0).into_pointer_value(), "")?;
        let load = load.as_instruction_value().expect("a load is an instruction");
        call.replace_all_uses_with(&load);
        call.erase_from_basic_block();
        self.builder.position_before(&load);
        let bytes = self.layout.get_store_size(&word);
        self.redirect(load, 0, "load", self.word.const_int(bytes, false), bytes)
    }

    /// Replaces a vector reduction by a load and a store, between which no other thread runs.
    fn replace_by_sum(&mut self, call: InstructionValue<'ctx>) -> Result<(), Error> {
        // The operands are the address, the terms and the callee.
        let (count, index) = (call.get_num_operands() - 2, self.context.i32_type());
        let (vector, bytes) = (self.context.f32_type().vec_type(count), 4 * u64::from(count));
        let mut terms = vector.get_poison();
        for lane in 0..count {
            terms = self.builder.build_insert_element(
                terms,
                operand(call, 1 + lane),
                index.const_int(lane.into(), false),
                "",
            )?;
        }
        self.redirect(call, 0, "store.atomic", self.word.const_int(bytes, false), bytes)?;
        let address = operand(call, 0).into_pointer_value();
        let before = self.builder.build_load(vector, address, "")?.into_vector_value();
        self.builder.build_store(address, self.builder.build_float_add(before, terms, "")?)?;
        call.erase_from_basic_block();
        Ok(())
    }

    /// Replaces an asynchronous copy of a vector by one that is done at once.
    fn replace_by_copy(&mut self, call: InstructionValue<'ctx>) -> Result<(), Error> {
        let [to, from] = [0, 1].map(|index| operand(call, index).into_pointer_value());
        let vector = self.builder.build_load(self.word.vec_type(2), from, "")?;
        let store = self.builder.build_store(to, vector)?;
        call.erase_from_basic_block();
        let load = vector.as_instruction_value().expect("a load is an instruction");
        [(load, 0, "load"), (store, 1, "store")].into_iter().try_for_each(|(access, pointer, operation)| {
            self.builder.position_before(&access);
            self.redirect(access, pointer, operation, self.word.const_int(16, false), 16)
        })
    }

    /// An `mma` has too many operands for the hook, so the upper and the lower eight rows each make a call. It takes the
    /// mask of all lanes, and a pair of registers each of the left operand, the right one and the sums.
    fn replace_mma(&mut self, call: InstructionValue<'ctx>, operation: &str) -> Result<(), Error> {
        let (register, total) = (self.context.i32_type(), operand(call, 6).get_type());
        let mut sums = call.get_type().into_struct_type().get_poison();
        for half in 0..2 {
            let mut arguments = vec![self.word.const_int(u32::MAX.into(), false)];
            for indices in [[half, half + 2], [4, 5], [6 + 2 * half, 7 + 2 * half]] {
                let mut pair = register.vec_type(2).get_poison();
                for (place, index) in (0..).zip(indices) {
                    let bits = self.builder.build_bit_cast(operand(call, index), register, "")?;
                    pair = self.builder.build_insert_element(pair, bits, register.const_int(place, false), "")?;
                }
                arguments.push(self.builder.build_bit_cast(pair, self.word, "")?.into_int_value());
            }
            let pair = self.call_hook(operation, &arguments)?;
            let pair = self.builder.build_bit_cast(pair, register.vec_type(2), "")?.into_vector_value();
            for place in 0..2 {
                let sum = self.builder.build_extract_element(pair, register.const_int(place.into(), false), "")?;
                let sum = self.builder.build_bit_cast(sum, total, "")?;
                sums = self.builder.build_insert_value(sums, sum, 2 * half + place, "")?.into_struct_value();
            }
        }
        call.replace_all_uses_with(&sums.as_instruction_value().expect("it is computed from a call"));
        call.erase_from_basic_block();
        Ok(())
    }

    fn replace_by_operation(&mut self, call: InstructionValue<'ctx>, operation: &str) -> Result<(), Error> {
        let bits_of = |hooks: &Self, value: BasicTypeEnum<'ctx>| {
            let bits = u32::try_from(hooks.layout.get_bit_size(&value)).ok().filter(|&bits| bits <= 64);
            let bits = bits.filter(|_| !value.is_struct_type() && !value.is_array_type());
            bits.and_then(|bits| hooks.context.custom_width_int_type(bits.try_into().ok()?).ok())
                .ok_or_else(|| not_emulated(call))
        };
        // The last operand is the callee.
        let mut arguments = Vec::new();
        for index in 0..call.get_num_operands() - 1 {
            let bits = match operand(call, index) {
                BasicValueEnum::PointerValue(pointer) => self.builder.build_ptr_to_int(pointer, self.word, "")?,
                value => self.builder.build_bit_cast(value, bits_of(self, value.get_type())?, "")?.into_int_value(),
            };
            arguments.push(self.builder.build_int_z_extend(bits, self.word, "")?);
        }
        if arguments.len() > MOST_ARGUMENTS {
            return Err(not_emulated(call));
        }
        let result = self.call_hook(operation, &arguments)?;
        if let Ok(wanted) = BasicTypeEnum::try_from(call.get_type()) {
            let bits = self.builder.build_int_truncate(result, bits_of(self, wanted)?, "")?;
            let result = match wanted {
                BasicTypeEnum::PointerType(pointer) => self.builder.build_int_to_ptr(bits, pointer, "")?.into(),
                _ => self.builder.build_bit_cast(bits, wanted, "")?,
            };
            call.replace_all_uses_with(&result.as_instruction_value().expect("it is computed from a call"));
        }
        call.erase_from_basic_block();
        Ok(())
    }

    fn call_hook(&mut self, operation: &str, arguments: &[IntValue<'ctx>]) -> Result<IntValue<'ctx>, Error> {
        let (number, _) = self.operations.insert_full(operation.into());
        self.sites += 1;
        let names = [number as u64, self.sites].map(|number| self.context.i32_type().const_int(number, false));
        let padded = arguments.iter().copied().pad_using(MOST_ARGUMENTS, |_| self.word.const_zero());
        let (types, values): (Vec<_>, Vec<_>) = padded
            .chain(names)
            .map(|value| (BasicMetadataTypeEnum::from(value.get_type()), BasicMetadataValueEnum::from(value)))
            .unzip();
        let hook = self.builder.build_load(self.hook.get_type(), self.hook, "")?.into_pointer_value();
        let call = self.builder.build_indirect_call(self.word.fn_type(&types, false), hook, &values, "")?;
        Ok(call.try_as_basic_value().unwrap_basic().into_int_value())
    }
}

fn operand(instruction: InstructionValue<'_>, index: u32) -> BasicValueEnum<'_> {
    instruction.get_operand(index).and_then(|operand| operand.value()).expect("a verified instruction has its operands")
}

fn inline_assembly(call: CallSiteValue) -> Option<String> {
    // SAFETY: `call` is a live call, and LLVM gives the start and the length of a text that its context owns.
    unsafe {
        let callee = LLVMIsAInlineAsm(LLVMGetCalledValue(call.as_value_ref()));
        if callee.is_null() {
            return None;
        }
        let mut len = 0;
        let text = LLVMGetInlineAsmAsmString(callee, &mut len);
        Some(String::from_utf8_lossy(slice::from_raw_parts(text.cast(), len)).into())
    }
}

fn not_emulated(instruction: InstructionValue) -> Error {
    Error::NotEmulated(instruction.print_to_string().to_string().trim().into())
}
