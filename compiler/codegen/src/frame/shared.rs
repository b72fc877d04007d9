//! Lays out the arrays that a GPU block's threads share.
//!
//! The arrays lie in shared memory as long as they fit. Those of very wide elements overflow to a part of a global
//! buffer that belongs to the block alone. Barriers order both kinds alike, so a skeleton need not know which it has.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;

use gc_ir::ArrayId;
use gc_plan::{BufferId, Expr, Register, Scalar, Step};

use super::Frame;
use crate::builder::{Pointer, Space};
use crate::host::Arithmetic;

#[derive(Clone, Copy, Default)]
struct Bytes {
    on_chip: usize,
    overflow: usize,
}

#[derive(Default)]
pub struct SharedMemory<'a> {
    /// The kernel's own arrays that lie here.
    arrays: RefCell<HashMap<ArrayId, Pointer<'a>>>,
    in_use: Cell<Bytes>,
    peak: Cell<Bytes>,
    /// The global buffer, and the register for the bytes that each block has there.
    overflow: OnceCell<(BufferId, Register)>,
}

impl<'a> Frame<'a, '_> {
    /// A new array for the block's threads to share.
    pub fn shared(&self, ty: Scalar, len: usize) -> Pointer<'a> {
        let (mut in_use, peak, bytes) =
            (self.shared.in_use.get(), self.shared.peak.get(), (len * ty.bytes()).next_multiple_of(16));
        let (memory, offset) = if self.has_shared(bytes) {
            (self.on_chip(), &mut in_use.on_chip)
        } else {
            (self.overflow(), &mut in_use.overflow)
        };
        let array = memory.at(*offset).of(ty);
        *offset += bytes;
        self.shared.in_use.set(in_use);
        self.shared
            .peak
            .set(Bytes { on_chip: peak.on_chip.max(in_use.on_chip), overflow: peak.overflow.max(in_use.overflow) });
        array
    }

    /// Places one of a staged kernel's shared arrays. Loads and stores of it then go there.
    pub fn share(&self, array: ArrayId) {
        let Expr::Int(len) = self.host.len(array) else { unreachable!("a shared array has a constant length") };
        self.shared.arrays.borrow_mut().insert(array, self.shared(self.host.symbols.arrays[array].ty, len as usize));
    }

    pub(super) fn is_staged(&self) -> bool {
        !self.shared.arrays.borrow().is_empty()
    }

    pub(super) fn shared_array(&self, array: ArrayId) -> Option<Pointer<'a>> {
        self.shared.arrays.borrow().get(&array).copied()
    }

    /// Whether so many more bytes fit in shared memory itself.
    pub fn has_shared(&self, bytes: usize) -> bool {
        self.shared.in_use.get().on_chip + bytes <= self.host.most_shared_bytes
    }

    /// Later code may reuse the shared memory that `emit` takes.
    pub fn reusing_shared<T>(&self, emit: impl FnOnce() -> T) -> T {
        let before = self.shared.in_use.get();
        let result = emit();
        self.shared.in_use.set(before);
        result
    }

    /// Keeps later code clear of all shared memory taken so far, which slower threads may still be reading.
    pub fn keep_shared(&self) {
        self.shared.in_use.set(self.shared.peak.get());
    }

    /// Allocates what overflows for so many `blocks`, and gives the bytes of shared memory that each needs.
    pub(super) fn finish_shared(&self, blocks: &Expr) -> usize {
        let Bytes { on_chip, overflow } = self.shared.peak.get();
        if let Some(&(buffer, stride)) = self.shared.overflow.get() {
            self.host.push(Step::Let(stride, Expr::Int(overflow as i64)));
            self.allocate(buffer, blocks.clone().times(overflow as i64));
        }
        on_chip
    }

    fn on_chip(&self) -> Pointer<'a> {
        let memory = self.module.get_global("shared").unwrap_or_else(|| {
            let space = self.pointer_type(Space::Shared).get_address_space();
            let memory = self.module.add_global(self.context.i8_type().array_type(0), Some(space), "shared");
            memory.set_alignment(16);
            memory
        });
        Pointer { code: self.code, ty: Scalar::U8, space: Space::Shared, raw: memory.as_pointer_value() }
    }

    fn overflow(&self) -> Pointer<'a> {
        let new =
            || (self.host.new_buffer(&format!("{} shared arrays", self.name), Scalar::U8), self.host.new_register());
        let &(buffer, stride) = self.shared.overflow.get_or_init(new);
        self.buffer(buffer, Space::Global).at(self.block() * self.argument(&Expr::Get(stride)))
    }
}
