//! Chooses the axis that gives a thread further items, beside that of the lanes.

use gc_ir::{Stride, Symbols};
use itertools::Itertools;

use crate::footprint::{Footprint, Motion, TRIAL};

/// Tiling a second axis is worth its registers if its items share this many instructions more than they otherwise
/// would.
const MUCH_ARITHMETIC: u64 = 16;

/// How the second axis helps.
#[derive(Clone, Copy, PartialEq)]
pub enum Second {
    /// Some load is contiguous along it, and not along the lanes.
    Transposed,
    /// The kernel loops, and one array's loads vary only along this axis and another's only along the lanes, as in a
    /// matrix product.
    Contraction,
    /// Its elements share some of their loads, as the rows of a stencil do, or much of their arithmetic.
    Reuse,
    /// Each of its elements has loops of its own, as the rows of a sparse matrix do, so a thread takes only one.
    Divergent,
    Plain,
}

/// `one` is the footprint of an element, `across` that of a trial along the lanes, and `trials` those along each other
/// long axis. `strided` has the strides along every axis of each load that is strided along the lanes.
pub fn second_axis(
    one: &Footprint,
    across: &Footprint,
    trials: &[(usize, Footprint)],
    strided: &[Vec<Stride>],
    symbols: &Symbols,
) -> Option<(usize, Second)> {
    let motions = |trial: &Footprint| {
        one.arrays().map(|array| [across, trial].map(|trial| trial.motion(array, one, symbols))).collect_vec()
    };
    let is_contraction = |trial: &Footprint| {
        let moves = motions(trial).into_iter().map(|pair| pair.map(|motion| motion != Motion::Invariant)).collect_vec();
        one.loops > 0
            && moves.contains(&[true, false])
            && moves.contains(&[false, true])
            // The items share at least an eighth of their loads.
            && 8 * trial.bytes(symbols) < 7 * TRIAL * one.bytes(symbols)
    };
    let is_transposed = |trial: &Footprint| motions(trial).contains(&[Motion::Strided, Motion::Nearby]);
    // The footprint of an array that is read both ways is strided along both axes, so each load is asked too.
    let has_transposed_load = |axis: usize| strided.iter().any(|strides| strides[axis] == Stride::One);
    let has_halo = |trial: &Footprint| {
        let shares = |array| (one.elements(array) + 1..TRIAL * one.elements(array)).contains(&trial.elements(array));
        one.arrays().any(|array| shares(array) && one.elements(array) > 1)
    };
    // This much is needed for one item, but not again for the next.
    let shared_cost = |trial: &Footprint| (TRIAL as u64 * one.cost).saturating_sub(trial.cost) / (TRIAL as u64 - 1);
    let shares_arithmetic =
        |trial: &Footprint| shared_cost(trial) > shared_cost(across).max(one.cost / 2) + MUCH_ARITHMETIC;
    let find = |suits: &dyn Fn(&Footprint) -> bool, second| {
        let suited = trials.iter().rev().filter(|(_, trial)| suits(trial));
        suited.min_by_key(|(_, trial)| trial.bytes(symbols)).map(|&(axis, _)| (axis, second))
    };
    find(&is_contraction, Second::Contraction)
        .or_else(|| find(&is_transposed, Second::Transposed))
        .or_else(|| {
            trials.iter().rfind(|&&(axis, _)| has_transposed_load(axis)).map(|&(axis, _)| (axis, Second::Transposed))
        })
        .or_else(|| find(&|trial| trial.loops > one.loops, Second::Divergent))
        .or_else(|| find(&has_halo, Second::Reuse))
        .or_else(|| find(&shares_arithmetic, Second::Reuse))
        .or_else(|| trials.last().map(|&(axis, _)| (axis, Second::Plain)))
}
