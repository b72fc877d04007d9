//! Everything between a finished LLVM module and bytes: targets, optimisation, math and linking.

mod assembler;
mod chains;
mod emulation;
mod extremes;
mod hooks;
mod link;
mod math;
mod parallel;
mod promotion;
mod quotients;
mod symbols;
#[cfg(test)]
mod tests;
mod wide_products;

use std::io;
use std::path::PathBuf;
use std::sync::Once;

use gc_plan::Kernel;
use inkwell::OptimizationLevel;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::BuilderError;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use inkwell::values::{BasicValueEnum, CallSiteValue, InstructionValue};
use itertools::Itertools;

pub use assembler::assemble;
pub use emulation::{emulated, emulated_from_text};
pub use math::math_symbol;

/// Each GPU architecture, with the lowest PTX version that has it, `nanosleep` and all that its tensor cores can do.
#[rustfmt::skip]
const PTX_VERSIONS: [(u32, u32); 15] = [
    (70, 63), (72, 63), (75, 63), (80, 71), (86, 71), (87, 74), (88, 90), (89, 78), (90, 78),
    (100, 86), (101, 86), (103, 88), (110, 90), (120, 87), (121, 88),
];

/// A kernel's parameters have 8 bytes each. It may have 4 KB of them, and from PTX 8.1 on, 32,764 bytes.
const USUAL_PARAMETERS: u32 = 512;
const MOST_PARAMETERS: u32 = 4095;
const PTX_FOR_MOST_PARAMETERS: u32 = 81;
const PTX_FOR_VECTOR_REDUCTIONS: u32 = 81;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot compile for sm_{0}: choose one of {known}. PTX for an older GPU also runs on a newer one",
        known = PTX_VERSIONS.iter().map(|(arch, _)| format!("sm_{arch}")).join(", ")
    )]
    Architecture(u32),
    #[error("cannot compile for this machine's CPU: only Linux on x86-64 or AArch64 is supported")]
    Host,
    #[error("cannot run `cc` to link the CPU's library: {0}. Install a C compiler (Debian: `apt install gcc`)")]
    NoLinker(io::Error),
    #[error("`cc` could not link the CPU's library: {0}")]
    Link(String),
    #[error(
        "cannot run `{program}` for `--assemble`: {cause}. It is in the CUDA toolkit, and in the Python package \
         `nvidia-cuda-nvcc-cu12`; put it on the `PATH`, or name it in `PTXAS`"
    )]
    NoAssembler { program: PathBuf, cause: io::Error },
    #[error("`ptxas` could not assemble the kernels for sm_{arch}: {log}")]
    Assemble { arch: u32, log: String },
    #[error("cannot use a temporary folder: {0}")]
    Temporary(#[from] io::Error),
    #[error(
        "kernel `{kernel}` needs {needed} parameters, but the limit is {MOST_PARAMETERS}: \
         use fewer arrays or fields in one node, or `--no-fuse`"
    )]
    Parameters { kernel: String, needed: u32 },
    #[error("cannot start a thread to compile on: {0}")]
    Thread(io::Error),
    #[error("the emulator cannot run `{0}`")]
    NotEmulated(String),
    #[error("a bug in gc: LLVM refused the generated code: {0}")]
    Llvm(String),
}

impl From<LLVMString> for Error {
    fn from(message: LLVMString) -> Self {
        Self::Llvm(message.to_string())
    }
}

impl From<BuilderError> for Error {
    fn from(error: BuilderError) -> Self {
        Self::Llvm(error.to_string())
    }
}

/// One target. It holds nothing of LLVM's, so threads that have a [`Context`] each may share it.
#[derive(Clone, Debug)]
pub struct Toolchain {
    triple: &'static str,
    cpu: String,
    cpu_features: Vec<&'static str>,
    /// For a GPU, such as 80 for sm_80.
    pub arch: Option<u32>,
    /// Ten times the version, for a GPU.
    ptx_version: Option<u32>,
    /// What every GPU that runs the PTX can give one block.
    pub most_shared_bytes: usize,
}

impl Toolchain {
    /// For NVIDIA GPUs of this architecture (80 for sm_80) and later ones.
    pub fn gpu(arch: u32) -> Result<Self, Error> {
        let &(_, version) = PTX_VERSIONS.iter().find(|(known, _)| *known == arch).ok_or(Error::Architecture(arch))?;
        let cpu = format!("sm_{arch}");
        // The GPUs with the least shared memory are sm_75 and, among the later ones, sm_86.
        let most_shared_bytes = if arch <= 75 { 64 << 10 } else { 99 << 10 };
        Ok(Self {
            triple: "nvptx64-nvidia-cuda",
            cpu,
            cpu_features: Vec::new(),
            arch: Some(arch),
            ptx_version: Some(version),
            most_shared_bytes,
        })
    }

    /// For the broad class of CPUs that this machine's belongs to, so that an artifact can move to another.
    pub fn host() -> Result<Self, Error> {
        let (triple, cpu, cpu_features) = match (std::env::consts::OS, std::env::consts::ARCH, x86_64_v3()) {
            ("linux", "x86_64", Some(features)) => ("x86_64-unknown-linux-gnu", "x86-64-v3", features),
            ("linux", "x86_64", None) => ("x86_64-unknown-linux-gnu", "x86-64", Vec::new()),
            ("linux", "aarch64", _) => ("aarch64-unknown-linux-gnu", "generic", Vec::new()),
            _ => return Err(Error::Host),
        };
        Ok(Self { triple, cpu: cpu.into(), cpu_features, arch: None, ptx_version: None, most_shared_bytes: 0 })
    }

    pub fn triple(&self) -> &'static str {
        self.triple
    }

    /// What the host's code needs beyond its architecture's baseline, as `is_x86_feature_detected!` spells it.
    pub fn cpu_features(&self) -> &[&'static str] {
        &self.cpu_features
    }

    /// The major and minor version of the PTX instruction set, for a GPU.
    pub fn ptx_version(&self) -> Option<(u32, u32)> {
        self.ptx_version.map(|version| (version / 10, version % 10))
    }

    /// Checks a GPU's limit on parameters, and takes a later version of PTX if the kernel needs one.
    pub fn admit(&mut self, kernel: &Kernel) -> Result<(), Error> {
        let Some(version) = &mut self.ptx_version else { return Ok(()) };
        if kernel.parameters > USUAL_PARAMETERS {
            *version = PTX_FOR_MOST_PARAMETERS.max(*version);
        }
        if kernel.parameters > MOST_PARAMETERS {
            return Err(Error::Parameters { kernel: kernel.name.clone(), needed: kernel.parameters });
        }
        Ok(())
    }

    /// Takes a version of PTX that has vector reductions.
    pub fn admit_vector_reductions(&mut self) {
        self.ptx_version = self.ptx_version.map(|version| version.max(PTX_FOR_VECTOR_REDUCTIONS));
    }

    /// An empty module for this target.
    pub fn module<'ctx>(&self, context: &'ctx Context, name: &str) -> Module<'ctx> {
        let module = context.create_module(name);
        self.adopt(&module);
        module
    }

    /// Verifies the module, links the math that it declares, and optimises it.
    pub fn optimise(&self, module: &Module) -> Result<(), Error> {
        module.verify()?;
        math::link(module)?;
        // A GPU has no vector arithmetic to speak of, and its back end joins neighbouring accesses by itself.
        let vectorise = self.ptx_version.is_none();
        if vectorise {
            chains::leave_long_ones_scalar(module);
        }
        let options = PassBuilderOptions::create();
        options.set_loop_vectorization(vectorise);
        options.set_loop_interleaving(vectorise);
        options.set_loop_slp_vectorization(vectorise);
        let machine = self.machine(OptimizationLevel::Aggressive);
        module.run_passes("globaldce,default<O3>", &machine, options)?;
        if self.ptx_version.is_none() {
            return extremes::order_zeros(module);
        }
        if promotion::has_narrow_switch(module) {
            module.run_passes("lower-switch", &machine, PassBuilderOptions::create())?;
        }
        quotients::share_branches(module)?;
        promotion::promote(module)?;
        wide_products::hide(module)?;
        Ok(module.run_passes("dce", &machine, PassBuilderOptions::create())?)
    }

    /// The PTX of a GPU's module, which stays as it is.
    pub fn ptx(&self, module: &Module) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.emit(module, FileType::Assembly)?.as_slice()).into())
    }

    /// The shared library of a host's module, which stays as it is.
    pub fn library(&self, module: &Module) -> Result<Vec<u8>, Error> {
        link::shared_library(self.emit(module, FileType::Object)?.as_slice())
    }

    /// An optimised module for this target, from the text of its IR.
    fn parse<'ctx>(&self, context: &'ctx Context, text: &str) -> Result<Module<'ctx>, Error> {
        let module =
            context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "ir"))?;
        self.adopt(&module);
        self.optimise(&module)?;
        Ok(module)
    }

    fn emit(&self, module: &Module, file: FileType) -> Result<MemoryBuffer<'static>, Error> {
        // An invalid module would end the process in the back end, which also rewrites the module that it is given.
        module.verify()?;
        Ok(self.machine(OptimizationLevel::Aggressive).write_to_memory_buffer(&module.clone(), file)?)
    }

    fn adopt(&self, module: &Module) {
        let machine = self.machine(OptimizationLevel::None);
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
    }

    fn machine(&self, level: OptimizationLevel) -> TargetMachine {
        static TARGETS: Once = Once::new();
        TARGETS.call_once(|| {
            let config = InitializationConfig::default();
            Target::initialize_nvptx(&config);
            Target::initialize_x86(&config);
            Target::initialize_aarch64(&config);
        });
        let triple = TargetTriple::create(self.triple);
        let features = self.ptx_version.map(|version| format!("+ptx{version}")).unwrap_or_default();
        Target::from_triple(&triple)
            .expect("the target was initialised above")
            .create_target_machine(&triple, &self.cpu, &features, level, RelocMode::PIC, CodeModel::Default)
            .expect("each of these targets has a back end")
    }
}

/// Tells LLVM that a call only computes its result, an integer.
pub(crate) fn mark_pure(call: CallSiteValue) {
    let context = call.try_as_basic_value().unwrap_basic().into_int_value().get_type().get_context();
    for name in ["memory", "nounwind", "willreturn"] {
        let attribute = context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0);
        call.add_attribute(AttributeLoc::Function, attribute);
    }
}

/// All of a module's instructions, as a list that stays valid while they are rewritten one by one.
fn instructions<'ctx>(module: &Module<'ctx>) -> Vec<InstructionValue<'ctx>> {
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    blocks.flat_map(|block| block.get_instructions()).collect()
}

pub(crate) fn operands(instruction: InstructionValue) -> Vec<BasicValueEnum> {
    instruction.get_operands().flatten().filter_map(|operand| operand.value()).collect()
}

/// The features of x86-64-v3, if this machine has them all.
#[cfg(target_arch = "x86_64")]
fn x86_64_v3() -> Option<Vec<&'static str>> {
    macro_rules! detected {
        [$($name:tt),*] => { ($(is_x86_feature_detected!($name))&&*).then(|| vec![$($name),*]) };
    }
    detected!["sse4.2", "popcnt", "cmpxchg16b", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe"]
}

#[cfg(not(target_arch = "x86_64"))]
fn x86_64_v3() -> Option<Vec<&'static str>> {
    None
}
