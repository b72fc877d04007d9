//! The body of a CPU kernel: one block's loop over its tiles, with each tile's phases, scans and sinks.

use gc_ir::{ArrayId, Bound, FaultId, Inner, Kernel, Monoid, Prefix, Scalar, Sink, SizeId, Statement, Var};
use gc_plan::Expr;
use std::collections::HashMap;

use super::chain::Chain;
use super::fold::{BATCH, Fold, LANES};
use super::lockstep::Lockstep;
use super::rows::for_runs;
use super::team::Team;
use super::{fold, scatter};
use crate::builder::{Leaves, Pointer, Value};
use crate::element::body::{Item, Sinks};
use crate::element::phases::{Phase, phases};
use crate::element::reduce::{Columns, split};
use crate::frame::Frame;
use crate::portable::scatter::ScatterState;

/// The length of a tile in a kernel that only folds, and in an inner space. Such a tile stays in L1.
pub const SHORT_TILE: usize = 512;
/// The most bytes that a tile stages in a kernel with a look-back. Longer tiles wait less often.
const STAGED_BYTES: usize = 128 << 10;

pub fn tile_len(kernel: &Kernel) -> usize {
    if !kernel.looks_back() {
        return SHORT_TILE;
    }
    let function = &kernel.function;
    let staged = |phase: &Phase| {
        let sent = phase
            .statements
            .iter()
            .filter(|statement| matches!(statement, Statement::Sink { .. }))
            .flat_map(Statement::operands);
        let kept = phase.kept.iter().chain(phase.prefix.iter().flat_map(|prefix| &prefix.results)).copied();
        sent.chain(kept).map(|var| function.types[var].bytes()).sum::<usize>()
    };
    let bytes: usize = phases(function).iter().map(staged).sum();
    (STAGED_BYTES / bytes.max(8)).max(BATCH).next_power_of_two()
}

/// Runs the block's `each` elements.
pub fn block<'a>(frame: &Frame<'a, '_>, kernel: &'a Kernel, team: &Team<'a>, each: Value<'a>, blocks: &Expr) {
    with_sinks(frame, kernel, each, blocks, |walk| {
        let (count, uniforms) = (frame.size(kernel.count), frame.uniforms(&kernel.function));
        let first = ((frame.block() - team.member) * each).min(count);
        let end = first + each.min(count - first);
        let tile = |first: Value<'a>, len: Value<'a>| {
            walk.tile(team, &uniforms, if kernel.reversed { count - first - len } else { first }, len)
        };
        if kernel.looks_back() || walk.folds.is_empty() {
            tile(first, end - first);
        } else {
            let first = walk.fold_unstaged(&uniforms, first, end);
            frame.for_range((first, end), walk.tile_len, |first| tile(first, (end - first).min(walk.tile_len)));
        }
    });
}

/// Begins the sinks of a block of about `each` elements, lets `run` send to them, and finishes them.
pub fn with_sinks<'a>(
    frame: &Frame<'a, '_>,
    kernel: &'a Kernel,
    each: Value<'a>,
    blocks: &Expr,
    run: impl FnOnce(&Walk<'a, '_>),
) {
    let mut walk = Walk {
        frame,
        kernel,
        blocks,
        bounds: Bound::all_of(kernel, frame.host.symbols),
        tile_len: tile_len(kernel),
        folds: Vec::new(),
        scatters: Vec::new(),
    };
    for sink in kernel.sinks() {
        match sink {
            Sink::Fold { reduction, .. } => walk.folds.push((sink, Fold::new(frame, reduction))),
            Sink::Scatter { .. } => walk.scatters.push((sink, scatter::begin(frame, kernel, sink, each))),
            Sink::Store(_) | Sink::Vector { .. } | Sink::Staged(_) | Sink::Compact { .. } => {}
        }
    }
    run(&walk);
    fold::finish(frame, &walk.folds, blocks);
    walk.scatters.into_iter().for_each(|(_, scatter)| scatter.finish(frame, kernel));
}

pub struct Walk<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    kernel: &'a Kernel,
    blocks: &'f Expr,
    bounds: Vec<Bound>,
    tile_len: usize,
    folds: Vec<(&'a Sink, Fold<'a>)>,
    scatters: Vec<(&'a Sink, ScatterState<'a>)>,
}

fn find<'s, T>(states: &'s [(&Sink, T)], sink: &Sink) -> &'s T {
    &states.iter().find(|(own, _)| own.id() == sink.id()).expect("each sink was begun").1
}

impl<'a> Sinks<'a> for Walk<'a, '_> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        let frame = self.frame;
        match sink {
            Sink::Store(_) | Sink::Vector { .. } => frame.store(sink, position, mask, values),
            Sink::Fold { reduction, .. } => {
                find(&self.folds, sink).add_one(frame, &frame.masked(&reduction.monoid, mask, values))
            }
            Sink::Scatter { .. } => find(&self.scatters, sink).send(frame, mask, values[0], &values[1..]),
            Sink::Compact { .. } => unreachable!("a compaction takes a whole tile"),
            Sink::Staged(_) => unreachable!("only a GPU's kernels are staged"),
        }
    }
}

struct OnlyIf<'a, 's>(Value<'a>, &'s dyn Sinks<'a>);

impl<'a> Sinks<'a> for OnlyIf<'a, '_> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        self.1.accept(sink, position, self.0 & mask, values);
    }
}

/// A fold or a compaction, with the arrays in which a tile's operands for it are staged.
struct Staged<'a> {
    sink: &'a Sink,
    operands: Vec<Var>,
    columns: Columns<'a>,
}

impl<'a> Walk<'a, '_> {
    /// As [`fold::add_unstaged`], for a kernel that only folds and stores, and needs no more than a position.
    fn fold_unstaged(&self, uniforms: &Item<'a>, first: Value<'a>, end: Value<'a>) -> Value<'a> {
        let (frame, Kernel { function, shape, reversed, .. }) = (self.frame, self.kernel);
        let has_rows = shape.len() > 1 && self.kernel.uses_indices();
        if *reversed || has_rows || !self.bounds.is_empty() || !self.scatters.is_empty() {
            return first;
        }
        let folds: Vec<_> = self.folds.iter().map(|(_, fold)| fold).collect();
        fold::add_unstaged(frame, &folds, (&function.body, &function.types), (first, end), |position| {
            let (mut item, mut values) = (uniforms.at(position, &frame.indices(shape, position)), Vec::new());
            for statement in &function.body.statements {
                match statement {
                    Statement::Sink { mask, values: sent, sink } if let Sink::Fold { reduction, .. } = &**sink => {
                        values.push(frame.masked(&reduction.monoid, item.get(*mask), &item.get_all(sent)));
                    }
                    _ => frame.run(&mut item, statement, self),
                }
            }
            values
        })
    }

    /// Runs one tile, phase by phase. The arrays on the stack are in the order of the kernel's walk.
    fn tile(&self, team: &Team<'a>, uniforms: &Item<'a>, first: Value<'a>, len: Value<'a>) {
        let (frame, types) = (self.frame, &self.kernel.function.types);
        let mut kept: HashMap<Var, Pointer<'a>> = HashMap::new();
        let mut restored = Vec::new();
        for phase in phases(&self.kernel.function) {
            let new: Vec<_> = phase.kept.iter().copied().filter(|var| !kept.contains_key(var)).collect();
            let results = phase.prefix.map_or(&[][..], |prefix| &prefix.results);
            kept.extend(new.iter().chain(results).map(|&var| (var, frame.local(types[var], self.tile_len))));
            let columns = |vars: &[Var]| Columns(vars.iter().map(|var| kept[var]).collect());

            let staged = self.stage(phase.statements, self.tile_len);
            let wanted = [&new[..], phase.prefix.map_or(&[][..], |prefix| &prefix.values)].concat();
            let lockstep = Lockstep::new(frame, self.kernel, phase.statements, &wanted);
            let index = |item: &Item<'a>| {
                if self.kernel.reversed { first + len - 1 - item.position } else { item.position - first }
            };
            for_runs(frame, self.kernel, &self.bounds, uniforms, (first, first + len), |len, elements| {
                let resume = |offset| {
                    let mut item = elements(offset);
                    item.set(&restored, &columns(&restored).at(index(&item)).load());
                    item
                };
                lockstep.run(
                    team,
                    self,
                    (len, &resume),
                    |item, statements| self.run(team, item, statements, &staged, index(item)),
                    |item| columns(&[&new, results].concat()).at(index(item)).store(&item.get_all(&wanted)),
                );
            });
            self.drain(&staged, len);
            phase.prefix.iter().for_each(|prefix| self.scan(prefix, &columns(results), len));
            restored = [&phase.kept, results].concat();
        }
    }

    fn stage(&self, statements: &'a [Statement], len: usize) -> Vec<Staged<'a>> {
        let staged = |statement: &'a Statement| {
            let Statement::Sink { sink, .. } = statement else { return None };
            let operands = statement.operands();
            let types: Vec<_> = operands.iter().map(|&var| self.kernel.function.types[var]).collect();
            let types = match **sink {
                Sink::Fold { .. } => &types[1..],
                Sink::Compact { .. } => &types,
                _ => return None,
            };
            Some(Staged { sink, operands, columns: self.frame.local_columns(types, len) })
        };
        statements.iter().filter_map(staged).collect()
    }

    /// Runs one element, which is at `index` in its tile.
    fn run(
        &self,
        team: &Team<'a>,
        item: &mut Item<'a>,
        statements: &'a [Statement],
        staged: &[Staged<'a>],
        index: Value<'a>,
    ) {
        // All members of a team compute the same values, so only the first writes to the sinks.
        let (frame, sinks) = (self.frame, OnlyIf(team.member.eq(0), self));
        for statement in statements {
            match statement {
                Statement::Sink { sink, .. }
                    if let Some(staged) = staged.iter().find(|staged| staged.sink.id() == sink.id()) =>
                {
                    let values = item.get_all(&staged.operands);
                    staged.columns.at(index).store(&match staged.sink {
                        Sink::Fold { reduction, .. } => {
                            frame.masked(&reduction.monoid, sinks.0 & values[0], &values[1..])
                        }
                        _ => values,
                    });
                }
                Statement::Inner(inner)
                    if !Inner::is_short(inner.extent, &frame.host.symbols.sizes) && !inner.scans() =>
                {
                    let is_long = frame.size(inner.extent).ge(2 * LANES) | team.has_others();
                    let totals =
                        frame.either(is_long, || self.inner(team, item, inner), || frame.run_inner(item, inner, self));
                    item.set(&inner.results, &totals);
                }
                _ => frame.run(item, statement, &sinks),
            }
        }
    }

    /// Hands a tile's staged values to their sinks.
    fn drain(&self, staged: &[Staged<'a>], len: Value<'a>) {
        for Staged { sink, columns, .. } in staged {
            match sink {
                Sink::Compact { arrays, count, capacity } => self.compact(arrays, *count, *capacity, columns, len),
                _ => find(&self.folds, sink).add(self.frame, columns, len),
            }
        }
    }

    fn inner(&self, team: &Team<'a>, outer: &Item<'a>, inner: &'a Inner) -> Leaves<'a> {
        let (frame, (from, to)) = (self.frame, team.share(self.frame.size(inner.extent)));
        let folds: Vec<_> = inner.folds.iter().map(|fold| Fold::new(frame, fold)).collect();
        let columns: Vec<_> =
            inner.folds.iter().map(|fold| frame.local_columns(&fold.monoid.types(), SHORT_TILE)).collect();
        let staged = self.stage(&inner.body.statements, SHORT_TILE);
        let unstaged: Vec<_> = folds.iter().filter(|_| !inner.has_sinks()).collect();
        let from =
            fold::add_unstaged(frame, &unstaged, (&inner.body, &self.kernel.function.types), (from, to), |position| {
                let values = frame.run_block(&mut outer.within(inner, position), &inner.body, self);
                split(&inner.folds, &values).into_iter().map(<[_]>::to_vec).collect()
            });
        frame.for_range((from, to), SHORT_TILE, |first| {
            let len = (to - first).min(SHORT_TILE);
            frame.for_range((frame.i64(0), len), 1, |index| {
                let mut item = outer.within(inner, first.advance(index));
                self.run(&Team::alone(frame), &mut item, &inner.body.statements, &staged, index);
                let values = item.get_all(&inner.body.results);
                columns
                    .iter()
                    .zip(split(&inner.folds, &values))
                    .for_each(|(columns, value)| columns.at(index).store(value));
            });
            self.drain(&staged, len);
            folds.iter().zip(&columns).for_each(|(fold, columns)| fold.add(frame, columns, len));
        });
        let totals =
            Columns(folds.iter().flat_map(|fold| fold.total(frame)).map(|leaf| frame.variable(leaf)).collect());
        team.merge(frame, &inner.folds, &totals, frame.i64(1), 1);
        totals.load()
    }

    /// Turns a tile's values into their prefixes.
    fn scan(&self, prefix: &Prefix, values: &Columns<'a>, len: Value<'a>) {
        let (frame, monoid, range) = (self.frame, prefix.carry(), (self.frame.i64(0), len));
        let total = frame.fold_range(range, 1, &frame.identity(monoid), |index, before| {
            let through = frame.extend_total(monoid, &before, &values.at(index).load());
            values.at(index).store(&values.cast(if prefix.inclusive { &through } else { &before }));
            through
        });
        let before = Chain::new(frame, monoid.clone(), self.blocks).prefix(frame, &total);
        frame.for_range(range, 1, |index| {
            values.at(index).store(&values.cast(&frame.extend_total(monoid, &before, &values.at(index).load())))
        });
    }

    /// Compacts a tile. `staged` holds the masks and then the leaves, which are packed in place with no branch.
    fn compact(
        &self,
        arrays: &[ArrayId],
        count: Option<ArrayId>,
        capacity: Option<(SizeId, FaultId)>,
        staged: &Columns<'a>,
        len: Value<'a>,
    ) {
        let (frame, zero) = (self.frame, self.frame.i64(0));
        let (masks, leaves) = (staged.0[0], Columns(staged.0[1..].to_vec()));
        let kept = frame.fold_range((zero, len), 1, &[zero], |index, kept| {
            leaves.at(kept[0]).store(&leaves.at(index).load());
            vec![kept[0] + masks.at(index).load().cast(Scalar::I64)]
        });
        let start = Chain::new(frame, Monoid::counting(), self.blocks).prefix(frame, &kept)[0];
        frame.within_capacity(capacity, start + kept[0], || {
            for (&array, leaf) in arrays.iter().zip(&leaves.0) {
                frame.for_range((zero, kept[0]), 1, |index| {
                    frame.output(array).at(start + index).store(leaf.at(index).load())
                });
            }
        });
        if let Some(count) = count {
            frame.when(frame.block().eq(frame.blocks() - 1), || frame.output(count).store(start + kept[0]));
        }
    }
}
