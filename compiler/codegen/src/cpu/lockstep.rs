//! Outer-loop vectorisation: adjacent elements run a loop together, with the loop over the elements innermost, where
//! LLVM vectorises it.
//!
//! ISPC does this for every loop (Pharr and Mark, 2012). Here it serves two cases: a loop of plain arithmetic, whose
//! elements are masked off once they are done, and an inner space in which adjacent elements read adjacent memory, as
//! in a sum of columns. The code is cut at those loops, and a value that is live across a cut is kept in an array on
//! the stack.

use std::collections::{BTreeSet, HashMap};

use gc_ir::{Accesses, Binary, Block, Inner, Kernel, LONGEST_RUN, Math, Op, Scalar, Sizes, Statement, Stride, Var};
use inkwell::values::BasicValue;

use super::fold::LANES;
use super::team::Team;
use crate::builder::{Leaves, Pointer, Value};
use crate::element::body::{Item, NoSinks, Sinks};
use crate::element::reduce::{Columns, split};
use crate::frame::Frame;

/// The most elements in a *strip*, the elements that run together. It is enough to make each read of a row long.
pub const STRIP: usize = 2048;
/// What the arrays of a strip may take, unless that leaves fewer than `LANES` elements.
const STRIP_BYTES: usize = 64 << 10;

/// An inner space whose body costs up to `SMALL_BODY` is folded this many positions at a time, in registers.
const TERMS: usize = 4;
const SMALL_BODY: u64 = 64;

/// Makes the element at an offset in a run of consecutive elements.
pub type Elements<'e, 'a> = &'e dyn Fn(Value<'a>) -> Item<'a>;

pub fn is_in_lockstep(frame: &Frame, kernel: &Kernel, statement: &Statement) -> bool {
    match statement {
        _ if kernel.shape.is_empty() || kernel.function.body.uses_mutable_memory() => false,
        Statement::Loop { body, .. } => body.is_speculatable() && has_vector_forms(kernel, body),
        Statement::Inner(inner) => {
            !Inner::is_short(inner.extent, &frame.host.symbols.sizes)
                && (inner.scans() || !inner.has_sinks() || !inner.contiguous)
                && reads_across(kernel, inner, &frame.host.symbols.sizes)
        }
        _ => false,
    }
}

/// Whether every operation has a SIMD form. Masked elements are computed all the same, which is cheap only in vector
/// code.
fn has_vector_forms(kernel: &Kernel, body: &Block) -> bool {
    let (types, all) = (&kernel.function.types, &kernel.function.body);
    let is_constant = |var| all.any(|statement| matches!(*statement, Statement::Let(own, Op::Const(_)) if own == var));
    body.ops().into_iter().all(|op| match *op {
        Op::Math(Math::Fma | Math::Sqrt | Math::Rsqrt, _) => true,
        Op::Math(Math::Exp | Math::Exp2 | Math::Log | Math::Log2 | Math::Log10 | Math::Log1p | Math::Erf, ref x) => {
            types[x[0]] == Scalar::F32
        }
        Op::Math(..) => false,
        Op::Binary(binary @ (Binary::Div | Binary::Rem), _, by) => {
            if types[by].is_float() {
                binary == Binary::Div
            } else {
                is_constant(by)
            }
        }
        _ => true,
    })
}

/// Whether neighbouring elements load neighbouring memory.
fn reads_across(kernel: &Kernel, inner: &Inner, sizes: &Sizes) -> bool {
    let accesses = Accesses::of_kernel(kernel, sizes);
    let mut loads = accesses.loads(&inner.body.statements).into_iter();
    loads.any(|load| load.is_gather && accesses.across(&load.position, kernel) == Stride::One)
}

/// The statements of one phase, cut at the loops that run in lockstep.
pub struct Lockstep<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    types: &'a [Scalar],
    statements: &'a [Statement],
    /// The statements that run in lockstep.
    cuts: Vec<usize>,
    /// What is needed after the last statement.
    wanted: &'f [Var],
    width: usize,
    stored: HashMap<Var, Pointer<'a>>,
}

impl<'a, 'f> Lockstep<'a, 'f> {
    pub fn new(frame: &'f Frame<'a, 'f>, kernel: &'a Kernel, statements: &'a [Statement], wanted: &'f [Var]) -> Self {
        let cuts = (0..statements.len()).filter(|&index| is_in_lockstep(frame, kernel, &statements[index])).collect();
        let types = &kernel.function.types[..];
        let mut this = Self { frame, types, statements, cuts, wanted, width: STRIP, stored: HashMap::new() };
        let mut stored = BTreeSet::<Var>::new();
        for &cut in &this.cuts {
            stored.extend(statements[cut].results());
            let needed = this.needed(cut, &statements[cut..], wanted);
            let costly = statements[..cut].iter().filter(|statement| !this.is_repeated(statement));
            stored.extend(costly.flat_map(Statement::results).filter(|var| needed.contains(var)));
        }
        let inners = statements
            .iter()
            .filter_map(|statement| if let Statement::Inner(inner) = statement { Some(inner) } else { None });
        let running = inners.flat_map(|inner| inner.prefixes()).flat_map(|prefix| &prefix.results);
        let bytes: usize = stored.iter().chain(running).map(|&var| types[var.index()].bytes()).sum();
        this.width = (STRIP_BYTES / bytes.max(1)).next_multiple_of(LANES).clamp(LANES, STRIP);
        this.stored = stored.into_iter().map(|var| (var, frame.local(types[var.index()], this.width))).collect();
        this
    }

    /// Runs `len` consecutive elements. `plain` runs the statements between two cuts for one element, and `end` follows
    /// the last.
    pub fn run(
        &self,
        team: &Team<'a>,
        sinks: &dyn Sinks<'a>,
        (len, elements): (Value<'a>, Elements<'_, 'a>),
        plain: impl Fn(&mut Item<'a>, &'a [Statement]),
        end: impl Fn(&Item<'a>),
    ) {
        let (frame, zero) = (self.frame, self.frame.i64(0));
        let strip = |first: Value<'a>, len: Value<'a>| {
            let element = |start: usize, statements: &[Statement], wanted: &[Var], lane| {
                let mut item = elements(first.advance(lane));
                self.restore(&mut item, start, &self.needed(start, statements, wanted), lane);
                item
            };
            let mut start = 0;
            for &cut in &self.cuts {
                let (before, statement) = (&self.statements[start..cut], &self.statements[cut..=cut]);
                let results = before.iter().flat_map(Statement::results).copied();
                let kept: Vec<_> = results.filter(|var| self.stored.contains_key(var)).collect();
                frame.for_range((zero, len), 1, |lane| {
                    let mut item = element(start, before, &[], lane);
                    plain(&mut item, before);
                    self.columns(&kept).at(lane).store(&item.get_all(&kept));
                });
                let elements = (len, &(|lane| element(cut, statement, &[], lane)) as Elements);
                match &statement[0] {
                    Statement::Inner(inner) => self.fold(team, sinks, inner, elements),
                    Statement::Loop { state, init, body, results } => {
                        self.repeat([state, init, results], body, elements)
                    }
                    _ => unreachable!("only loops run in lockstep"),
                }
                start = cut + 1;
            }
            frame.for_range((zero, len), 1, |lane| {
                let mut item = element(start, &self.statements[start..], self.wanted, lane);
                plain(&mut item, &self.statements[start..]);
                end(&item);
            });
        };
        if self.cuts.is_empty() {
            strip(zero, len);
        } else {
            frame.for_range((zero, len), self.width, |first| strip(first, (len - first).min(self.width)));
        }
    }

    /// Whether a statement is recomputed after a cut and not stored. Index arithmetic is, so that LLVM still sees which
    /// loads are adjacent.
    fn is_repeated(&self, statement: &Statement) -> bool {
        match *statement {
            Statement::Let(_, Op::Const(_) | Op::Size(_) | Op::InRange(..)) => true,
            Statement::Let(var, Op::Binary(binary, ..)) => matches!(
                (self.types[var.index()], binary),
                (Scalar::Bool, _) | (Scalar::I64, Binary::Add | Binary::Sub | Binary::Mul)
            ),
            _ => false,
        }
    }

    /// `wanted` and what `statements` read, with all that it takes to repeat those from before `start`.
    fn needed(&self, start: usize, statements: &[Statement], wanted: &[Var]) -> BTreeSet<Var> {
        let mut needed: BTreeSet<_> = wanted.iter().copied().collect();
        statements.iter().for_each(|statement| statement.add_uses(&mut needed));
        for statement in self.statements[..start].iter().rev() {
            if self.is_repeated(statement) && needed.contains(&statement.results()[0]) {
                needed.extend(statement.operands());
            }
        }
        needed
    }

    fn restore(&self, item: &mut Item<'a>, start: usize, needed: &BTreeSet<Var>, lane: Value<'a>) {
        for statement in &self.statements[..start] {
            for &var in statement.results().iter().filter(|var| needed.contains(var)) {
                if self.is_repeated(statement) {
                    self.frame.run(item, statement, &NoSinks);
                } else if !item.has(var) {
                    item.set(&[var], &[self.stored[&var].at(lane).load()]);
                }
            }
        }
    }

    fn columns(&self, vars: &[Var]) -> Columns<'a> {
        Columns(vars.iter().map(|var| self.stored[var]).collect())
    }

    fn fold(
        &self,
        team: &Team<'a>,
        sinks: &dyn Sinks<'a>,
        inner: &'a Inner,
        (len, elements): (Value<'a>, Elements<'_, 'a>),
    ) {
        let (frame, folds, lanes) = (self.frame, &inner.folds, (self.frame.i64(0), len));
        let types: Vec<_> = folds.iter().flat_map(|fold| fold.monoid.types()).collect();
        let (runs, totals) = (frame.local_columns(&types, self.width), self.columns(&inner.results));
        let no_run: Vec<_> = folds.iter().flat_map(|fold| frame.identity(&fold.monoid)).collect();
        let running: Vec<_> =
            inner.prefixes().map(|scan| frame.local_columns(&scan.carry().types(), self.width)).collect();
        frame.for_range(lanes, 1, |lane| {
            runs.at(lane).store(&no_run);
            totals.at(lane).store(&frame.no_totals(folds));
            for (total, prefix) in running.iter().zip(inner.prefixes()) {
                total.at(lane).store(&frame.identity(prefix.carry()));
            }
        });
        let extend = |runs: &[Value<'a>], values: &[Value<'a>]| -> Leaves<'a> {
            let pairs = itertools::izip!(folds, split(folds, runs), split(folds, values));
            pairs.flat_map(|(fold, run, value)| frame.extend_run(fold, run, value)).collect()
        };
        let (from, to) = team.share(frame.size(inner.extent));
        let add = |range, terms: usize| {
            frame.for_range(range, terms, |first| {
                frame.for_range(lanes, 1, |lane| {
                    let (item, running) =
                        (elements(lane), running.iter().map(|total| total.at(lane)).collect::<Vec<_>>());
                    let term = |term: usize| {
                        frame.run_next(&mut item.within(inner, first.advance(term)), inner, &running, sinks)
                    };
                    let sum = (1..terms).fold(term(0), |sum, next| extend(&sum, &term(next)));
                    runs.at(lane).store(&extend(&runs.at(lane).load(), &sum));
                });
            });
        };
        let cost = inner.body.cost(self.types) + folds.iter().map(|fold| fold.monoid.combine.cost()).sum::<u64>();
        let terms = if cost <= SMALL_BODY && !inner.body.loops() { TERMS } else { 1 };
        // With runs of this length, no term is rounded more often than in a plain run of `LONGEST_RUN`.
        let run_len = terms * (LONGEST_RUN - terms);
        frame.for_range((from, to), run_len, |first| {
            let end = (first + run_len).min(to);
            let rest = end - (end - first) % terms;
            add((first, rest), terms);
            if terms > 1 {
                add((rest, end), 1);
            }
            frame.for_range(lanes, 1, |lane| {
                totals.at(lane).store(&frame.add_to_totals(folds, &totals.at(lane).load(), &runs.at(lane).load()));
                runs.at(lane).store(&no_run);
            });
        });
        team.merge(frame, folds, &totals, len, self.width);
    }

    /// Runs a loop in lockstep, `LANES` elements at a time so that a slow one holds up few others.
    fn repeat(
        &self,
        [state, init, results]: [&[Var]; 3],
        body: &Block,
        (len, elements): (Value<'a>, Elements<'_, 'a>),
    ) {
        let (frame, zero) = (self.frame, self.frame.i64(0));
        let all = (zero, frame.i64(LANES as i64));
        let local = |vars: &[Var]| {
            frame.local_columns(&vars.iter().map(|var| self.types[var.index()]).collect::<Vec<_>>(), LANES)
        };
        frame.for_range((zero, len), LANES, |first| {
            let own = (zero, (len - first).min(LANES));
            // Lanes past the end copy the first element, and are masked from the start.
            let leader = elements(first);
            let mut outside: BTreeSet<_> = body.results.iter().copied().collect();
            body.statements.iter().for_each(|statement| statement.add_uses(&mut outside));
            let is_varying = |&var: &Var| leader.has(var) && leader.get(var).raw.as_instruction_value().is_some();
            let outside: Vec<_> = outside.into_iter().filter(is_varying).collect();
            let (given, current, active) = (local(&outside), local(state), frame.local(Scalar::I32, LANES));
            let enter = |lane, item: &Item<'a>| {
                given.at(lane).store(&item.get_all(&outside));
                current.at(lane).store(&item.get_all(init));
            };
            frame.for_range(all, 1, |lane| {
                enter(lane, &leader);
                active.at(lane).store(lane.lt(own.1).cast(Scalar::I32));
            });
            frame.for_range(own, 1, |lane| enter(lane, &elements(first.advance(lane))));

            let round = |from: &Columns<'a>, to: &Columns<'a>| {
                frame.fold_range(all, 1, &frame.zeros([Scalar::I32]), |lane, any| {
                    let (mut item, before) = (leader.clone(), from.at(lane).load());
                    item.set(&outside, &given.at(lane).load());
                    item.set(state, &before);
                    let (after, is_active) = (frame.run_block(&mut item, body, &NoSinks), active.at(lane).load().ne(0));
                    let again = (is_active & after[0]).cast(Scalar::I32);
                    active.at(lane).store(again);
                    to.at(lane).store(&is_active.choose(&after[1..], &before));
                    vec![any[0] | again]
                })
            };
            // Rounds alternate between two arrays. In place, the select would become a masked store, which is slow on
            // some processors.
            let other = local(state);
            frame.repeat(&[], |nothing| {
                round(&current, &other);
                let again = round(&other, &current)[0].ne(0);
                (if frame.host.may_fault { again & !frame.faulted().load() } else { again }, nothing)
            });
            frame.for_range(own, 1, |lane| self.columns(results).at(first + lane).store(&current.at(lane).load()));
        });
    }
}
