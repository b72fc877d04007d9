//! Emits sizes, and the positions that are made of them. A size that the host does not know yet is computed on the
//! device, so that the launch need not wait for it.

use std::collections::HashMap;

use gc_ir::*;

use super::{Emitter, Site};

impl Emitter<'_> {
    /// Whether the host knows a size when it launches this kernel, with no further wait.
    pub(super) fn is_on_host(&self, size: SizeId) -> bool {
        self.symbols.are_on_host([size], &self.symbols.sizes.scalars(self.group.shape.iter().copied()))
    }

    /// The row-major position.
    pub(super) fn flatten(&mut self, shape: &[SizeId], indices: &[Var]) -> Var {
        let Some((&first, rest)) = indices.split_first() else { return self.builder.int(0) };
        rest.iter().zip(&shape[1..]).fold(first, |position, (&index, &extent)| {
            let extent = self.size(extent);
            let rows = self.builder.binary(Binary::Mul, position, extent);
            self.builder.binary(Binary::Add, rows, index)
        })
    }

    pub(super) fn in_range(&mut self, index: Var, extent: SizeId) -> Var {
        let is_own =
            |(site, _): &(Site, Var)| site.indices.iter().zip(&site.shape).any(|axis| axis == (&index, &extent));
        if self.spaces.iter().any(is_own) {
            self.builder.boolean(true)
        } else if self.is_on_host(extent) {
            self.builder.in_range(index, extent)
        } else {
            let extent = self.size(extent);
            let [index, extent] = [index, extent].map(|var| self.builder.cast(var, Scalar::U64));
            self.builder.compare(Compare::Less, index, extent)
        }
    }

    /// A size that lies on the device is computed there.
    pub(super) fn size(&mut self, size: SizeId) -> Var {
        self.size_once(size, &mut HashMap::new())
    }

    fn size_once(&mut self, size: SizeId, done: &mut HashMap<SizeId, Var>) -> Var {
        if let Some(&var) = done.get(&size) {
            return var;
        }
        let var = match self.symbols.sizes[size] {
            Size::Const(value) => self.builder.int(value),
            Size::Scalar(array) if !self.is_on_host(size) => {
                let value = self.load(array, &[]);
                let carrier = self.builder.ty(value).float_as_bits();
                self.at_depth(0, |this| {
                    let bits = this.builder.op(carrier, Op::Bitcast(value));
                    this.builder.cast(bits, Scalar::I64)
                })
            }
            Size::Apply(operator, a, b) if !self.is_on_host(size) => {
                let [a, b] = [a, b].map(|operand| crate::deeper(|| self.size_once(operand, done)));
                self.at_depth(0, |this| this.builder.apply(operator, a, b))
            }
            _ => self.builder.size(size),
        };
        done.insert(size, var);
        var
    }
}
