//! The mappings in which threads still share the long inner spaces. The skeleton for lines does well by itself with plain
//! rows and columns, so only two kinds of kernel get one.

use gc_ir::{Inner, Kernel, Op, Statement, Symbols};

use super::{Proposal, gathers};
use crate::footprint::{Footprint, Motion, TRIAL};
use crate::mapping::{Mapping, Split};
use crate::tile::VECTOR_BYTES;

/// The values that a thread can keep in registers all through an inner space.
const MOST_KEPT: usize = 96;

pub fn proposal(kernel: &Kernel, inners: &[&Inner], symbols: &mut Symbols) -> Option<Proposal> {
    let is_long = |statement: &Statement| match statement {
        Statement::Inner(inner) => !Inner::is_short(inner.extent, &symbols.sizes),
        _ => matches!(statement, Statement::Loop { .. }),
    };
    let (is_nested, is_rows) =
        (inners.iter().any(|inner| inner.body.any(is_long)), inners.iter().any(|inner| inner.contiguous));
    if !(is_nested || is_rows && inners.iter().any(|inner| !inner.body.gathers().is_empty())) {
        return None;
    }
    let base = Mapping { shared: Some(Split::NONE), ..Mapping::plain(kernel.shape.len()) };
    let shared = |split| Mapping { shared: Some(split), ..base.clone() };
    let one = Footprint::of(kernel, &base, symbols)?;
    let along = Footprint::of(kernel, &shared(Split { vector: TRIAL, ..Split::NONE }), symbols)?;
    let motion = |array| along.motion(array, &one, symbols);

    if !is_nested {
        // Rows that also gather, as the gain of a group norm is gathered, share those loads within each vector.
        let moved = one.arrays().filter(|&array| motion(array) == Motion::Near).chain(kernel.writes());
        let widest = moved
            .filter(|&array| symbols.arrays[array].shape.len() > 1)
            .map(|array| symbols.arrays[array].ty.bytes())
            .max()?;
        let divides = inners.iter().any(|inner| inner.body.ops().iter().any(|op| matches!(op, Op::Quotient(..))));
        let gains = divides || one.arrays().any(|array| gathers(kernel, array) && motion(array) == Motion::Near);
        return gains.then(|| shared(Split { vector: VECTOR_BYTES / widest, ..Split::NONE }).into());
    }
    // A fold of folds, such as the least of many distances, loads each element's own operands for every position.
    let kept: usize =
        one.arrays().filter(|&array| motion(array) == Motion::Still).map(|array| one.elements(array)).sum();
    let repeated = |repeats| Split { repeats, ..Split::NONE };
    let mapping = if one.has_loops {
        Mapping { unroll: 4, ..shared(repeated(16)) }
    } else {
        shared(repeated(2)).with(kernel.shape.len() - 1, repeated(1 << (MOST_KEPT / kept.max(1)).clamp(1, 4).ilog2()))
    };
    (kept > 0 && !is_rows).then(|| mapping.into())
}
