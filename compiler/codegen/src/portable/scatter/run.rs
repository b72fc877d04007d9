//! Run-length combining: a thread holds back its latest value, so that consecutive values for one position leave it as
//! one.

use gc_ir::{Combiner, Scalar};

use super::combine;
use super::wide::Draws;
use crate::builder::{Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;

pub struct Run<'a> {
    /// With `None`, the first value of a run is kept.
    combiner: Option<&'a Combiner>,
    /// The position of the run, or -1 while nothing is held.
    position: Pointer<'a>,
    held: Columns<'a>,
    /// The random draws that end a run of float sums before it has too many terms.
    draws: Option<Draws<'a>>,
}

impl<'a> Run<'a> {
    /// Positions are kept as the signed type `position`.
    pub fn new(
        frame: &Frame<'a, '_>,
        combiner: Option<&'a Combiner>,
        position: Scalar,
        types: &[Scalar],
        draws: Option<Draws<'a>>,
    ) -> Self {
        let held = frame.zeros(types.iter().copied()).into_iter().map(|zero| frame.variable(zero)).collect();
        Self { combiner, position: frame.variable(frame.i64(-1).cast(position)), held: Columns(held), draws }
    }

    /// Gives `put` the run that ends here, if one does.
    pub fn add(
        &self,
        frame: &Frame<'a, '_>,
        position: Value<'a>,
        values: &[Value<'a>],
        put: impl FnOnce(Value<'a>, &[Value<'a>]),
    ) {
        let position = position.cast(self.position.ty);
        let extend = || {
            self.combiner.iter().for_each(|f| self.held.store(&combine(frame, f, &self.held.load(), values)));
        };
        let is_flushed = self.draws.map_or(frame.boolean(false), Draws::hit);
        frame.when_else(position.eq(self.position.load()) & !is_flushed, extend, || {
            self.end(frame, put);
            self.position.store(position);
            self.held.store(values);
        });
    }

    /// Gives `put` the run so far, if there is one.
    pub fn end(&self, frame: &Frame<'a, '_>, put: impl FnOnce(Value<'a>, &[Value<'a>])) {
        let position = self.position.load();
        frame.when(position.ge(0), || put(position.cast(Scalar::I64), &self.held.load()));
    }
}
