//! Turns a schedule's kernels into PTX or a host library, through LLVM, and writes the plan's steps that launch them.
//!
//! The modules are layers, and each uses only those above it in this table.
//!
//! | module | its job |
//! |---|---|
//! | `toolchain` | optimises a finished LLVM module and turns it into bytes |
//! | `builder` | typed values, pointers and control flow over LLVM's builder |
//! | `host` | registers, buffers, and the steps that launch one kernel |
//! | `emit` | has a target emit each kernel and sort of the schedule |
//! | `plan` | puts their launches together into the host program |
//! | `frame` | one entry point, with its parameters, its shared memory and its launch |
//! | `element` | the code that one thread runs for one element |
//! | `primitives` | what the threads of a warp, a block or a grid compute together |
//! | `portable` | the parts of skeletons that the CPU and the GPU share |
//! | `cpu`, `gpu` | each target's skeletons, and the choice among them |

mod builder;
mod cpu;
mod element;
mod emit;
mod frame;
mod gpu;
mod host;
mod plan;
mod portable;
mod primitives;
pub mod toolchain;

use std::mem::ManuallyDrop;

use gc_ir::{Kernel, Schedule, Sink};
use gc_plan::HostProgram;
use inkwell::context::Context;
use inkwell::module::Module;

use crate::builder::Code;
use crate::emit::Target;
use crate::host::Host;
pub use crate::toolchain::Error;
use crate::toolchain::Toolchain;

pub struct Ptx {
    pub program: HostProgram,
    pub text: String,
    /// The major and minor version of the instruction set.
    pub isa: (u32, u32),
}

pub struct Library {
    pub program: HostProgram,
    pub bytes: Vec<u8>,
    pub triple: String,
    pub features: Vec<String>,
}

/// For GPUs of architecture `arch` (80 for sm_80) and later ones. Unless it `packs`, columns keep their full width.
/// If it `reads_pages`, a program that takes a table has a kernel that decodes Parquet.
pub fn ptx(schedule: &Schedule, arch: u32, packs: bool, reads_pages: bool) -> Result<Ptx, Error> {
    let mut toolchain = Toolchain::gpu(arch)?;
    let (program, text) = compile(
        schedule,
        &mut toolchain,
        &gpu::Gpu::new(arch, schedule, reads_pages),
        packs,
        Toolchain::optimised_ptx,
    )?;
    Ok(Ptx { program, text, isa: toolchain.ptx_version().unwrap_or_default() })
}

pub fn cpu(schedule: &Schedule) -> Result<Library, Error> {
    let mut toolchain = Toolchain::host()?;
    let compiled = compile(schedule, &mut toolchain, &cpu::Cpu, false, |host, module| {
        host.optimise(module)?;
        host.library(module)
    })?;
    Ok(library(&toolchain, compiled))
}

/// The GPU's kernels, as a library that the emulator runs.
pub fn emulated(schedule: &Schedule, arch: u32, reads_pages: bool) -> Result<Library, Error> {
    let (toolchain, gpu) = (&mut Toolchain::gpu(arch)?, gpu::Gpu::new(arch, schedule, reads_pages));
    let compiled = compile(schedule, toolchain, &gpu, true, |gpu, module| {
        gpu.optimise(module)?;
        toolchain::emulated(module)
    })?;
    Ok(library(&Toolchain::host()?, compiled))
}

fn library(host: &Toolchain, (program, bytes): (HostProgram, Vec<u8>)) -> Library {
    let features = host.cpu_features().iter().map(|&feature| feature.into()).collect();
    Library { program, bytes, triple: host.triple().into(), features }
}

fn compile<T>(
    schedule: &Schedule,
    toolchain: &mut Toolchain,
    target: &dyn Target,
    packs: bool,
    finish: impl FnOnce(&Toolchain, &Module) -> Result<T, Error>,
) -> Result<(HostProgram, T), Error> {
    let context = Context::create();
    // The context frees the module. With no destructor on the module, values can borrow both under one lifetime.
    let module = ManuallyDrop::new(toolchain.module(&context, "gc"));
    let builder = context.create_builder();
    let code = Code::new(&context, &module, &builder, toolchain.arch, schedule.symbols.fast_math);
    let host = Host::new(&code, schedule, packs, toolchain.most_shared_bytes);
    let emitted = emit::emit(&host, target);
    let program = plan::write(host, emitted);
    program.kernels.iter().try_for_each(|kernel| toolchain.admit(kernel))?;
    let mut sinks = schedule.kernels.iter().flat_map(Kernel::versions).flat_map(Kernel::sinks);
    if sinks.any(|sink| matches!(sink, Sink::Scatter { vector: 2.., .. })) {
        toolchain.admit_vector_reductions();
    }
    Ok((program, finish(toolchain, &module)?))
}
