//! Turns a frame's finished code into an entry point, and adds its launch to the plan. The code is first written into a
//! draft function, because its parameters are known only at the end.

use std::cell::{Cell, OnceCell, RefCell};
use std::{iter, mem};

use gc_plan::{Expr, KernelId, Scalar, Step};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue};

use super::{BlockShape, Frame, Parameter, Placeholder};
use crate::builder::{Pointer, Space, built};
use crate::host::Host;

const PTX_KERNEL: u32 = 71;

impl<'a> Host<'a> {
    /// Adds an entry point, and the steps that launch it. `body` writes its code and gives the number of blocks.
    pub fn launch(&self, name: &str, blocks: BlockShape, body: impl FnOnce(&Frame<'a, '_>) -> Expr) -> KernelId {
        let code = self.code;
        let draft = code.module.add_function("draft", code.context.void_type().fn_type(&[], false), None);
        let [prologue, start] = [""; 2].map(|name| code.context.append_basic_block(draft, name));
        code.builder.position_at_end(prologue);
        built(code.builder.build_unconditional_branch(start));
        code.builder.position_at_end(start);

        let id = KernelId(self.program.borrow().kernels.len() as u32);
        let frame = Frame {
            code,
            host: self,
            threads: blocks.threads,
            streamed: Cell::new(&[]),
            name: iter::once(name.to_owned())
                .chain((id.0..).map(|number| format!("{name}_{number}")))
                .find(|name| self.kernel_names.borrow_mut().insert(name.clone()))
                .expect("some number is free"),
            id,
            placeholders: RefCell::default(),
            scratch: RefCell::default(),
            traffic: RefCell::default(),
            shared: Default::default(),
            before_launch: RefCell::default(),
            after_launch: RefCell::default(),
            faulted: OnceCell::new(),
        };
        let count = body(&frame);
        built(code.builder.build_return(None));
        frame.finish(draft, blocks, count);
        id
    }
}

impl<'a> Frame<'a, '_> {
    /// Moves the code from `draft` into a function with the parameters that it asked for.
    fn finish(self, draft: FunctionValue<'a>, blocks: BlockShape, count: Expr) {
        let placeholders = self.placeholders.take();
        let types: Vec<BasicMetadataTypeEnum> =
            placeholders.iter().map(|known| known.value.get_type().into()).collect();
        let name = if self.is_gpu { self.name.clone() } else { format!("{}.body", self.name) };
        let function = self.module.add_function(&name, self.context.void_type().fn_type(&types, false), None);
        let (anchor, moved) = (self.context.append_basic_block(function, ""), draft.get_basic_blocks());
        let mut last = anchor;
        for block in moved.into_iter().chain([anchor]) {
            block.move_after(std::mem::replace(&mut last, block)).expect("both blocks lie in functions");
        }
        self.builder.position_at_end(anchor);
        built(self.builder.build_unreachable());
        self.bind(function, &placeholders);
        self.builder.clear_insertion_position();
        // SAFETY: it is empty, and nothing names it.
        unsafe { draft.delete() };
        let kinds: Vec<_> =
            placeholders.iter().map(|known| (mem::discriminant(&known.parameter), known.exclusive)).collect();
        let traits = format!("{} {} {kinds:?} {}", blocks.threads, blocks.min_blocks_per_sm, function.get_type());
        let same_as = self.host.distinct_kernels.borrow_mut().duplicate_of(&self.name, function, traits);
        if same_as.is_some() {
            // SAFETY: nothing calls it, and the frame that knew its values ends here.
            unsafe { function.delete() };
        } else if self.is_gpu {
            self.make_gpu_entry(function, blocks);
        } else {
            self.make_cpu_entry(function, &placeholders);
        }

        let to_argument =
            |known: Placeholder| if let Parameter::Host(argument) = known.parameter { Some(argument) } else { None };
        let arguments: Vec<_> = placeholders.into_iter().filter_map(to_argument).collect();
        let (name, parameters, shared_bytes) =
            (self.name.clone(), arguments.len() as u32, self.finish_shared(&count) as u32);
        let kernel = gc_plan::Kernel { name, same_as, parameters, threads: blocks.threads, shared_bytes };
        self.host.program.borrow_mut().kernels.push(kernel);
        self.before_launch.take().into_iter().for_each(|steps| steps(self.host));
        self.host.push(Step::Launch { kernel: self.id, blocks: count, arguments, traffic: self.traffic.take() });
        self.after_launch.take().into_iter().for_each(|steps| steps(self.host));
        self.scratch.take().into_iter().for_each(|buffer| self.host.push(Step::Free(buffer)));
    }

    fn bind(&self, function: FunctionValue<'a>, placeholders: &[Placeholder<'a>]) {
        for ((index, parameter), placeholder) in (0..).zip(function.get_param_iter()).zip(placeholders) {
            match placeholder.value {
                BasicValueEnum::PointerValue(pointer) => {
                    pointer.replace_all_uses_with(parameter.into_pointer_value());
                    self.set(function, AttributeLoc::Param(index), "align", 16);
                }
                integer => integer.into_int_value().replace_all_uses_with(parameter.into_int_value()),
            }
            if placeholder.exclusive {
                self.set(function, AttributeLoc::Param(index), "noalias", 0);
            }
            placeholder.value.as_instruction_value().into_iter().for_each(|load| load.erase_from_basic_block());
        }
        self.set(function, AttributeLoc::Function, "nounwind", 0);
    }

    fn set(&self, function: FunctionValue<'a>, place: AttributeLoc, name: &str, value: u64) {
        function
            .add_attribute(place, self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value));
    }

    fn make_gpu_entry(&self, function: FunctionValue<'a>, blocks: BlockShape) {
        function.set_call_conventions(PTX_KERNEL);
        let set = |key, value: &str| {
            function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value))
        };
        set("nvvm.reqntid", &blocks.threads.to_string());
        if blocks.min_blocks_per_sm > 0 {
            set("nvvm.minctasm", &blocks.min_blocks_per_sm.to_string());
        }
        if self.fast_math {
            set("denormal-fp-math-f32", "preserve-sign,preserve-sign");
        }
    }

    /// A CPU entry point takes its arguments as an array. It unpacks them and calls `body`, whose parameters can be
    /// marked `noalias`.
    fn make_cpu_entry(&self, body: FunctionValue<'a>, placeholders: &[Placeholder<'a>]) {
        body.set_linkage(Linkage::Internal);
        let word = self.llvm_type(Scalar::I64).into();
        let ty = self.context.void_type().fn_type(&[self.pointer_type(Space::Global).into(), word, word], false);
        let entry = self.module.add_function(&self.name, ty, None);
        self.builder.position_at_end(self.context.append_basic_block(entry, ""));
        let [packed, block, blocks] = entry.get_params()[..] else { unreachable!("it was declared with three") };
        let mut next =
            Pointer { code: self.code, ty: Scalar::U64, space: Space::Global, raw: packed.into_pointer_value() };
        let unpack = |(known, parameter): (&Placeholder, BasicValueEnum<'a>)| match known.parameter {
            Parameter::Block => block.into(),
            Parameter::Blocks => blocks.into(),
            Parameter::Host(_) => {
                let value = built(self.builder.build_load(parameter.get_type(), next.raw, ""));
                next = next.at(1);
                value.into()
            }
        };
        let arguments: Vec<BasicMetadataValueEnum> =
            placeholders.iter().zip(body.get_param_iter()).map(unpack).collect();
        built(self.builder.build_call(body, &arguments, ""));
        built(self.builder.build_return(None));
    }
}
