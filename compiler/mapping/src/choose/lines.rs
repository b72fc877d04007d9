//! The mappings in which threads still share the long inner spaces. The skeleton for lines does well by itself with plain
//! rows and columns, so only rows that gather, and kernels that pair all elements with all positions, get one.

use gc_ir::{Inner, Kernel, Op, Statement, Symbols};
use itertools::Itertools;

use super::gathers;
use crate::footprint::{Footprint, Motion, TRIAL};
use crate::mapping::{Mapping, Split};
use crate::tile::VECTOR_BYTES;

/// The values that a thread can keep in registers all through an inner space.
const MOST_KEPT: usize = 96;
/// The instructions for one element in a round of an inner space. More would only take registers.
const LONGEST_ROUND: u64 = 768;

pub fn mapping(kernel: &Kernel, inners: &[&Inner], symbols: &mut Symbols) -> Option<Mapping> {
    let is_long = |statement: &Statement| match statement {
        Statement::Inner(inner) => !Inner::is_short(inner.extent, &symbols.sizes),
        _ => matches!(statement, Statement::Loop { .. }),
    };
    let (is_nested, is_rows) =
        (inners.iter().any(|inner| inner.body.any(is_long)), inners.iter().any(|inner| inner.contiguous));
    if inners.is_empty() || is_rows && (is_nested || inners.iter().all(|inner| inner.body.gathers().is_empty())) {
        return None;
    }
    let shared = |split| Mapping { shared: Some(split), ..Mapping::plain(kernel.shape.len()) };
    let (repeated, vector) = (|repeats| Split { repeats, ..Split::NONE }, |vector| Split { vector, ..Split::NONE });
    let (plain, trial) = (shared(Split::NONE), shared(vector(TRIAL)));
    let (one, along) = (Footprint::of(kernel, &plain, symbols)?, Footprint::of(kernel, &trial, symbols)?);

    if is_rows {
        // Rows that also gather, as the gain of a group norm is gathered, share those loads within each vector.
        let near = one.arrays().filter(|&array| along.motion(array, &one, symbols) == Motion::Near).collect_vec();
        let widest = (near.iter().copied().chain(kernel.writes()))
            .filter(|&array| symbols.arrays[array].shape.len() > 1)
            .map(|array| symbols.arrays[array].ty.bytes())
            .max()?;
        let divides = inners.iter().any(|inner| inner.body.ops().iter().any(|op| matches!(op, Op::Quotient(..))));
        let gains = divides || near.iter().any(|&array| gathers(kernel, array));
        return gains.then(|| shared(vector(VECTOR_BYTES / widest)));
    }

    // What is left pairs each element with every position, as forces between bodies do. A thread keeps the operands of
    // a few elements, and loads those of a position once for them all.
    let further = |trial: &Footprint, array| trial.elements(array).saturating_sub(one.elements(array)) / (TRIAL - 1);
    let kept: usize = one.arrays().map(|array| one.elements(array).saturating_sub(further(&along, array))).sum();
    let last = kernel.shape.len() - 1;
    let elements = repeated(1 << MOST_KEPT.checked_div(kept)?.clamp(1, 4).ilog2());
    if one.has_loops {
        return Some(Mapping { unroll: 4, ..shared(repeated(16)) });
    }
    if is_nested {
        return Some(shared(repeated(2)).with(last, elements));
    }
    let across = Footprint::along(kernel, &plain, last, symbols)?;
    let varies_with_both = |array| further(&along, array) + further(&across, array) > one.elements(array);
    let positions = repeated(1 << (LONGEST_ROUND / one.cost.max(1)).clamp(1, 16).ilog2());
    (!one.arrays().any(varies_with_both)).then(|| shared(positions).with(last, elements))
}
