//! Emits the loads of stored arrays, as contiguous loads where adjacent positions read adjacent elements, and the
//! computation of sizes.

use std::collections::HashMap;

use gc_ir::*;

use super::{Emitter, Site};

/// The constant offsets of a contiguous load stay below this, so that adding them to a position cannot overflow.
const FARTHEST: i128 = 1 << 20;

impl Emitter<'_> {
    pub(super) fn load_current(&mut self, array: ArrayId, site: &Site) -> Var {
        let ty = self.symbols.arrays[array].ty;
        match site.start {
            _ if site.indices.is_empty() => self.builder.op(ty, Op::Load(array, None)),
            Some(start) => {
                self.builder.op(ty, Op::ContiguousLoad { array, start, shift: 0, may_be_out_of_bounds: false })
            }
            None => self.when(site.mask, |this| vec![this.builder.op(ty, Op::Load(array, Some(site.position)))])[0],
        }
    }

    pub(super) fn load(&mut self, array: ArrayId, indices: &[Var]) -> Var {
        let Array { ty, shape, .. } = self.symbols.arrays[array].clone();
        if indices.is_empty() {
            return self.builder.op(ty, Op::Load(array, None));
        }
        self.contiguous_load(array, &shape, indices).unwrap_or_else(|| {
            let position = self.flatten(&shape, indices);
            self.builder.op(ty, Op::Load(array, Some(position)))
        })
    }

    /// The read as a contiguous load of the innermost space, if it is one.
    fn contiguous_load(&mut self, array: ArrayId, shape: &[SizeId], indices: &[Var]) -> Option<Var> {
        let (site, runner) = self.spaces.last()?.clone();
        let (&last, leading) = indices.split_last()?;
        let is_conditional = self.builder.depth() > site.depth;
        let (start, shift, moved) = if site.depth == 0 {
            if shape.len() != site.shape.len() || shape[1..] != site.shape[1..] {
                return None;
            }
            let offsets: Option<Vec<_>> =
                indices.iter().zip(&site.indices).map(|(&index, &own)| self.offset(index, own)).collect();
            let mut offsets = offsets?;
            let moved = offsets.iter().any(|&offset| offset != 0);
            let shift = std::mem::take(offsets.last_mut()?);
            let sizes = &mut self.symbols.sizes;
            let start = offsets.iter().zip(shape).fold(sizes.constant(0), |start, (&offset, &extent)| {
                let rows = sizes.apply(Operator::Mul, start, extent);
                sizes.apply_constant(Operator::Add, rows, offset)
            });
            (self.size(start), shift, moved)
        } else {
            let shift = self.offset(last, runner)?;
            if leading.iter().any(|&index| self.builder.depth_of(index) >= site.depth) {
                return None;
            }
            let row = [leading, &[self.builder.int(0)]].concat();
            (self.at_depth(site.depth - 1, |this| this.flatten(shape, &row)), shift, shift != 0)
        };
        // A load under a condition stays there, since it may seldom run. Only a shifted one, as in a stencil, is
        // hoisted, and must then be checked against the array's length.
        if is_conditional && !(moved && shape.iter().all(|&extent| self.is_on_host(extent))) {
            return None;
        }
        let (ty, op) = (
            self.symbols.arrays[array].ty,
            Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds: is_conditional },
        );
        Some(self.at_depth(site.depth, |this| this.builder.op(ty, op)))
    }

    /// The small constant by which `index` exceeds `base`.
    fn offset(&self, index: Var, base: Var) -> Option<i64> {
        if index == base {
            return Some(0);
        }
        let &Op::Binary(binary @ (Binary::Add | Binary::Sub), from, by) = self.builder.definition(index)? else {
            return None;
        };
        let by = self.builder.as_integer(by)? * if binary == Binary::Sub { -1 } else { 1 };
        let offset = by + i128::from(crate::deeper(|| self.offset(from, base))?);
        (offset.abs() < FARTHEST).then_some(offset as i64)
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

    /// Whether the host knows a size when it launches this kernel, with no further wait.
    fn is_on_host(&self, size: SizeId) -> bool {
        let sizes = &self.symbols.sizes;
        let known = sizes.scalars(self.group.shape.iter().copied());
        sizes.scalars([size]).iter().all(|scalar| self.symbols.is_scalar_input(*scalar) || known.contains(scalar))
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
                self.at_depth(0, |this| apply(&mut this.builder, operator, a, b))
            }
            _ => self.builder.size(size),
        };
        done.insert(size, var);
        var
    }
}

/// Marks the inner spaces that walk through memory by computed positions, as the rows of a `Reshape` do.
pub fn find_contiguous(kernel: &mut Kernel) {
    let across = Strides::across(kernel);
    for statement in &mut kernel.function.body.statements {
        if let Statement::Inner(inner) = statement {
            let along = Strides::of(&inner.body, &[inner.position]);
            let is_own_row = |position| (along.get(position), across.get(position)) == (Stride::One, Stride::Other);
            inner.contiguous |= inner.body.gathers().into_iter().any(is_own_row);
        }
    }
}

/// The host has checked that counts fit and that divisors are not zero, wherever the result matters.
fn apply(builder: &mut Builder, operator: Operator, a: Var, b: Var) -> Var {
    let binary = match operator {
        Operator::Add => Binary::Add,
        Operator::Sub => Binary::Sub,
        Operator::Mul | Operator::SaturatingMul => Binary::Mul,
        Operator::Div => Binary::Div,
        Operator::Rem => Binary::Rem,
        Operator::Min => Binary::Min,
        Operator::Max => Binary::Max,
        Operator::And => Binary::And,
        Operator::Or => Binary::Or,
        Operator::Xor => Binary::Xor,
        Operator::Equal | Operator::Less => {
            let holds = builder.compare(if operator == Operator::Less { Compare::Less } else { Compare::Equal }, a, b);
            return builder.cast(holds, Scalar::I64);
        }
        Operator::DivCeil => {
            let (rest, zero) = (builder.binary(Binary::Rem, a, b), builder.int(0));
            let (quotient, up) = (builder.binary(Binary::Div, a, b), apply(builder, Operator::Less, zero, rest));
            return builder.binary(Binary::Add, quotient, up);
        }
    };
    builder.binary(binary, a, b)
}
