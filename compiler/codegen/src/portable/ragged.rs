//! A kernel over segments, as both targets see it.
//!
//! The work is a *merge path* of steps, each of which takes one element or ends one segment (Merrill and Garland,
//! "Merge-based parallel sparse matrix-vector multiplication", 2016). Equal pieces of the path cost about the same,
//! whatever the lengths of the segments. A piece finishes the segments that end in it, the first of which may have
//! begun in an earlier piece.
//!
//! An invalid offset is reported only when its segment ends. Until then it is clamped to the extent, so that no access
//! is out of bounds.

use gc_ir::{Inner, Kernel, Monoid, Reduction, Scalar, Segments, Statement};
use gc_plan::Expr;

use crate::builder::{Pointer, Value};
use crate::element::body::{Item, NoSinks, Sinks};
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};

pub struct Ragged<'a> {
    pub kernel: &'a Kernel,
    pub inner: &'a Inner,
    /// All the folds of `inner` as one monoid, for short runs of elements.
    pub monoid: Monoid,
    /// The same monoid with its float sums widened, for any number of elements.
    pub total: Monoid,
    pub segments: Segments,
    before: &'a [Statement],
    after: &'a [Statement],
}

/// A point on the path: how many segments have ended before it, and how many elements have been taken.
#[derive(Clone, Copy)]
pub struct PathPoint<'a> {
    pub segment: Value<'a>,
    pub element: Value<'a>,
}

impl<'a> Ragged<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let statements = &kernel.function.body.statements;
        let (before, rest) = statements.split_at(statements.iter().position(|one| one.segments().is_some())?);
        let [Statement::Inner(inner), after @ ..] = rest else { return None };
        let monoid = Monoid::product(&inner.folds.iter().map(|fold| &fold.monoid).collect::<Vec<_>>());
        let total = Monoid::product(&inner.folds.iter().map(Reduction::total).collect::<Vec<_>>());
        Some(Self { kernel, inner, monoid, total, segments: inner.segments?, before, after })
    }

    /// The length of the path.
    pub fn steps(&self, host: &Host) -> Expr {
        host.keep(host.size(self.kernel.count).plus(host.size(self.inner.extent)))
    }

    pub fn offsets(&self, frame: &Frame<'a, '_>) -> Pointer<'a> {
        frame.input(self.segments.offsets)
    }

    fn offset(&self, frame: &Frame<'a, '_>, index: Value<'a>) -> Value<'a> {
        self.offsets(frame).at(index).load().cast(Scalar::I64)
    }

    fn in_range(&self, frame: &Frame<'a, '_>, offset: Value<'a>) -> Value<'a> {
        offset.bits().min(frame.size(self.inner.extent).bits()).cast(Scalar::I64)
    }

    /// Where a segment starts, or the last one ends.
    pub fn start(&self, frame: &Frame<'a, '_>, segment: Value<'a>) -> Value<'a> {
        self.in_range(frame, self.offset(frame, segment))
    }

    /// How many segments end within so many steps. Whatever the offsets, it never falls as `steps` grows.
    pub fn ended_within(&self, frame: &Frame<'a, '_>, steps: Value<'a>) -> Value<'a> {
        let (none, all) = (frame.i64(0), frame.size(self.kernel.count));
        let bisect = |bounds: Vec<Value<'a>>| {
            let middle = (bounds[0] + bounds[1]) >> 1;
            let has_ended = (self.start(frame, middle + 1) + middle).lt(steps);
            let bounds = has_ended.choose(&[middle + 1, bounds[1]], &[bounds[0], middle]);
            (bounds[0].lt(bounds[1]), bounds)
        };
        frame.or_zeros(all.gt(0), || frame.repeat(&[none, all], bisect))[0]
    }

    /// The point after `steps` steps, within which `segment` segments end. It is in range even beyond the path's end.
    pub fn point(&self, frame: &Frame<'a, '_>, steps: Value<'a>, segment: Value<'a>) -> PathPoint<'a> {
        PathPoint { segment, element: (steps - segment).min(frame.size(self.inner.extent)) }
    }

    /// The variables that all elements and segments share.
    pub fn uniforms(&self, frame: &Frame<'a, '_>) -> Item<'a> {
        let mut item = frame.uniforms(&self.kernel.function);
        self.before.iter().for_each(|statement| frame.run(&mut item, statement, &NoSinks));
        item
    }

    /// Checks that the offsets start at 0. One thread of the launch must call it.
    pub fn check_first_offset(&self, frame: &Frame<'a, '_>) {
        self.check(frame, frame.i64(0), frame.i64(0), frame.i64(0));
    }

    /// Where a segment starts and ends. Call this for each segment, since it checks the end.
    pub fn range(&self, frame: &Frame<'a, '_>, segment: Value<'a>) -> (Value<'a>, Value<'a>) {
        self.check(frame, segment + 1, self.offset(frame, segment), frame.size(self.inner.extent));
        (self.start(frame, segment), self.start(frame, segment + 1))
    }

    fn check(&self, frame: &Frame<'a, '_>, index: Value<'a>, least: Value<'a>, most: Value<'a>) {
        let (offset, extent) = (self.offset(frame, index), frame.size(self.inner.extent));
        let least = index.eq(frame.size(self.kernel.count)).select(extent, least);
        frame.when(offset.lt(least) | offset.gt(most), || frame.fail(self.segments.fault, &[extent, index, offset]));
    }

    /// A value of `monoid`, as one of `total`.
    pub fn widen(&self, value: &[Value<'a>]) -> Vec<Value<'a>> {
        value.iter().zip(self.total.types()).map(|(leaf, ty)| leaf.cast(ty)).collect()
    }

    /// Runs the rest of the kernel for a segment, given its fold.
    pub fn finish(
        &self,
        frame: &Frame<'a, '_>,
        uniforms: &Item<'a>,
        segment: Value<'a>,
        total: &[Value<'a>],
        sinks: &dyn Sinks<'a>,
    ) {
        let mut item = uniforms.at(segment, &[segment]);
        item.set(&self.inner.results, total);
        self.after.iter().for_each(|statement| frame.run(&mut item, statement, sinks));
    }
}
