//! The range checks of a kernel that can be made once for many elements, because their indices are affine in its own.

use indexmap::IndexMap;

use super::{Accesses, Stride};
use crate::{Kernel, Op, Polynomial, Sizes, Statement, Symbols, Var};

/// Larger offsets are left alone, so that adding them to an extent cannot overflow.
const FARTHEST: i64 = 1 << 20;

/// The condition that `index` plus each offset from `least` to `most` is at least 0 and less than `extent`. The elements
/// that meet all of a kernel's bounds are its *interior*.
pub struct Bound {
    /// In the kernel's own indices and sizes.
    pub index: Polynomial,
    pub extent: Polynomial,
    pub least: i64,
    pub most: i64,
    /// Whether `index` goes up by one along a row. Otherwise it stays the same.
    pub advances: bool,
    /// The [`Op::InRange`]s that pass if it holds.
    pub checks: Vec<Var>,
    /// The contiguous loads that may be out of bounds, but not if it holds.
    pub loads: Vec<Var>,
}

impl Bound {
    pub fn all_of(kernel: &Kernel, symbols: &Symbols) -> Vec<Self> {
        let (accesses, mut bounds) = (Accesses::of_kernel(kernel, &symbols.sizes), IndexMap::new());
        for statement in kernel.function.body.nested() {
            let Statement::Let(var, op) = statement else { continue };
            let (index, shape) = match op {
                Op::InRange(index, extent) => (accesses.form(*index), std::slice::from_ref(extent)),
                Op::ContiguousLoad { array, may_be_out_of_bounds: true, .. } => {
                    (accesses.loads[var].position.clone(), &symbols.arrays[*array].shape[..])
                }
                _ => continue,
            };
            let (offset, stride) = (index.offset(), accesses.across(&index, kernel));
            let is_affine = index.vars().next().is_some() && index.vars().all(|var| kernel.indices().contains(&var));
            if is_affine && matches!(stride, Stride::Zero | Stride::One) && (-FARTHEST..FARTHEST).contains(&offset) {
                let (index, extent) = (index.with_offset(0), Polynomial::product(&symbols.sizes, shape));
                let (advances, checks, loads) = (stride == Stride::One, Vec::new(), Vec::new());
                let new = Self { index, extent, least: offset, most: offset, advances, checks, loads };
                let bound = bounds.entry((new.index.clone(), new.extent.clone())).or_insert(new);
                (bound.least, bound.most) = (offset.min(bound.least), offset.max(bound.most));
                if op.array().is_some() { &mut bound.loads } else { &mut bound.checks }.push(*var);
            }
        }
        bounds.into_values().collect()
    }

    /// The first position at which it holds and the end of those, if they are one range. They are so for the index of
    /// axis 0, and for a neighbour's position, whose distance is a few rows.
    pub fn positions(&self, kernel: &Kernel, sizes: &Sizes) -> Option<[Polynomial; 2]> {
        let indices: Vec<_> = kernel.indices().iter().map(|&index| Polynomial::var(index)).collect();
        let distance = &self.index - &Polynomial::position(sizes, &kernel.shape, &indices);
        let (distance, stride) = if self.index == indices[0] {
            (Polynomial::default(), Polynomial::product(sizes, &kernel.shape[1..]))
        } else {
            (self.checks.is_empty() && distance.vars().next().is_none()).then_some(())?;
            (distance, Polynomial::constant(1))
        };
        let [first, last] = [self.least, self.most].map(|offset| &distance + &Polynomial::constant(offset));
        Some([&-&first * &stride, &(&self.extent - &last) * &stride])
    }
}
