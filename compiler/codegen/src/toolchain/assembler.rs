//! Avoids what NVIDIA's assembler gets wrong. This comes after the optimiser, which makes such code of its own.
//!
//! - It takes the result of `neg.s16` and `abs.s16` to be sign-extended already, which for -32768 it is not.
//! - Told to store the low bits of a register that a float instruction wrote, it converts that float to an integer.
//! - Told to widen the bits of a float that was converted from a predicate, it may give 1 for those of 1.0.

use std::collections::HashSet;

use gc_ir::Scalar;
use inkwell::builder::Builder;
use inkwell::module::Module;
use inkwell::types::IntType;
use inkwell::values::{BasicValue, BasicValueEnum, InstructionOpcode, InstructionValue, IntValue};

use super::Error;

pub fn avoid_faults(module: &Module) -> Result<(), Error> {
    let (builder, word) = (module.get_context().create_builder(), module.get_context().i32_type());
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    let instructions: Vec<_> = blocks.flat_map(|block| block.get_instructions()).collect();
    for instruction in instructions {
        builder.position_before(&instruction);
        if let Some((operand, is_abs)) = negated(instruction) {
            let wide = builder.build_int_s_extend(operand, word, "")?;
            let mut result = builder.build_int_neg(wide, "")?;
            if is_abs {
                let is_negative = builder.build_int_compare(inkwell::IntPredicate::SLT, wide, word.const_zero(), "")?;
                result = builder.build_select(is_negative, result, wide, "")?.into_int_value();
            }
            let narrow = low_bits(&builder, result, operand.get_type())?;
            instruction.replace_all_uses_with(&narrow.as_instruction_value().expect("a copy is no constant"));
            instruction.erase_from_basic_block();
        } else if let Some((flag, value)) = float_of_flag(instruction) {
            let [then, otherwise] =
                [value, 0.0].map(|value| instruction.get_type().into_float_type().const_float(value));
            let float = builder.build_select(flag, then, otherwise, "")?;
            instruction.replace_all_uses_with(&float.as_instruction_value().expect("the flag is no constant"));
            instruction.erase_from_basic_block();
        } else if let Some((bits, stored)) = stored_part_of_float(instruction) {
            instruction.set_operand(0, low_bits(&builder, builder.build_int_cast(bits, word, "")?, stored)?);
        }
    }
    Ok(())
}

/// Of a copy of a 32-bit word, which keeps the back end from joining this to the instruction that made the word.
fn low_bits<'a>(builder: &Builder<'a>, word: IntValue<'a>, narrow: IntType<'a>) -> Result<IntValue<'a>, Error> {
    let (context, ty) = (narrow.get_context(), word.get_type().fn_type(&[word.get_type().into()], false));
    let copy = context.create_inline_asm(ty, "mov.b32 $0, $1;".into(), "=r,r".into(), false, false, None, false);
    let kept = builder.build_indirect_call(ty, copy, &[word.into()], "")?.try_as_basic_value().unwrap_basic();
    Ok(builder.build_int_cast(kept.into_int_value(), narrow, "")?)
}

/// Of a conversion from one bit to a float: that bit, and what it becomes if it is set.
fn float_of_flag(instruction: InstructionValue) -> Option<(IntValue, f64)> {
    let value = match instruction.get_opcode() {
        InstructionOpcode::UIToFP => 1.0,
        InstructionOpcode::SIToFP => -1.0,
        _ => return None,
    };
    let BasicValueEnum::IntValue(flag) = instruction.get_operand(0)?.value()? else { return None };
    (flag.get_type().get_bit_width() == 1).then_some((flag, value))
}

/// Of a store of the low bits of what may be a float: all the bits, and the type that is stored.
fn stored_part_of_float(store: InstructionValue) -> Option<(IntValue, IntType)> {
    let stored = (store.get_opcode() == InstructionOpcode::Store).then(|| store.get_operand(0)?.value())??;
    let cut = stored.as_instruction_value().filter(|cut| cut.get_opcode() == InstructionOpcode::Trunc)?;
    let BasicValueEnum::IntValue(bits) = cut.get_operand(0)?.value()? else { return None };
    let (mut sources, mut seen) = (vec![bits.as_basic_value_enum()], HashSet::new());
    while let Some(source) = sources.pop() {
        if source.is_float_value() {
            return Some((bits, stored.into_int_value().get_type()));
        }
        if let Some(copy) = source.as_instruction_value()
            && let InstructionOpcode::BitCast
            | InstructionOpcode::Phi
            | InstructionOpcode::Select
            | InstructionOpcode::Freeze = copy.get_opcode()
            && seen.insert(copy)
        {
            sources.extend(copy.get_operands().filter_map(|operand| operand?.value()));
        }
    }
    None
}

/// The operand of a 16-bit negation or absolute value, and whether it is the latter.
fn negated(instruction: InstructionValue) -> Option<(IntValue, bool)> {
    let operand = |index| instruction.get_operand(index)?.value();
    let found = match instruction.get_opcode() {
        InstructionOpcode::Sub if matches!(operand(0)?, BasicValueEnum::IntValue(left) if left.is_null()) => {
            (operand(1)?, false)
        }
        InstructionOpcode::Call if operand(2)?.get_name() == c"llvm.abs.i16" => (operand(0)?, true),
        _ => return None,
    };
    Some((found.0.into_int_value(), found.1))
        .filter(|(operand, _)| operand.get_type().get_bit_width() == Scalar::I16.bits())
}
