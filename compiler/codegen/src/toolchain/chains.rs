//! Limits compile time on the CPU. LLVM's loop vectoriser takes time quadratic in the longest chain of dependent
//! instructions, so functions with very long chains are left scalar.

use std::collections::HashMap;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Module;
use inkwell::values::{BasicValue, FunctionValue};

/// A chain this long takes the vectoriser about a second.
const LONGEST: usize = 600;

/// Keeps the vectorisers away from the functions that would take them minutes.
pub fn leave_long_ones_scalar(module: &Module) {
    let attribute = module.get_context().create_enum_attribute(Attribute::get_named_enum_kind_id("noimplicitfloat"), 0);
    for function in module.get_functions().filter(|&function| has_long_chain(function)) {
        function.add_attribute(AttributeLoc::Function, attribute);
    }
}

fn has_long_chain(function: FunctionValue) -> bool {
    function.get_basic_block_iter().any(|block| {
        let mut lengths = HashMap::new();
        block.get_instructions().any(|instruction| {
            let operands = super::operands(instruction).into_iter();
            let before = operands.filter_map(|value| lengths.get(&value.as_instruction_value()?));
            let length = 1 + before.max().copied().unwrap_or(0);
            lengths.insert(instruction, length);
            length > LONGEST
        })
    })
}
