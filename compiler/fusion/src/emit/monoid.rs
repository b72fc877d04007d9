//! Turns any combiner into a monoid, so that skeletons need to know nothing of masks, `init` or missing values.
//!
//! Where no identity is known, a value becomes `(leaves…, present)`, like an `Option`. The absent value is then the
//! identity, and the user's combiner runs only on two present values.

use gc_ir::*;

use super::Emitter;

/// A combiner as a monoid.
pub struct Lifted<'a> {
    pub combiner: &'a Combiner,
    pub reduction: Reduction,
    /// Whether the monoid has an extra last leaf, `present`.
    pub tracks_presence: bool,
    /// Whether the later operand goes on the left.
    flipped: bool,
}

impl<'a> Emitter<'a> {
    /// Makes a monoid of `combiner`. With `tell_empty`, the total shows whether there were any elements. Float sums are
    /// computed in at least `f32`, and their totals in `f64` if the fold may be `long`.
    pub(super) fn lift(&mut self, combiner: &'a Combiner, flipped: bool, tell_empty: bool, long: bool) -> Lifted<'a> {
        let types = combiner.types();
        let known = combiner.identity();
        let tracks_presence = known.is_none() || tell_empty;
        let leaves = [&types[..], if tracks_presence { &[Scalar::Bool] } else { &[] }].concat();
        let combine = self.function(&leaves.repeat(2), |this, operands| {
            let (a, b) = operands.split_at(leaves.len());
            let (a, b) = if flipped { (b, a) } else { (a, b) };
            let ((a, a_present), (b, b_present)) = (a.split_at(types.len()), b.split_at(types.len()));
            let apply = |this: &mut Self| this.inline(&combiner.function, &[a, b].concat());
            let mut values = if known.is_some() {
                apply(this)
            } else {
                let both = this.builder.binary(Binary::And, a_present[0], b_present[0]);
                let values = this.masked(both, &[&combiner.function], apply);
                let one = this.choose(a_present[0], a, b);
                this.choose(both, &values, &one)
            };
            values.extend(a_present.iter().zip(b_present).map(|(&a, &b)| this.builder.binary(Binary::Or, a, b)));
            values
        });
        let mut identity = known.unwrap_or_default();
        identity.resize(leaves.len(), 0);
        let monoid = Monoid { combine, identity, commutative: combiner.commutative };
        let wide = monoid.widened(Scalar::F64).filter(|_| long);
        let reduction = Reduction { monoid: monoid.widened(Scalar::F32).unwrap_or(monoid), wide };
        Lifted { combiner, reduction, tracks_presence, flipped }
    }

    /// An element as a value of the monoid.
    pub(super) fn enter(&mut self, lifted: &Lifted, values: &[Var]) -> Vec<Var> {
        let present = lifted.tracks_presence.then(|| self.builder.boolean(true));
        self.cast_all(&[values, present.as_slice()].concat(), &lifted.reduction.monoid.types())
    }

    /// Casts each value to its type. Values beyond the last type are dropped.
    pub(super) fn cast_all(&mut self, values: &[Var], types: &[Scalar]) -> Vec<Var> {
        values.iter().zip(types).map(|(&value, &ty)| self.builder.cast(value, ty)).collect()
    }

    /// Turns a total of the monoid into the node's result, by applying `start`. `present` tells whether there were any
    /// elements, unless the total tracks that itself.
    pub(super) fn leave(&mut self, lifted: &Lifted, total: &[Var], start: &Start, present: Var) -> Vec<Var> {
        let types = lifted.combiner.types();
        let present = total.get(types.len()).copied().unwrap_or(present);
        let total = &total[..types.len()];
        match start {
            Start::NonEmpty(fault) => self.either(
                present,
                |this| this.cast_all(total, &types),
                |this, _| this.builder.fail(*fault, Vec::new(), &types),
            ),
            Start::Init(init) => {
                let init = self.inline(init, &[]);
                let values = match lifted.combiner.function.operators() {
                    // `init` is added at the total's width, so that a wide sum is rounded only once.
                    Some(operators) => {
                        let combine = |(operator, &init, &total)| {
                            let init = self.builder.cast(init, self.builder.ty(total));
                            self.builder.binary(operator, init, total)
                        };
                        let wide: Vec<_> = itertools::izip!(operators, &init, total).map(combine).collect();
                        return self.cast_all(&wide, &types);
                    }
                    None if lifted.flipped => [self.cast_all(total, &types), init.clone()].concat(),
                    None => [init.clone(), self.cast_all(total, &types)].concat(),
                };
                let present = if lifted.tracks_presence { present } else { self.builder.boolean(true) };
                self.either(present, |this| this.inline(&lifted.combiner.function, &values), |_, _| init)
            }
        }
    }

    pub(super) fn choose(&mut self, condition: Var, a: &[Var], b: &[Var]) -> Vec<Var> {
        a.iter().zip(b).map(|(&a, &b)| self.builder.select(condition, a, b)).collect()
    }
}

impl Lifted<'_> {
    /// Undoes the flip for `init`, which a fold takes on the left whichever way the kernel walks its elements.
    pub fn unflipped(self) -> Self {
        Self { flipped: false, ..self }
    }
}
