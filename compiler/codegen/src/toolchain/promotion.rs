//! Promotes a GPU module's 8- and 16-bit integers to 32-bit registers, so that they are narrow only in memory.
//!
//! NVIDIA's assembler has miscompiled several kinds of 16-bit instruction, and the hardware has only 32-bit registers
//! anyway. This runs after LLVM's optimiser, which narrows arithmetic by itself.
//!
//! Each narrow value becomes a 32-bit *word* whose upper bits are arbitrary, and an instruction that depends on those
//! bits extends its operands first. An instruction that must stay narrow, such as a load or a store, reaches its words
//! through an opaque copy, which keeps the back end from narrowing the arithmetic around it again.

use inkwell::builder::Builder;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, IntType};
use inkwell::values::{
    BasicValue, BasicValueEnum, CallSiteValue, InstructionOpcode as Opcode, InstructionValue, IntValue, PhiValue,
};
use inkwell::{IntPredicate, intrinsics::Intrinsic};
use itertools::Itertools;

use super::{Error, instructions, mark_pure, operands};

type Result<T> = std::result::Result<T, Error>;

/// Whether the module has a `switch` on a narrow value. Those must become comparisons before [`promote`] runs.
pub fn has_narrow_switch(module: &Module) -> bool {
    instructions(module).into_iter().any(|switch| switch.get_opcode() == Opcode::Switch && has_narrow_operand(switch))
}

/// Promotes the whole module. It leaves dead instructions behind, so dead-code elimination must follow.
pub fn promote(module: &Module) -> Result<()> {
    let context = module.get_context();
    let mut promoter =
        Promoter { module, builder: context.create_builder(), word: context.i32_type(), placeholders: Vec::new() };
    for instruction in instructions(module) {
        promoter.builder.position_before(&instruction);
        if let Some(choice) = promoter.float_of_flag(instruction)? {
            replace(instruction, choice);
        } else if let Some(bits) = promoter.bits_of_negation(instruction)? {
            replace(instruction, bits.into());
        } else if let Some(word) = stored_low_word(instruction) {
            instruction.set_operand(0, promoter.opaque(word)?);
        } else if is_narrow(instruction.get_type()) || has_narrow_operand(instruction) {
            promoter.rewrite(instruction)?;
        }
    }
    for placeholder in promoter.placeholders {
        let truncation = operands(placeholder)[0].as_instruction_value();
        if let Some(truncation) = truncation.filter(|made| made.get_opcode() == Opcode::Trunc) {
            replace(placeholder, operands(truncation)[0]);
        }
    }
    Ok(())
}

struct Promoter<'m, 'ctx> {
    module: &'m Module<'ctx>,
    builder: Builder<'ctx>,
    word: IntType<'ctx>,
    /// Extensions that stand for the word of their operand. In the end each operand is the truncation of its word, so
    /// instructions can be rewritten in any order.
    placeholders: Vec<InstructionValue<'ctx>>,
}

impl<'ctx> Promoter<'_, 'ctx> {
    fn rewrite(&mut self, instruction: InstructionValue<'ctx>) -> Result<()> {
        let Some(mut result) = self.on_words(instruction)? else { return self.isolate(instruction) };
        if is_narrow(instruction.get_type()) {
            result = self.truncated(result.into_int_value(), instruction)?.into();
        }
        replace(instruction, result);
        Ok(())
    }

    /// The instruction's result, or the word of that, unless the instruction must stay narrow.
    fn on_words(&mut self, instruction: InstructionValue<'ctx>) -> Result<Option<BasicValueEnum<'ctx>>> {
        let (opcode, x) = (instruction.get_opcode(), operands(instruction));
        let result_type = match BasicTypeEnum::try_from(instruction.get_type()) {
            Ok(ty) if is_narrow(ty) => self.word.into(),
            Ok(ty) if !ty.is_vector_type() => ty,
            _ => return Ok(None),
        };
        let binary = |this: &mut Self, left: Extension, right: Extension| {
            let (left, right) = (this.extended(x[0], left)?, this.extended(x[1], right)?);
            Ok::<_, Error>(this.builder.build_binop(opcode, left, right, "")?)
        };
        use Extension::{Any, Sign, Zero};
        Ok(Some(match opcode {
            Opcode::Add | Opcode::Sub | Opcode::Mul | Opcode::And | Opcode::Or | Opcode::Xor => binary(self, Any, Any)?,
            Opcode::Shl => binary(self, Any, Zero)?,
            Opcode::LShr | Opcode::UDiv | Opcode::URem => binary(self, Zero, Zero)?,
            Opcode::AShr => binary(self, Sign, Zero)?,
            Opcode::SDiv | Opcode::SRem => binary(self, Sign, Sign)?,
            Opcode::ICmp => {
                use IntPredicate::{SGE, SGT, SLE, SLT};
                let predicate = instruction.get_icmp_predicate().expect("a comparison has a predicate");
                let extension = if matches!(predicate, SGE | SGT | SLE | SLT) { Sign } else { Zero };
                let (left, right) = (self.extended(x[0], extension)?, self.extended(x[1], extension)?);
                // The back end would compare the low halves of two words that it knows to be extended.
                self.builder.build_int_compare(predicate, self.opaque(left)?, right, "")?.into()
            }
            Opcode::Select => {
                let (then, otherwise) = (self.extended(x[1], Any)?, self.extended(x[2], Any)?);
                self.builder.build_select(x[0].into_int_value(), then, otherwise, "")?
            }
            Opcode::Trunc | Opcode::ZExt | Opcode::SExt => {
                let extension = [(Opcode::ZExt, Zero), (Opcode::SExt, Sign)].into_iter().find(|cast| cast.0 == opcode);
                let source = self.extended(x[0], extension.map_or(Any, |cast| cast.1))?;
                let (to, is_signed) = (result_type.into_int_type(), opcode == Opcode::SExt);
                self.builder.build_int_cast_sign_flag(source, to, is_signed, "")?.into()
            }
            Opcode::UIToFP | Opcode::SIToFP => {
                let source = self.extended(x[0], if opcode == Opcode::SIToFP { Sign } else { Zero })?;
                self.builder.build_cast(opcode, source, result_type, "")?
            }
            Opcode::FPToUI | Opcode::FPToSI => self.builder.build_cast(opcode, x[0], result_type, "")?,
            Opcode::Freeze => {
                let word = self.extended(x[0], Any)?;
                self.opaque(word)?.into()
            }
            Opcode::Phi => self.phi(instruction)?,
            Opcode::ExtractElement => return self.element(x[0], x[1]),
            Opcode::Call => return Ok(self.intrinsic(instruction, &x)?.map(Into::into)),
            _ => return Ok(None),
        }))
    }

    /// Leaves the builder after the block's phis.
    fn phi(&mut self, instruction: InstructionValue<'ctx>) -> Result<BasicValueEnum<'ctx>> {
        let (narrow, wide) =
            (PhiValue::try_from(instruction).expect("it is a phi"), self.builder.build_phi(self.word, "")?);
        let incoming = narrow.get_incomings().collect_vec();
        for &(value, from) in incoming.iter().unique_by(|(_, from)| *from) {
            self.builder.position_before(&from.get_terminator().expect("a block has an end"));
            let word = self.extended(value, Extension::Any)?;
            // A block that comes in by several edges must give the very same value on each.
            incoming.iter().filter(|edge| edge.1 == from).for_each(|_| wide.add_incoming(&[(&word, from)]));
        }
        let mut block = instruction.get_parent().expect("it lies in a block").get_instructions();
        self.builder.position_before(&block.find(|next| next.get_opcode() != Opcode::Phi).expect("a block has an end"));
        Ok(wide.as_basic_value())
    }

    /// The word of an element, at a constant index, of a vector that fills whole words or part of one.
    fn element(&self, vector: BasicValueEnum<'ctx>, index: BasicValueEnum) -> Result<Option<BasicValueEnum<'ctx>>> {
        let ty = vector.into_vector_value().get_type();
        let (BasicTypeEnum::IntType(element), Some(index)) =
            (ty.get_element_type(), index.into_int_value().get_zero_extended_constant())
        else {
            return Ok(None);
        };
        let (bits, total) = (u64::from(element.get_bit_width()), element.get_bit_width() * ty.get_size());
        let word = match total {
            _ if !is_narrow(element) || 32 % bits != 0 => return Ok(None),
            16 => {
                let half = self.builder.build_bit_cast(vector, self.word.get_context().i16_type(), "")?;
                self.opaque(self.builder.build_int_z_extend(half.into_int_value(), self.word, "")?)?.into()
            }
            _ if total % 32 == 0 => {
                let words = self.builder.build_bit_cast(vector, self.word.vec_type(total / 32), "")?;
                self.builder.build_extract_element(words.into_vector_value(), self.constant(index * bits / 32), "")?
            }
            _ => return Ok(None),
        };
        Ok(Some(self.builder.build_binop(Opcode::LShr, word, self.constant(index * bits % 32).into(), "")?))
    }

    fn intrinsic(
        &mut self,
        call: InstructionValue<'ctx>,
        x: &[BasicValueEnum<'ctx>],
    ) -> Result<Option<IntValue<'ctx>>> {
        use Extension::{Any, Sign, Top, Zero};
        let callee = CallSiteValue::try_from(call).ok().and_then(|call| call.get_called_fn_value());
        let Some(callee) = callee.filter(|_| is_narrow(call.get_type())) else { return Ok(None) };
        // An overloaded name ends in its types, as in `llvm.uadd.sat.i16`.
        let name = callee.get_name().to_string_lossy();
        let name = name.split('.').take_while(|part| part.chars().all(char::is_alphabetic)).join(".");
        let bits = u64::from(call.get_type().into_int_type().get_bit_width());
        let (spare, mask) = (self.constant(32 - bits), (1 << bits) - 1);
        let is_zero_poison = self.word.get_context().bool_type().const_zero();
        Ok(Some(match name.trim_start_matches("llvm.") {
            "smin" | "smax" => self.call(&name, [x[0], x[1]], Sign)?,
            "umin" | "umax" => self.call(&name, [x[0], x[1]], Zero)?,
            "abs" => self.call(&name, [x[0], is_zero_poison.into()], Sign)?,
            "ctpop" => self.call(&name, [x[0]], Zero)?,
            "ctlz" => {
                let count = self.call(&name, [x[0], is_zero_poison.into()], Zero)?;
                self.builder.build_int_sub(count, spare, "")?
            }
            "cttz" => {
                let word = self.extended(x[0], Any)?;
                let ended = self.builder.build_or(word, self.constant(mask + 1), "")?;
                self.call(&name, [ended.into(), is_zero_poison.into()], Any)?
            }
            "bswap" | "bitreverse" => self.call(&name, [x[0]], Top)?,
            "uadd.sat" | "usub.sat" | "sadd.sat" | "ssub.sat" => {
                let top = self.call(&name, [x[0], x[1]], Top)?;
                self.builder.build_right_shift(top, spare, false, "")?
            }
            shift @ ("fshl" | "fshr") if bits <= 16 => {
                let (high, low, count) =
                    (self.extended(x[0], Any)?, self.extended(x[1], Zero)?, self.extended(x[2], Zero)?);
                let (builder, width) = (&self.builder, self.constant(bits));
                let both = builder.build_or(builder.build_left_shift(high, width, "")?, low, "")?;
                let count = builder.build_int_unsigned_rem(count, width, "")?;
                let count = if shift == "fshl" { builder.build_int_sub(width, count, "")? } else { count };
                builder.build_right_shift(both, count, false, "")?
            }
            comparison @ ("scmp" | "ucmp") => {
                let extension = if comparison == "scmp" { Sign } else { Zero };
                let (a, b) = (self.extended(x[0], extension)?, self.extended(x[1], extension)?);
                self.call_overloaded(&name, &[a.get_type().into()], &[a.into(), b.into()])?
            }
            _ => return Ok(None),
        }))
    }

    /// Calls the 32-bit form of an intrinsic.
    fn call<const N: usize>(
        &mut self,
        name: &str,
        arguments: [BasicValueEnum<'ctx>; N],
        extension: Extension,
    ) -> Result<IntValue<'ctx>> {
        let words: Vec<_> =
            arguments.into_iter().map(|argument| self.extended(argument, extension).map(Into::into)).try_collect()?;
        self.call_overloaded(name, &[], &words)
    }

    /// The intrinsic gives a word, and is also overloaded on the `other` types.
    fn call_overloaded(
        &self,
        name: &str,
        other: &[BasicTypeEnum<'ctx>],
        arguments: &[BasicValueEnum<'ctx>],
    ) -> Result<IntValue<'ctx>> {
        let types = [&[self.word.as_basic_type_enum()], other].concat();
        let callee = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, &types));
        let arguments = arguments.iter().map(|&argument| argument.into()).collect_vec();
        let call = self.builder.build_call(callee.expect("it has a 32-bit form"), &arguments, "")?;
        Ok(call.try_as_basic_value().unwrap_basic().into_int_value())
    }

    /// Puts opaque copies between an instruction that stays narrow and the words around it.
    fn isolate(&mut self, instruction: InstructionValue<'ctx>) -> Result<()> {
        for (index, operand) in (0..).zip(instruction.get_operands()) {
            if let Some(BasicValueEnum::IntValue(narrow)) = operand.and_then(|operand| operand.value())
                && is_narrow(narrow.get_type())
                && !narrow.is_const()
            {
                let word = self.extended(narrow.into(), Extension::Any)?;
                instruction
                    .set_operand(index, self.builder.build_int_truncate(self.opaque(word)?, narrow.get_type(), "")?);
            }
        }
        if is_narrow(instruction.get_type()) {
            let narrow = IntValue::try_from(instruction).expect("it is an integer");
            self.builder.position_before(&instruction.get_next_instruction().expect("a block has an end"));
            let extension = self.builder.build_int_z_extend(narrow, self.word, "")?;
            narrow.replace_all_uses_with(self.truncated(self.opaque(extension)?, instruction)?);
            extension.as_instruction().expect("its operand is no constant").set_operand(0, narrow);
        }
        Ok(())
    }

    /// A word as the narrow result of `instruction`. It is always a truncation, even of a constant.
    fn truncated(&self, word: IntValue<'ctx>, instruction: InstructionValue<'ctx>) -> Result<IntValue<'ctx>> {
        let word = if word.is_const() { self.opaque(word)? } else { word };
        Ok(self.builder.build_int_truncate(word, instruction.get_type().into_int_type(), "")?)
    }

    /// The word of a narrow integer. Any other integer is given back as it is.
    fn extended(&mut self, value: BasicValueEnum<'ctx>, extension: Extension) -> Result<IntValue<'ctx>> {
        let value = value.into_int_value();
        if !is_narrow(value.get_type()) {
            return Ok(value);
        }
        let (builder, bits) = (&self.builder, u64::from(value.get_type().get_bit_width()));
        let (word, spare) = (builder.build_int_s_extend(value, self.word, "")?, self.constant(32 - bits));
        self.placeholders.extend(word.as_instruction());
        Ok(match extension {
            Extension::Any => word,
            Extension::Zero => builder.build_and(word, self.constant((1 << bits) - 1), "")?,
            Extension::Sign => {
                builder.build_right_shift(builder.build_left_shift(word, spare, "")?, spare, true, "")?
            }
            Extension::Top => builder.build_left_shift(word, spare, "")?,
        })
    }

    fn opaque(&self, word: IntValue<'ctx>) -> Result<IntValue<'ctx>> {
        let (context, ty) = (self.word.get_context(), self.word.fn_type(&[self.word.into()], false));
        let copy = context.create_inline_asm(ty, "mov.b32 $0, $1;".into(), "=r,r".into(), false, false, None, false);
        let call = self.builder.build_indirect_call(ty, copy, &[word.into()], "")?;
        // A copy that might touch memory would keep the back end from joining the loads and stores around it.
        mark_pure(call);
        Ok(call.try_as_basic_value().unwrap_basic().into_int_value())
    }

    fn constant(&self, bits: u64) -> IntValue<'ctx> {
        self.word.const_int(bits & u64::from(u32::MAX), false)
    }

    /// A conversion of one bit to a float, as a choice between two constants. The assembler may otherwise give 1 for
    /// the bits of 1.0.
    fn float_of_flag(&self, instruction: InstructionValue<'ctx>) -> Result<Option<BasicValueEnum<'ctx>>> {
        let if_set = match instruction.get_opcode() {
            Opcode::UIToFP => 1.0,
            Opcode::SIToFP => -1.0,
            _ => return Ok(None),
        };
        match operands(instruction)[0] {
            BasicValueEnum::IntValue(flag) if flag.get_type().get_bit_width() == 1 => {
                let [then, otherwise] = [if_set, 0.0].map(|x| instruction.get_type().into_float_type().const_float(x));
                Ok(Some(self.builder.build_select(flag, then, otherwise, "")?))
            }
            _ => Ok(None),
        }
    }

    /// The bits of a negated float, as those of the float with the sign flipped. To test their sign, the assembler may
    /// otherwise negate the bits as an integer, which is wrong for zeros.
    fn bits_of_negation(&self, cast: InstructionValue<'ctx>) -> Result<Option<IntValue<'ctx>>> {
        let (Opcode::BitCast, Ok(ty)) = (cast.get_opcode(), IntType::try_from(cast.get_type())) else {
            return Ok(None);
        };
        let source = Some(operands(cast)[0]).filter(|source| source.is_float_value() && !is_narrow(ty));
        let made = source.and_then(|source| source.as_instruction_value());
        let Some(negation) = made.filter(|made| made.get_opcode() == Opcode::FNeg) else { return Ok(None) };
        let bits = self.builder.build_bit_cast(operands(negation)[0], ty, "")?.into_int_value();
        Ok(Some(self.builder.build_xor(bits, ty.const_int(1 << (ty.get_bit_width() - 1), false), "")?))
    }
}

/// How a narrow value fills a word.
#[derive(Clone, Copy)]
enum Extension {
    Any,
    Zero,
    Sign,
    /// It lies in the upper bits, above zeros.
    Top,
}

/// A single bit is not narrow, since it lives in a predicate register.
fn is_narrow<'ctx>(ty: impl TryInto<IntType<'ctx>>) -> bool {
    ty.try_into().is_ok_and(|ty| (2..32).contains(&ty.get_bit_width()))
}

/// The value of a store, if that is the low word of a wider integer. The back end would store it straight from the wide
/// register, and if a float instruction wrote that, the assembler converts the float to an integer.
fn stored_low_word(store: InstructionValue) -> Option<IntValue> {
    let stored = (store.get_opcode() == Opcode::Store).then(|| operands(store)[0].as_instruction_value())??;
    IntValue::try_from(stored)
        .ok()
        .filter(|word| stored.get_opcode() == Opcode::Trunc && word.get_type().get_bit_width() == 32)
}

fn has_narrow_operand(instruction: InstructionValue) -> bool {
    operands(instruction).iter().any(|operand| is_narrow(operand.get_type()))
}

fn replace<'ctx>(instruction: InstructionValue<'ctx>, value: BasicValueEnum<'ctx>) {
    match value {
        BasicValueEnum::IntValue(value) => {
            IntValue::try_from(instruction).expect("it has its replacement's type").replace_all_uses_with(value)
        }
        _ => instruction.replace_all_uses_with(&value.as_instruction_value().expect("its operands are no constants")),
    }
    instruction.erase_from_basic_block();
}
