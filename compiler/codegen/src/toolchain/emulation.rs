//! Turns a GPU's module into a host library for the emulator. The library exports:
//!
//! | symbol | holds |
//! |---|---|
//! | each kernel's name | `fn(arguments: *const u64)`, which runs one thread |
//! | `gc.hook` | the `fn(u64, u64, u64, u64, operation: u32, site: u32) -> u64` that threads call, for the emulator to set |
//! | `gc.operations` | a C string with one line for the name of each operation (see [`super::hooks`]) |
//! | `gc.tables` | the address and the size of each constant table, and then two zeros |
//! | `gc.shared` | nothing: its address stands for the start of shared memory |

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetData};
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, FunctionValue};
use inkwell::{AddressSpace, OptimizationLevel};
use itertools::Itertools;

use super::hooks::Hooks;
use super::{Error, Toolchain, link};

const C_CONVENTION: u32 = 0;
const KERNEL_CONVENTION: u32 = 71;
const GLOBAL_SPACE: u16 = 1;
const SHARED_SPACE: u16 = 3;
/// More than any GPU gives a block, so that no other object has an address that could be taken for shared memory.
const SHARED_BYTES: u32 = 256 << 10;

/// The emulator's library for an optimised GPU module, which stays as it is.
pub fn emulated(module: &Module) -> Result<Vec<u8>, Error> {
    module.verify()?;
    let module = module.clone();
    let host = Toolchain::host()?;
    host.adopt(&module);
    // The code is optimised already, and a run is short: a slow back end would cost more than it saves.
    let machine = host.machine(OptimizationLevel::None);
    let layout = machine.get_target_data();

    export_tables(&module, &layout);
    export_shared(&module);
    let functions = module.get_functions().filter(|function| function.count_basic_blocks() > 0).collect_vec();
    let mut hooks = Hooks::new(&module, &layout);
    for function in functions {
        function.remove_string_attribute(AttributeLoc::Function, "target-cpu");
        function.remove_string_attribute(AttributeLoc::Function, "target-features");
        hooks.insert_into(function)?;
        if function.get_call_conventions() == KERNEL_CONVENTION {
            export_kernel(&module, function)?;
        }
    }
    export(&module, "gc.operations", module.get_context().const_string(hooks.operations().as_bytes(), true));
    module.verify()?;

    // All of the GPU's threads run on one of the host's.
    module.run_passes("lower-atomic", &machine, PassBuilderOptions::create())?;
    link::shared_library(machine.write_to_memory_buffer(&module, FileType::Object)?.as_slice())
}

/// The same from the text of a GPU's module, before optimisation.
pub fn emulated_from_text(text: &str) -> Result<Vec<u8>, Error> {
    emulated(&Toolchain::gpu(80)?.parse(&Context::create(), text)?)
}

fn export<'ctx>(module: &Module<'ctx>, name: &str, value: impl BasicValue<'ctx>) {
    module.add_global(value.as_basic_value_enum().get_type(), None, name).set_initializer(&value);
}

fn export_tables(module: &Module, layout: &TargetData) {
    let word = module.get_context().i64_type();
    let words = module
        .get_globals()
        .filter(|global| global.as_pointer_value().get_type().get_address_space() == GLOBAL_SPACE.into())
        .flat_map(|table| {
            let bytes = layout.get_abi_size(&table.get_value_type());
            [table.as_pointer_value().const_to_int(word), word.const_int(bytes, false)]
        })
        .chain([word.const_zero(); 2]);
    export(module, "gc.tables", word.const_array(&words.collect_vec()));
}

fn export_shared(module: &Module) {
    let bytes = module.get_context().i8_type().array_type(SHARED_BYTES);
    let stand_in = module.add_global(bytes, Some(SHARED_SPACE.into()), "gc.shared");
    stand_in.set_initializer(&bytes.const_zero());
    if let Some(shared) = module.get_global("shared") {
        stand_in.set_alignment(shared.get_alignment());
        shared.as_pointer_value().replace_all_uses_with(stand_in.as_pointer_value());
    }
}

/// Gives the kernel's name to a function that calls it with the arguments in an array.
fn export_kernel<'ctx>(module: &Module<'ctx>, kernel: FunctionValue<'ctx>) -> Result<(), Error> {
    let context = module.get_context();
    let name = kernel.get_name().to_string_lossy().into_owned();
    kernel.as_global_value().set_name(&format!("{name}.thread"));
    kernel.set_linkage(Linkage::Internal);
    kernel.set_call_conventions(C_CONVENTION);

    let signature = context.void_type().fn_type(&[context.ptr_type(AddressSpace::default()).into()], false);
    let entry = module.add_function(&name, signature, None);
    let builder = context.create_builder();
    builder.position_at_end(context.append_basic_block(entry, ""));
    let parameters: Vec<BasicTypeEnum> = kernel.get_param_iter().map(|parameter| parameter.get_type()).collect();
    let words = context.struct_type(&parameters, false);
    let array = entry.get_first_param().expect("it has one parameter").into_pointer_value();
    let mut arguments = Vec::new();
    for (index, &parameter) in (0..).zip(&parameters) {
        arguments.push(builder.build_load(parameter, builder.build_struct_gep(words, array, index, "")?, "")?.into());
    }
    builder.build_call(kernel, &arguments, "")?;
    builder.build_return(None)?;
    Ok(())
}
