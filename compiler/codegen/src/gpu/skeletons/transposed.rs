//! Kernels that read an array along another axis than their last, as a stored `Transpose` does.
//!
//! A block takes a square of the two axes. Its threads first load with their lanes along the array's rows, and hand the
//! values over through shared memory; then they run the kernel with their lanes along its own.

use std::collections::BTreeSet;

use gc_ir::{Binary, Function, Kernel, Op, Scalar, Statement, Var};
use gc_plan::Expr;

use crate::builder::Value;
use crate::element::body::Item;
use crate::frame::{BlockShape, Frame};
use crate::gpu::tile::bins::BinHints;
use crate::gpu::tile::sinks::SinkState;
use crate::host::{Arithmetic, Host};
use crate::primitives::warp::LANES;

const BLOCKS: BlockShape = BlockShape { threads: 256, min_blocks_per_sm: 0 };
/// A narrower side leaves too many lanes idle, and the caches serve it well enough.
const NARROWEST: i64 = 16;
/// The bytes that one element may hand over.
const MOST_BYTES: usize = 32;

pub struct Transposed<'a> {
    kernel: &'a Kernel,
    /// The axis along which the loads are contiguous.
    axis: usize,
    loads: Vec<Var>,
    /// The loads, and the statements that give their positions.
    slice: Vec<&'a Statement>,
    side: usize,
}

impl<'a> Transposed<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let function = &kernel.function;

        if kernel.shape.len() < 2 || kernel.looks_back() || kernel.folds_in_order() {
            return None;
        }
        let across = function.body.statements.iter().filter_map(|statement| {
            let &Statement::Let(var, Op::Load(_, Some(position))) = statement else { return None };
            let indices = &function.parameters[1..];
            let (axis, slice) =
                (indices.iter().position(|&index| is_added(function, index, position))?, slice(function, var)?);
            // An element that a whole row reads is a broadcast, which needs no help.
            let varies = slice.iter().any(|statement| statement.operands().contains(&indices[indices.len() - 1]));
            (axis + 1 < indices.len() && varies).then_some((axis, var, slice))
        });
        let across: Vec<_> = across.collect();
        let (axis, mut bytes) = (across.first()?.0, 0);
        let (mut loads, mut needed) = (Vec::new(), BTreeSet::<Var>::new());
        for (_, var, slice) in across.into_iter().filter(|load| load.0 == axis) {
            if bytes + function.types[var].bytes() <= MOST_BYTES {
                bytes += function.types[var].bytes();
                loads.push(var);
                needed.extend(slice.into_iter().flat_map(Statement::results));
            }
        }
        let slice = function
            .body
            .statements
            .iter()
            .filter(|statement| statement.results().iter().any(|var| needed.contains(var)));
        Some(Self { kernel, axis, loads, slice: slice.collect(), side: if bytes <= 4 { 2 * LANES } else { LANES } })
    }

    pub fn pays(&self, host: &Host) -> Expr {
        let [a, b] = self.axes().map(|axis| host.size(self.kernel.shape[axis]));
        Expr::Int(NARROWEST - 1).below(a.at_most(b))
    }

    fn axes(&self) -> [usize; 2] {
        [self.axis, self.kernel.shape.len() - 1]
    }

    pub fn launch(&self, host: &Host<'a>) {
        let kernel = self.kernel;
        let squares = |(axis, &extent)| {
            host.keep(host.size(extent).over_up(if self.axes().contains(&axis) { self.side as i64 } else { 1 }))
        };
        let grid: Vec<_> = kernel.shape.iter().enumerate().map(squares).collect();
        let count = host.keep(grid.iter().cloned().fold(Expr::Int(1), Expr::times));
        host.launch(&format!("{}_transposed", kernel.name), BLOCKS, |frame| {
            frame.moves_arrays_of(kernel);
            let sink_state =
                SinkState::without(frame, kernel, &[], BinHints { is_staged: true, ..BinHints::default() });
            let uniforms = frame.uniforms(&kernel.function);
            let blocks = sink_state.for_work(count, |square| {
                let mut corner =
                    frame.unflatten(&grid.iter().map(|extent| frame.argument(extent)).collect::<Vec<_>>(), square);
                self.axes().into_iter().for_each(|axis| corner[axis] = corner[axis] * self.side);
                self.run_square(frame, &uniforms, &corner, &sink_state);
            });
            sink_state.finish(&blocks);
            blocks
        });
    }

    fn run_square(
        &self,
        frame: &Frame<'a, '_>,
        uniforms: &Item<'a>,
        corner: &[Value<'a>],
        sink_state: &SinkState<'a, '_>,
    ) {
        let (function, side) = (&self.kernel.function, self.side);
        let types: Vec<_> = self.loads.iter().map(|&var| function.types[var]).collect();
        // The extra column keeps the lanes of both passes in different banks.
        let square = frame.shared_columns(&types, side * (side + 1));
        let (along, step) = (frame.thread() % side, frame.threads as usize / side);
        // An element past the edge repeats the last one there.
        let element = |offsets: [Value<'a>; 2]| {
            let (mut indices, mut exists) = (corner.to_vec(), frame.boolean(true));
            for (axis, offset) in self.axes().into_iter().zip(offsets) {
                let (index, extent) = (corner[axis] + offset.cast(Scalar::I64), frame.size(self.kernel.shape[axis]));
                (indices[axis], exists) = (index.min(extent - 1), exists & index.lt(extent));
            }
            let extents = self.kernel.shape.iter().map(|&extent| frame.size(extent));
            let position =
                indices.iter().zip(extents).fold(frame.i64(0), |position, (&index, extent)| position * extent + index);
            (
                uniforms.at(position, &indices),
                square.at(offsets[0] * (side + 1) + offsets[1]),
                sink_state.only_if(exists),
            )
        };
        let load = |first: usize| {
            let (mut item, cell, sinks) = element([along, frame.thread() / side + first]);
            self.slice.iter().for_each(|statement| frame.run(&mut item, statement, &sinks));
            (cell, item.get_all(&self.loads))
        };
        let loaded: Vec<_> = (0..side).step_by(step).map(load).collect();
        loaded.iter().for_each(|(cell, values)| cell.store(values));
        frame.barrier();
        frame.for_range((frame.u32(0), frame.u32(side as u32)), step, |first| {
            let (mut item, cell, sinks) = element([frame.thread() / side + first, along]);
            item.set(&self.loads, &cell.load());
            frame.run_block(&mut item, &function.body, &sinks);
        });
        frame.barrier();
    }
}

/// Whether `sum` is `term` plus something.
fn is_added(function: &Function, term: Var, sum: Var) -> bool {
    let mut pending = vec![sum];
    for _ in 0..16 {
        match pending.pop() {
            Some(var) if var == term => return true,
            Some(var) if let Some(&Op::Binary(Binary::Add, a, b)) = function.definition(var) => pending.extend([a, b]),
            _ => {}
        }
    }
    false
}

/// The statements that `var` is computed from, if they are all plain operations.
fn slice(function: &Function, var: Var) -> Option<Vec<&Statement>> {
    let (mut needed, mut slice) = (BTreeSet::from([var]), Vec::new());
    for statement in function.body.statements.iter().rev() {
        if statement.results().iter().any(|result| needed.contains(result)) {
            let Statement::Let(..) = statement else { return None };
            needed.extend(statement.operands());
            slice.push(statement);
        }
    }
    Some(slice)
}
