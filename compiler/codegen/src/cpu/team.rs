//! Lets all threads work on the same elements, as a *team*, when a kernel has long inner spaces but too few elements to
//! occupy every thread.
//!
//! Each block then runs every element, but only its share of each inner space, after which the blocks exchange their
//! totals. There are no more blocks than threads, so they can wait for each other.

use gc_ir::{Inner, Kernel, Reduction, Scalar, Statement};
use gc_plan::Expr;
use inkwell::AtomicRMWBinOp;

use super::chain::wait_until;
use super::lockstep::{STRIP, is_in_lockstep};
use crate::builder::{Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::host::Arithmetic;

/// With this many elements or strips for each thread, the load is balanced well enough without a team.
const ENOUGH_EACH: i64 = 4;
/// The values that a thread must fold between two exchanges to pay for one.
const LEAST_WORK: i64 = 1 << 15;
/// The positions that a thread must fold for each total that it then reads from another.
const LEAST_SHARE: i64 = 16;

pub struct Team<'a> {
    /// The blocks in a team: 1, or all.
    pub size: Expr,
    members: Value<'a>,
    pub member: Value<'a>,
    /// Counts arrivals at barriers. A kernel that never forms a team has none.
    arrivals: Option<Pointer<'a>>,
}

impl<'a> Team<'a> {
    pub fn alone(frame: &Frame<'a, '_>) -> Self {
        Self { size: Expr::Int(1), members: frame.i64(1), member: frame.i64(0), arrivals: None }
    }

    pub fn new(frame: &Frame<'a, '_>, kernel: &Kernel) -> Self {
        let (host, threads) = (frame.host, || frame.resident());
        let pays = |statement: &Statement| {
            let Statement::Inner(inner) = statement else { return None };
            if Inner::is_short(inner.extent, &host.symbols.sizes) {
                return None;
            }
            if inner.scans() {
                return Some(Expr::Int(0));
            }
            let row = kernel.shape.last().filter(|_| is_in_lockstep(frame, kernel, statement));
            let together = row.map_or(Expr::Int(1), |&row| host.size(row).at_most(STRIP as i64));
            let share = || host.size(inner.extent).over(threads());
            let are_few = host.size(kernel.count).over_up(together.clone()).below(threads().times(ENOUGH_EACH));
            let is_long = Expr::Int(LEAST_WORK).below(share().times(together));
            Some(are_few.and(is_long).and(threads().times(LEAST_SHARE).below(share())))
        };
        // A team visits the values of inner spaces out of order.
        let may = !kernel.looks_back() && !kernel.folds_in_order();
        let all = kernel.function.body.statements.iter().filter(|_| may).filter_map(pays);
        let Some(pays) = all.reduce(|a, b| host.keep(a.and(b))) else { return Self::alone(frame) };
        let size = host.keep(pays.times(threads()).at_least(1));
        let members = frame.argument(&size);
        let arrivals = Some(frame.scratch("arrivals", Scalar::I64, Expr::Int(1), true));
        Self { size, members, member: members.gt(1).select(frame.block(), 0), arrivals }
    }

    pub fn has_others(&self) -> Value<'a> {
        self.members.gt(1)
    }

    /// This block's range of an inner space.
    pub fn share(&self, extent: Value<'a>) -> (Value<'a>, Value<'a>) {
        let (code, whole) = (extent.code, || vec![extent.code.i64(0), extent]);
        let part = || {
            let each = extent / self.members + 1;
            vec![(self.member * each).min(extent), ((self.member + 1) * each).min(extent)]
        };
        let range = code.either(self.has_others(), part, whole);
        (range[0], range[1])
    }

    /// Turns the first `len` of this block's `totals`, at most `capacity`, into those of the whole team.
    pub fn merge(
        &self,
        frame: &Frame<'a, '_>,
        folds: &[Reduction],
        totals: &Columns<'a>,
        len: Value<'a>,
        capacity: usize,
    ) {
        let Some(arrivals) = self.arrivals.filter(|_| !folds.is_empty()) else { return };
        let barrier = || {
            frame.fence();
            let everyone = (arrivals.fetch(AtomicRMWBinOp::Add, frame.i64(1)) / self.members + 1) * self.members;
            wait_until(frame, || arrivals.load_atomic().ge(everyone));
        };
        let (types, lanes) = (totals.0.iter().map(|total| total.ty).collect::<Vec<_>>(), (frame.i64(0), len));
        let posts = Expr::Int(1).below(self.size.clone()).times(self.size.clone()).times(capacity as i64);
        let posted = frame.scratch_columns("shares", &types, &posts);
        frame.when(self.has_others(), || {
            frame.for_range(lanes, 1, |lane| {
                posted.at(self.member * capacity + lane).store(&totals.at(lane).load());
                totals.at(lane).store(&frame.no_totals(folds));
            });
            barrier();
            frame.for_range((frame.i64(0), self.members), 1, |member| {
                frame.for_range(lanes, 1, |lane| {
                    let share = posted.at(member * capacity + lane).load();
                    totals.at(lane).store(&frame.add_to_totals(folds, &totals.at(lane).load(), &share));
                });
            });
            barrier();
        });
    }
}
