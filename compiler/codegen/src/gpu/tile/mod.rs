//! A tile: the elements, or *items*, that one thread holds in registers at a time. They form rows of consecutive items,
//! which are loaded and stored as vectors. Skeletons choose a tile's positions, and this module runs the code on it.

pub mod bins;
pub mod columns;
mod compact;
mod lazy_loads;
pub mod phases;
mod scan;
pub mod scan_compact;
pub mod sinks;

use std::collections::HashMap;

use gc_ir::{ArrayId, Op, Sink, Statement, Var};

use self::lazy_loads::stages;
use self::sinks::SinkState;
use crate::builder::{Leaves, Value};
use crate::element::body::{Item, Sinks};
use crate::frame::Frame;
use crate::primitives::grid_fold;
use crate::primitives::warp::{pack, unpack};

pub struct Row<'a> {
    /// The items, in the order in which the kernel walks them.
    pub items: Vec<Item<'a>>,
    /// The lowest of their positions, a multiple of their number.
    pub first: Value<'a>,
    /// Whether the row lies within the space. If not, it reaches no sink.
    pub exists: Value<'a>,
    /// Whether the row's code may run. A row that runs but does not exist repeats one that does.
    pub runs: Value<'a>,
}

pub struct Tile<'a> {
    pub rows: Vec<Row<'a>>,
    pub reversed: bool,
}

impl<'a> Tile<'a> {
    /// Runs statements that hold no prefix, and of which `results` are needed later. A compaction is left to the
    /// caller.
    pub fn run(
        &mut self,
        frame: &Frame<'a, '_>,
        statements: &[Statement],
        results: &[Var],
        sink_state: &SinkState<'a, '_>,
    ) {
        let is_sink = |statement: &&Statement| matches!(statement, Statement::Sink { .. });
        let sinks: Vec<_> = statements.iter().filter(is_sink).collect();
        let stages = stages(frame, &self.rows[0].items[0], statements, results);
        let is_staged =
            |access: &ContiguousLoad| stages.iter().flat_map(|stage| &stage.columns).any(|own| own.var == access.var);
        self.load_contiguous(
            frame,
            statements.iter().filter_map(ContiguousLoad::of).filter(|access| !is_staged(access)).collect(),
        );
        for (number, stage) in stages.iter().enumerate() {
            let is_code = |statement: &&Statement| !is_sink(statement) && ContiguousLoad::of(statement).is_none();
            let code: Vec<_> = stage.statements.iter().filter(is_code).collect();
            self.load_columns(frame, &stage.columns);
            // Rows of one item gather their operands, so all of them run before a sink makes the thread wait.
            let together = if self.rows[0].items.len() == 1 { self.rows.len() } else { 1 };
            for first in (0..self.rows.len()).step_by(together) {
                self.rows[first..][..together].iter_mut().for_each(|row| row.run(frame, &code, sink_state));
                for row in self.rows[first..][..together].iter().filter(|_| number + 1 == stages.len()) {
                    sinks.iter().for_each(|sink| self.send_row(frame, row, sink, sink_state));
                }
            }
        }
        for statement in sinks {
            if let Statement::Sink { sink, .. } = statement
                && let Sink::Fold { reduction, .. } = &**sink
            {
                let masked = |(mask, values): (Value<'a>, Leaves<'a>)| frame.masked(&reduction.monoid, mask, &values);
                let rows: Vec<Vec<_>> =
                    self.rows.iter().map(|row| row.sent(statement).into_iter().map(masked).collect()).collect();
                if reduction.monoid.commutative {
                    rows.into_iter().flatten().for_each(|value| sink_state.accumulator(sink).push(frame, value));
                    sink_state.accumulator(sink).flush(frame);
                } else {
                    grid_fold::add_in_order(frame, sink_state.accumulator(sink), rows);
                }
            }
        }
    }

    /// For each item of each row, whether it reaches a sink.
    pub fn masks(&self, sink: &Statement) -> Vec<Leaves<'a>> {
        self.rows
            .iter()
            .map(|row| row.items.iter().map(|item| row.exists & item.get(sink.operands()[0])).collect())
            .collect()
    }

    /// For each item of each row, the values of some variables.
    pub fn get(&self, vars: &[Var]) -> Vec<Vec<Leaves<'a>>> {
        self.rows.iter().map(|row| row.items.iter().map(|item| item.get_all(vars)).collect()).collect()
    }

    pub fn in_memory_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.reversed {
            items.reverse();
        }
        items
    }

    fn send_row(&self, frame: &Frame<'a, '_>, row: &Row<'a>, statement: &Statement, sink_state: &SinkState<'a, '_>) {
        let Statement::Sink { sink, .. } = statement else { return };
        let sent = row.sent(statement);
        let one_by_one = || {
            let sinks = sink_state.only_if(frame.boolean(true));
            row.items
                .iter()
                .zip(&sent)
                .for_each(|(item, (mask, values))| sinks.accept(sink, item.position, *mask, values));
            Vec::new()
        };
        match &**sink {
            Sink::Store(arrays) if sent.len() > 1 => {
                let start = sent[0].1[0];
                let is_whole = sent.iter().fold((start.bits() % sent.len()).eq(0), |all, (mask, _)| all & *mask);
                let together = || {
                    for (leaf, &array) in arrays.iter().enumerate() {
                        let values = self.in_memory_order(sent.iter().map(|(_, values)| values[1 + leaf]).collect());
                        frame.output(array).at(start + row.first).store_vector(&values);
                    }
                    Vec::new()
                };
                frame.either(is_whole, together, one_by_one)
            }
            Sink::Store(_) | Sink::Vector { .. } | Sink::Staged(_) | Sink::Scatter { .. } => one_by_one(),
            Sink::Fold { .. } | Sink::Compact { .. } => Vec::new(),
        };
    }

    /// Issues the loads of all rows before any is used. Loads that differ by a small shift, as in a stencil, share
    /// elements.
    fn load_contiguous(&mut self, frame: &Frame<'a, '_>, mut loads: Vec<ContiguousLoad>) {
        loads.iter_mut().for_each(|load| load.may_be_out_of_bounds &= !self.rows[0].items[0].is_in_bounds(load.var));
        loads.sort_by_key(|access| (access.shift != 0, access.may_be_out_of_bounds));
        for index in 0..self.rows.len() {
            let mut loaded: HashMap<(ArrayId, Var, i64), Value> = HashMap::new();
            for access in &loads {
                let (row, key) = (&self.rows[index], |offset| (access.array, access.start, offset));
                let (count, guard, start) = (row.items.len(), row.runs, row.items[0].get(access.start));
                if access.shift % count as i64 == 0 && !loaded.contains_key(&key(access.shift)) {
                    let values =
                        frame.or_zeros(guard, || access.load_vector(frame, start + access.shift, row.first, count));
                    loaded.extend((access.shift..).map(key).zip(values));
                }
                let element = |offset: i64| {
                    let load = || {
                        vec![frame.load_element(access.array, start + row.first + offset, access.may_be_out_of_bounds)]
                    };
                    *loaded.entry(key(offset)).or_insert_with(|| frame.or_zeros(guard, load)[0])
                };
                let values = self.in_memory_order((access.shift..).take(count).map(element).collect());
                self.rows[index].set(&[access.var], values.chunks(1));
            }
        }
    }
}

impl<'a> Row<'a> {
    fn run(&mut self, frame: &Frame<'a, '_>, code: &[&Statement], sink_state: &SinkState<'a, '_>) {
        let results = code.iter().flat_map(|statement| statement.results());
        let defined: Vec<Var> = results.copied().filter(|&var| !self.items[0].has(var)).collect();
        let run_item = |mut item| {
            code.iter().for_each(|statement| frame.run(&mut item, statement, &sink_state.only_if(self.exists)));
            item.get_all(&defined)
        };
        let values = frame.or_zeros(self.runs, || self.items.iter().cloned().flat_map(run_item).collect());
        self.set(&defined, values.chunks(defined.len().max(1)));
    }

    /// Sets `vars` in each item, from one slice of `values` for each.
    pub fn set<'v>(&mut self, vars: &[Var], values: impl IntoIterator<Item = &'v [Value<'a>]>)
    where
        'a: 'v,
    {
        self.items.iter_mut().zip(values).for_each(|(item, values)| item.set(vars, values));
    }

    fn sent(&self, sink: &Statement) -> Vec<(Value<'a>, Leaves<'a>)> {
        let operands = sink.operands();
        self.items.iter().map(|item| (self.exists & item.get(operands[0]), item.get_all(&operands[1..]))).collect()
    }
}

pub struct ContiguousLoad {
    pub var: Var,
    pub array: ArrayId,
    pub start: Var,
    pub shift: i64,
    pub may_be_out_of_bounds: bool,
}

impl ContiguousLoad {
    pub fn of(statement: &Statement) -> Option<Self> {
        let &Statement::Let(var, Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds }) = statement else {
            return None;
        };
        Some(Self { var, array, start, shift, may_be_out_of_bounds })
    }

    fn load_vector<'a>(&self, frame: &Frame<'a, '_>, start: Value<'a>, first: Value<'a>, count: usize) -> Leaves<'a> {
        let position = start + first;
        let one_by_one = || {
            (0..count).map(|item| frame.load_element(self.array, position + item, self.may_be_out_of_bounds)).collect()
        };
        if count == 1 || frame.host.may_be_packed(self.array) {
            return one_by_one();
        }
        let mut is_whole = (start.bits() % count).eq(0);
        if self.may_be_out_of_bounds {
            let len = frame.argument(&frame.host.len(self.array));
            is_whole = is_whole & position.is_within(len - len % count);
        }
        // Without the opaque copies, LLVM would merge the vector path into this slower one.
        let apart = || {
            let values: Leaves = one_by_one();
            let types: Vec<_> = values.iter().map(|value| value.ty).collect();
            unpack(&pack(&values).into_iter().map(|word| frame.opaque(word)).collect::<Vec<_>>(), &types)
        };
        frame.either(is_whole, || frame.input(self.array).at(position).load_vector(count), apart)
    }
}
