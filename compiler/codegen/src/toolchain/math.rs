//! Math without the CUDA toolkit: one bitcode library, made by the build script, serves every target.

use gc_plan::Scalar;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::values::FunctionValue;

use super::{Error, symbols};

const BITCODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/math.bc"));

/// The symbol to declare for a function of `arity` values of type `scalar`, which is `F32` or `F64`.
pub fn math_symbol(name: &str, scalar: Scalar, arity: usize) -> String {
    assert!(
        symbols::FUNCTIONS.contains(&(name, arity)) && matches!(scalar, Scalar::F32 | Scalar::F64),
        "the math library has no `{name}` of {arity} `{scalar}`"
    );
    symbols::mangle(name, scalar == Scalar::F64, arity)
}

/// Defines the math functions that the module declares, and no others, as its own internal functions.
pub(super) fn link(module: &Module) -> Result<(), Error> {
    let is_math = |function: FunctionValue| function.get_name().to_bytes().starts_with(b"_Z");
    if !module.get_functions().any(|function| is_math(function) && function.count_basic_blocks() == 0) {
        return Ok(());
    }
    let library = MemoryBuffer::create_from_memory_range(BITCODE, "math");
    let library = Module::parse_bitcode_from_buffer(&library, module.get_context())?;
    library.set_triple(&module.get_triple());
    library.set_data_layout(&module.get_data_layout());
    // The linker takes a function of this linkage only where it is used.
    for function in library.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        function.set_linkage(Linkage::LinkOnceODR);
    }
    module.link_in_module(library)?;
    for function in module.get_functions().filter(|function| function.get_linkage() == Linkage::LinkOnceODR) {
        function.set_linkage(Linkage::Internal);
    }
    Ok(())
}
