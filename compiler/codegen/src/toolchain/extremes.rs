//! Works around a fault in LLVM. Its vectorisers end a fold of `maximumnum` with `vector.reduce.fmax`, which may prefer
//! either zero, although -0.0 must be less than 0.0. The same goes for `minimumnum`.

use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::values::{BasicValue, CallSiteValue, InstructionValue, VectorValue};

use super::{Error, instructions};

/// Replaces each such reduction with a fold of the lanes one by one.
pub fn order_zeros(module: &Module) -> Result<(), Error> {
    let (index, builder) = (module.get_context().i32_type(), module.get_context().create_builder());
    for call in instructions(module) {
        let Some((intrinsic, lanes)) = reduction(call) else { continue };
        builder.position_before(&call);
        let lane = |number: u32| builder.build_extract_element(lanes, index.const_int(number.into(), false), "");
        let mut extreme = lane(0)?;
        let pick = intrinsic.get_declaration(module, &[extreme.get_type()]).expect("it takes any float");
        for number in 1..lanes.get_type().get_size() {
            let combined = builder.build_call(pick, &[extreme.into(), lane(number)?.into()], "")?;
            extreme = combined.try_as_basic_value().unwrap_basic();
        }
        call.replace_all_uses_with(&extreme.as_instruction_value().expect("the lanes are not constant"));
        call.erase_from_basic_block();
    }
    Ok(())
}

/// If `call` is such a reduction, the scalar intrinsic to fold with, and the vector.
fn reduction(call: InstructionValue) -> Option<(Intrinsic, VectorValue)> {
    let callee = CallSiteValue::try_from(call).ok()?.get_called_fn_value()?;
    let name = match callee.get_name().to_str().ok()?.rsplit_once('.')?.0 {
        "llvm.vector.reduce.fmax" => "llvm.maximumnum",
        "llvm.vector.reduce.fmin" => "llvm.minimumnum",
        _ => return None,
    };
    Some((Intrinsic::find(name)?, call.get_operand(0)?.value()?.into_vector_value()))
}
