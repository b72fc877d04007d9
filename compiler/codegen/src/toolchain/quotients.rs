//! Gives a GPU's adjacent `f32` divisions and square roots one branch, where the assembler would give each its own and
//! keep them from overlapping.
//!
//! Each is refined from the hardware's estimate by the steps that the assembler itself takes. Those round correctly
//! (Markstein, 1990) unless a value is tiny or not finite. If any is, the whole group is computed again in the plain way.

use std::collections::HashMap;

use inkwell::FloatPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, CallSiteValue, FloatValue, InstructionOpcode as Opcode, InstructionValue,
    IntValue,
};
use itertools::Itertools;
use petgraph::algo::is_cyclic_directed;
use petgraph::graph::DiGraph;

use super::{Error, operands};

type Result<T> = std::result::Result<T, Error>;

/// A group's operands stay in registers until its branch.
const LARGEST_GROUP: usize = 8;
/// The remainder of a dividend or a radicand of at least 2 to this power is exact.
const LEAST_EXPONENT: i32 = -100;
/// Tells the back end to move the plain code out of the way.
const BRANCH_WEIGHTS: [u64; 2] = [2000, 1];

pub fn share_branches(module: &Module) -> Result<()> {
    let refiner = Refiner { module, builder: module.get_context().create_builder() };
    let blocks = module.get_functions().map(|function| function.get_basic_blocks());
    let blocks = blocks.filter(|blocks| !has_loop(blocks)).flatten();
    blocks.flat_map(groups).collect_vec().iter().try_for_each(|group| refiner.rewrite(group))
}

/// A kernel that loops tends to be short of registers, and a group takes more.
fn has_loop(blocks: &[BasicBlock]) -> bool {
    let numbers: HashMap<_, u32> = blocks.iter().copied().zip(0..).collect();
    let branches = blocks.iter().flat_map(|block| {
        let operands = block.get_terminator().expect("a block has an end").get_operands().flatten();
        operands.filter_map(|operand| Some((numbers[block], numbers[&operand.block()?])))
    });
    is_cyclic_directed(&DiGraph::<(), ()>::from_edges(branches))
}

/// The runs of divisions and roots in which nothing uses one's result before the last.
fn groups(block: BasicBlock) -> Vec<Vec<InstructionValue>> {
    let (mut groups, mut group) = (Vec::new(), Vec::new());
    for instruction in block.get_instructions() {
        let mut sources = operands(instruction).into_iter().filter_map(|operand| operand.as_instruction_value());
        if group.len() == LARGEST_GROUP || sources.any(|source| group.contains(&source)) {
            groups.push(std::mem::take(&mut group));
        }
        group.extend(is_exact_quotient_or_root(instruction).then_some(instruction));
    }
    groups.into_iter().chain([group]).filter(|group| group.len() > 1).collect()
}

fn is_exact_quotient_or_root(instruction: InstructionValue) -> bool {
    let callee = CallSiteValue::try_from(instruction).ok().and_then(|call| call.get_called_fn_value());
    let is_root = callee.is_some_and(|callee| callee.get_name() == c"llvm.sqrt.f32");
    let is_f32 = |value: FloatValue| value.get_type() == value.get_type().get_context().f32_type();
    (is_root || instruction.get_opcode() == Opcode::FDiv && FloatValue::try_from(instruction).is_ok_and(is_f32))
        && instruction.get_fast_math_flags().is_ok_and(|flags| flags.is_empty())
}

struct Refiner<'m, 'ctx> {
    module: &'m Module<'ctx>,
    builder: Builder<'ctx>,
}

impl<'ctx> Refiner<'_, 'ctx> {
    fn rewrite(&self, group: &[InstructionValue<'ctx>]) -> Result<()> {
        let (context, builder) = (self.module.get_context(), &self.builder);
        let (fast, rest) = self.split_after(group[group.len() - 1]);
        let plain = context.append_basic_block(rest.get_parent().expect("it lies in a function"), "");

        builder.position_at_end(fast);
        let (mut refined, mut are_right) = (Vec::new(), context.bool_type().const_all_ones());
        for &instruction in group {
            let x = operands(instruction);
            let (value, is_right) = match instruction.get_opcode() {
                Opcode::FDiv => self.quotient(x[0].into_float_value(), x[1].into_float_value())?,
                _ => self.root(x[0].into_float_value())?,
            };
            refined.push(value);
            are_right = builder.build_and(is_right, are_right, "")?;
        }
        let [often, seldom] = BRANCH_WEIGHTS.map(|weight| context.i32_type().const_int(weight, false).into());
        let weights = context.metadata_node(&[context.metadata_string("branch_weights").into(), often, seldom]);
        let branch = builder.build_conditional_branch(are_right, rest, plain)?;
        branch.set_metadata(weights, context.get_kind_id("prof")).expect("it is a node");

        for (&instruction, refined) in group.iter().zip(refined) {
            builder.position_before(&rest.get_first_instruction().expect("a block has an end"));
            let (merged, exact) =
                (builder.build_phi(refined.get_type(), "")?, FloatValue::try_from(instruction).expect("it is a float"));
            instruction.replace_all_uses_with(&merged.as_instruction());
            merged.add_incoming(&[(&refined, fast), (&exact, plain)]);
            self.move_to_end(instruction, plain);
        }
        builder.build_unconditional_branch(rest)?;
        Ok(())
    }

    /// Gives a new block with the instructions up to `last` and no end, and the old one with the others.
    fn split_after(&self, last: InstructionValue<'ctx>) -> (BasicBlock<'ctx>, BasicBlock<'ctx>) {
        let rest = last.get_parent().expect("it lies in a block");
        let head = self.module.get_context().prepend_basic_block(rest, "");
        // Without its end the block has no successors, so only the branches to it change, and no phis.
        let end = rest.get_terminator().expect("a block has an end");
        end.remove_from_basic_block();
        rest.replace_all_uses_with(&head);
        let leading = rest.get_instructions().take_while_inclusive(|&own| own != last).collect_vec();
        leading.into_iter().for_each(|instruction| self.move_to_end(instruction, head));
        self.builder.position_at_end(rest);
        self.builder.insert_instruction(&end, None);
        (head, rest)
    }

    fn move_to_end(&self, instruction: InstructionValue<'ctx>, block: BasicBlock<'ctx>) {
        instruction.remove_from_basic_block();
        self.builder.position_at_end(block);
        self.builder.insert_instruction(&instruction, None);
    }

    /// `a / b`, and whether that is right. Any overflow on the way gives a NaN, and a flushed reciprocal gives 0.
    fn quotient(&self, a: FloatValue<'ctx>, b: FloatValue<'ctx>) -> Result<(FloatValue<'ctx>, IntValue<'ctx>)> {
        let (one, negated) = (b.get_type().const_float(1.0), self.builder.build_float_neg(b, "")?);
        let known = b.get_constant().map(|(b, _)| (b as f32).recip()).filter(|reciprocal| reciprocal.is_normal());
        let reciprocal = match known {
            Some(reciprocal) => b.get_type().const_float(reciprocal.into()),
            None => {
                let estimate = self.call("nvvm.rcp.approx.ftz.f", [b])?;
                self.call("fma", [self.call("fma", [negated, estimate, one])?, estimate, estimate])?
            }
        };
        if a == one {
            return Ok((reciprocal, self.is_at_least(self.call("fabs", [reciprocal])?, LEAST_EXPONENT)?));
        }
        let estimate = self.builder.build_float_mul(a, reciprocal, "")?;
        let quotient = self.call("fma", [self.call("fma", [negated, estimate, a])?, reciprocal, estimate])?;
        let is_large = |x| self.is_at_least(self.call("fabs", [x])?, LEAST_EXPONENT);
        Ok((quotient, self.builder.build_and(is_large(a)?, is_large(quotient)?, "")?))
    }

    /// The square root of `x`, and whether that is right.
    fn root(&self, x: FloatValue<'ctx>) -> Result<(FloatValue<'ctx>, IntValue<'ctx>)> {
        // With its sign, the estimate for a negative subnormal would lead to a positive root.
        let inverse = self.call("fabs", [self.call("nvvm.rsqrt.approx.ftz.f", [x])?])?;
        let estimate = self.builder.build_float_mul(x, inverse, "")?;
        let slope = self.builder.build_float_mul(inverse, x.get_type().const_float(0.5), "")?;
        let remainder = self.call("fma", [self.builder.build_float_neg(estimate, "")?, estimate, x])?;
        let root = self.call("fma", [remainder, slope, estimate])?;
        Ok((root, self.is_at_least(root, LEAST_EXPONENT / 2)?))
    }

    /// False for a NaN.
    fn is_at_least(&self, x: FloatValue<'ctx>, exponent: i32) -> Result<IntValue<'ctx>> {
        let least = x.get_type().const_float(2f64.powi(exponent));
        Ok(self.builder.build_float_compare(FloatPredicate::OGE, x, least, "")?)
    }

    fn call<const N: usize>(&self, name: &str, arguments: [FloatValue<'ctx>; N]) -> Result<FloatValue<'ctx>> {
        let intrinsic = Intrinsic::find(&format!("llvm.{name}")).expect("LLVM has it");
        let types = Vec::from_iter(intrinsic.is_overloaded().then(|| arguments[0].get_type().into()));
        let callee = intrinsic.get_declaration(self.module, &types).expect("it takes an `f32`");
        let call = self.builder.build_call(callee, &arguments.map(BasicMetadataValueEnum::from), "")?;
        Ok(call.try_as_basic_value().unwrap_basic().into_float_value())
    }
}
