//! Recognises a contraction: a long fold whose operands each stay the same along some axes of the result, as those of a
//! matrix product do. Any terms and any combiner will do.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use gc_ir::*;
use itertools::Itertools;

/// A bit for each axis of the kernel that a value varies along, and this one for the fold's axis.
type Axes = u64;
const DEPTH: Axes = 1 << 63;

#[derive(Clone, Debug, PartialEq)]
pub struct Contraction {
    /// The fold's place among the kernel's statements.
    pub place: usize,
    /// What varies along the rows of the result, and what varies along its columns.
    pub sides: [Side; 2],
    /// The cost of the statements in the fold that vary along both.
    pub cost: u64,
    /// The fold without the statements that compute the sides' operands.
    pub core: Inner,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    /// Adjacent axes of the kernel.
    pub axes: Range<usize>,
    /// The statements that compute its operands, in two parts: up to its last load, and the rest.
    pub code: [Vec<Statement>; 2],
    /// The values that the core takes from this side.
    pub operands: Vec<Var>,
    /// Whether its loads are contiguous along the fold's axis, and not along its own.
    pub lies_in_depth: bool,
    /// The bytes of the widest element that it loads.
    pub widest: usize,
}

impl Contraction {
    /// `inner` is the kernel's only long inner space.
    pub fn of(kernel: &Kernel, inner: &Inner, symbols: &Symbols) -> Option<Self> {
        let body = &inner.body;
        (!inner.has_sinks() && !inner.scans() && !body.loops()).then_some(())?;
        let is_fold =
            |statement: &Statement| matches!(statement, Statement::Inner(own) if own.position == inner.position);
        let place = kernel.function.body.statements.iter().position(is_fold)?;
        let axes = variation(kernel, place, inner);
        let varies = |statement: &Statement| statement.results().first().map_or(0, |var| axes[var]);
        let loads =
            body.statements.iter().filter(|own| varies(own) & DEPTH != 0 && !loads_of(own).is_empty()).collect_vec();
        let [rows, columns] = axes_of_sides(kernel.shape.len(), &loads.iter().map(|load| varies(load)).collect_vec())?;
        let [along_rows, along_columns] = [&rows, &columns].map(|side| (1 << side.end) - (1 << side.start));
        let is_mixed = |own: Axes| own & along_rows != 0 && own & along_columns != 0;

        // What follows from the fold's index alone, with no load, is cheaper to compute again than to stage.
        let (mut staged, mut core) = (BTreeSet::new(), Vec::new());
        for statement in &body.statements {
            let (own, is_load) = (varies(statement), !loads_of(statement).is_empty());
            let is_operand =
                own & (along_rows | along_columns) != 0 || is_load || !statement.uses().is_disjoint(&staged);
            if own & DEPTH != 0 && !is_mixed(own) && is_operand {
                staged.extend(statement.results());
            } else {
                core.push(statement.clone());
            }
        }
        let used: BTreeSet<_> = core.iter().flat_map(Statement::uses).chain(body.results.iter().copied()).collect();
        let along = Strides::of(body, &[inner.position]);
        let side = |own_axes, is_columns: bool| {
            let is_own = |own: Axes| (own & along_columns != 0) == is_columns;
            let loads = loads.iter().filter(|load| is_own(varies(load))).flat_map(|load| loads_of(load)).collect_vec();
            let is_in_depth = |op: &&Op| !matches!(**op, Op::Load(_, Some(at)) if along.get(at) != Stride::One);
            let is_needed =
                |statement: &&Statement| varies(statement) & if is_columns { along_rows } else { along_columns } == 0;
            let mut loading = body.statements.iter().filter(is_needed).cloned().collect_vec();
            let rest =
                loading.split_off(loading.iter().rposition(|own| !loads_of(own).is_empty()).map_or(0, |last| last + 1));
            Side {
                code: [loading, rest],
                axes: own_axes,
                operands: used.intersection(&staged).copied().filter(|var| is_own(axes[var])).collect(),
                lies_in_depth: loads.iter().all(is_in_depth),
                widest: loads
                    .iter()
                    .filter_map(|op| op.array())
                    .map(|array| symbols.arrays[array].ty.bytes())
                    .fold(1, usize::max),
            }
        };
        let mixed = body.statements.iter().filter(|statement| is_mixed(varies(statement)));
        Some(Self {
            place,
            sides: [side(rows, false), side(columns, true)],
            cost: Block { statements: mixed.cloned().collect(), results: Vec::new() }.cost(&kernel.function.types),
            core: Inner { body: Block { statements: core, results: body.results.clone() }, ..inner.clone() },
        })
    }

    /// If this is an `f32` sum of products of widened `f16`s, the value that each side widens.
    pub fn halves(&self, inner: &Inner, types: &[Scalar]) -> Option<[Var; 2]> {
        let ([fold], &[term]) = (&inner.folds[..], &inner.body.results[..]) else { return None };
        let &Op::Binary(Binary::Mul, a, b) = inner.body.definition(term)? else { return None };
        let half = |side: &Side| match (&side.operands[..], inner.body.definition(*side.operands.first()?)?) {
            (&[wide], &Op::Cast(half)) if [a, b].contains(&wide) && types[half.index()] == Scalar::F16 => Some(half),
            _ => None,
        };
        let is_sum = types[term.index()] == Scalar::F32 && fold.monoid.combine.operators()? == [Binary::Add];
        Some([half(&self.sides[0])?, half(&self.sides[1])?]).filter(|_| is_sum)
    }
}

fn loads_of(statement: &Statement) -> Vec<&Op> {
    let mut loads = Vec::new();
    statement.visit(&mut |part| {
        if let Statement::Let(_, op @ (Op::Load(_, Some(_)) | Op::ContiguousLoad { .. })) = part {
            loads.push(op);
        }
    });
    loads
}

/// The axes along which each variable varies, for the kernel's statements before `place` and for those of the fold there.
fn variation(kernel: &Kernel, place: usize, inner: &Inner) -> HashMap<Var, Axes> {
    let (all, indices) = ((1 << kernel.shape.len()) - 1, kernel.function.parameters[1..].iter().zip(0..));
    let mut axes: HashMap<_, _> = indices.map(|(&index, axis)| (index, 1 << axis)).collect();
    axes.extend([(kernel.position(), all), (inner.position, DEPTH)]);
    for (statements, position) in
        [(&kernel.function.body.statements[..place], all), (&inner.body.statements[..], DEPTH)]
    {
        for statement in statements {
            let own = if let Statement::Let(_, Op::ContiguousLoad { .. }) = statement { position } else { 0 };
            let own = statement.uses().iter().filter_map(|var| axes.get(var)).fold(own, |own, theirs| own | theirs);
            axes.extend(statement.results().iter().map(|&var| (var, own)));
        }
    }
    axes
}

/// The axes of the rows and of the columns, given those along which each load varies. The columns include the last axis,
/// and no load varies along both.
fn axes_of_sides(rank: usize, loads: &[Axes]) -> Option<[Range<usize>; 2]> {
    let readers = |axis: usize| loads.iter().map(|&load| load >> axis & 1 == 1).collect_vec();
    let run_to =
        |last: usize| (0..last).rfind(|&axis| readers(axis) != readers(last)).map_or(0, |axis| axis + 1)..last + 1;
    let last = rank.checked_sub(1).filter(|&last| readers(last).contains(&true))?;
    let is_apart = |&axis: &usize| {
        readers(axis).contains(&true) && !readers(axis).into_iter().zip(readers(last)).any(|(a, b)| a && b)
    };
    Some([run_to((0..last).rfind(is_apart)?), run_to(last)])
}
