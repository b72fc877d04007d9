//! Tells a real difference between two results from one that float rounding explains.
//!
//! No fixed tolerance can, since cancellation magnifies rounding errors without bound. So both sides are computed many
//! times, with each rounded float moved at random by up to one unit in its last place (Monte Carlo arithmetic). They
//! differ only if they stay further apart than they wander.

use std::cell::{Cell, RefCell};

use fastrand::Rng;

use crate::item::Item;
use crate::number::Number;
use crate::scalar::Scope;

/// How often each side is computed. A tie that rounding decides goes one way in all of them about once in 10^8.
const RUNS: usize = 24;

pub struct Noise {
    random: RefCell<Rng>,
    /// Whether finite operands have given an infinity, which is a limit of the type and not of the function.
    has_overflowed: Cell<bool>,
}

impl Noise {
    pub fn disturb(&self, result: Item, operands: &[Item]) -> Item {
        let is_infinite = |item: &Item| item.cells().iter().any(|cell| cell.as_float().is_some_and(f64::is_infinite));
        if is_infinite(&result) && !operands.iter().any(is_infinite) {
            self.has_overflowed.set(true);
        }
        result.map_floats(&|float| {
            let (sign, size) = (float.bits & float.sign_bit(), float.bits & !float.sign_bit());
            let step = if float.float().is_finite() { self.random.borrow_mut().i64(-1..=1) } else { 0 };
            Number { bits: sign | size.saturating_add_signed(step), ..float }
        })
    }
}

/// Whether the two results differ by more than rounding. `compute` gives them anew, or `None` if that fails.
pub fn differ(scope: Scope, results: &[Item; 2], compute: impl Fn(Scope) -> Option<[Item; 2]>) -> bool {
    let noise = Noise { random: Rng::with_seed(0).into(), has_overflowed: false.into() };
    let [left, right] = results.each_ref().map(Item::cells);
    let mut cells: Vec<_> = left.into_iter().zip(right).map(|(a, b)| [Spread::of(a), Spread::of(b)]).collect();
    let any_apart = |cells: &[[Spread; 2]]| cells.iter().any(|[a, b]| a.is_well_below(b) || b.is_well_below(a));
    for _ in 0..RUNS {
        if !any_apart(&cells) {
            return false;
        }
        let Some(again) = compute(Scope { noise: Some(&noise), ..scope }) else { return false };
        for (side, result) in again.iter().enumerate() {
            cells.iter_mut().zip(result.cells()).for_each(|(spreads, cell)| spreads[side].include(cell));
        }
    }
    any_apart(&cells) && !noise.has_overflowed.get()
}

/// The least and the greatest value that one field of a result has had, in the order of keys.
struct Spread {
    least: Item,
    most: Item,
}

impl Spread {
    fn of(cell: &Item) -> Self {
        Self { least: cell.clone(), most: cell.clone() }
    }

    fn include(&mut self, cell: &Item) {
        if cell.compare_as_key(&self.least).is_lt() {
            self.least = cell.clone();
        } else if cell.compare_as_key(&self.most).is_gt() {
            self.most = cell.clone();
        }
    }

    /// For a float that has changed, how far. For any other value that has, infinity.
    fn width(&self) -> f64 {
        if self.least.compare_as_key(&self.most).is_eq() { 0.0 } else { distance(&self.least, &self.most) }
    }

    fn is_well_below(&self, other: &Self) -> bool {
        self.most.compare_as_key(&other.least).is_lt()
            && distance(&self.most, &other.least) > self.width() + other.width()
    }
}

/// Between two values that differ, the lesser first. A NaN is the greatest, and infinitely far from any number.
fn distance(from: &Item, to: &Item) -> f64 {
    from.as_float().zip(to.as_float().filter(|to| !to.is_nan())).map_or(f64::INFINITY, |(from, to)| to - from)
}
