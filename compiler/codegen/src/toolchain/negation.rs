//! NVIDIA's assembler takes the result of `neg.s16` and `abs.s16` to be sign-extended already, which for -32768 it is not.
//! So those are done in 32 bits. This comes after the optimiser, which makes negations of its own.

use gc_ir::Scalar;
use inkwell::module::Module;
use inkwell::values::{BasicValue, BasicValueEnum, InstructionOpcode, InstructionValue, IntValue};

use super::Error;

pub fn widen(module: &Module) -> Result<(), Error> {
    let (context, builder) = (module.get_context(), module.get_context().create_builder());
    let word = context.i32_type();
    let copy_type = word.fn_type(&[word.into()], false);
    let copy = context.create_inline_asm(copy_type, "mov.b32 $0, $1;".into(), "=r,r".into(), false, false, None, false);
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    let instructions: Vec<_> = blocks.flat_map(|block| block.get_instructions()).collect();
    for instruction in instructions {
        let Some((operand, is_abs)) = negated(instruction) else { continue };
        builder.position_before(&instruction);
        let wide = builder.build_int_s_extend(operand, word, "")?;
        let mut result = builder.build_int_neg(wide, "")?;
        if is_abs {
            let is_negative = builder.build_int_compare(inkwell::IntPredicate::SLT, wide, word.const_zero(), "")?;
            result = builder.build_select(is_negative, result, wide, "")?.into_int_value();
        }
        // The copy keeps the back end from narrowing it again.
        let kept =
            builder.build_indirect_call(copy_type, copy, &[result.into()], "")?.try_as_basic_value().unwrap_basic();
        let narrow = builder.build_int_truncate(kept.into_int_value(), operand.get_type(), "")?;
        instruction.replace_all_uses_with(&narrow.as_instruction_value().expect("a copy is no constant"));
        instruction.erase_from_basic_block();
    }
    Ok(())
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
