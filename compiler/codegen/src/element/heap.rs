//! The kernels' side of the [heap](gc_plan::heap) of built strings. One thread may read what another has built in the
//! same launch, so every access is atomic, which takes it past a GPU's L1 cache.

use gc_ir::Scalar;
use gc_plan::{Expr, HeapStorage, heap};
use inkwell::AtomicRMWBinOp;

use crate::builder::{Pointer, Space, Value};
use crate::frame::Frame;

impl<'a> Frame<'a, '_> {
    fn heap_storage(&self) -> HeapStorage {
        let host = self.host;
        let new =
            || HeapStorage { words: host.new_buffer("heap", Scalar::U64), counts: None, capacity: host.new_register() };
        *host.heap.borrow_mut().get_or_insert_with(new)
    }

    /// The heap's words, or with `u32` their counts of characters.
    pub(super) fn heap(&self, ty: Scalar) -> Pointer<'a> {
        let mut storage = self.heap_storage();
        if ty == Scalar::U64 {
            return self.buffer(storage.words, Space::Global);
        }
        let counts = *storage.counts.get_or_insert_with(|| self.host.new_buffer("heap.characters", ty));
        self.host.heap.replace(Some(storage));
        self.buffer(counts, Space::Global)
    }

    /// See [`gc_ir::Op::Reserve`]. The counter goes on past the capacity, so the runtime learns how much is needed.
    pub(super) fn reserve(&self, words: Value<'a>) -> Value<'a> {
        let before = self.heap(Scalar::U64).fetch(AtomicRMWBinOp::Add, words.bits()).cast(Scalar::I64);
        let full = || {
            self.fail_with(self.constant(Scalar::U64, heap::FULL), &[]);
            vec![self.i64(0)]
        };
        let fits = (before + words).le(self.argument(&Expr::Get(self.heap_storage().capacity)));
        self.either(fits, || vec![before + 1], full)[0]
    }
}
