//! The elements that one thread holds at a time: rows of neighbouring items, which are loaded and stored as vectors.

use std::collections::HashMap;

use gc_ir::{ArrayId, Op, Sink, Statement, Var};

use super::demand::stages;
use super::fold;
use super::outlets::Outlets;
use super::warp::{pack, unpack};
use crate::body::{Item, Sinks};
use crate::builder::{Leaves, Value};
use crate::frame::Frame;

pub struct Row<'a> {
    /// In the order of the kernel's walk.
    pub items: Vec<Item<'a>>,
    /// The lowest of their positions, a multiple of their number.
    pub first: Value<'a>,
    /// If not, the row reaches no sink.
    pub exists: Value<'a>,
    /// If not, its code must not run at all. One that runs but does not exist repeats one that does.
    pub runs: Value<'a>,
    /// Whether it lies in the interior of one row of its space, and the simpler items that it then has.
    pub interior: Option<(Value<'a>, Vec<Item<'a>>)>,
}

pub struct Tile<'a> {
    pub rows: Vec<Row<'a>>,
    pub reversed: bool,
}

impl<'a> Tile<'a> {
    /// Runs statements that hold no prefix, and of which `results` are needed later. A compaction is left to the caller.
    pub fn run(&mut self, frame: &Frame<'a, '_>, statements: &[Statement], results: &[Var], outlets: &Outlets<'a, '_>) {
        let is_sink = |statement: &&Statement| matches!(statement, Statement::Sink { .. });
        let sinks: Vec<_> = statements.iter().filter(is_sink).collect();
        let stages = stages(frame, &self.rows[0].items[0], statements, results);
        let is_staged =
            |stream: &Stream| stages.iter().flat_map(|stage| &stage.columns).any(|own| own.var == stream.var);
        self.load_streams(
            frame,
            statements.iter().filter_map(Stream::of).filter(|stream| !is_staged(stream)).collect(),
        );
        for (number, stage) in stages.iter().enumerate() {
            let is_code = |statement: &&Statement| !is_sink(statement) && Stream::of(statement).is_none();
            let code: Vec<_> = stage.statements.iter().filter(is_code).collect();
            self.load_columns(frame, &stage.columns);
            for index in 0..self.rows.len() {
                self.rows[index].run(frame, &code, outlets);
                if number + 1 == stages.len() {
                    sinks.iter().for_each(|sink| self.send_row(frame, &self.rows[index], sink, outlets));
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
                    rows.into_iter().flatten().for_each(|value| outlets.accumulator(sink).push(frame, value));
                    outlets.accumulator(sink).flush(frame);
                } else {
                    fold::add_in_order(frame, outlets.accumulator(sink), rows);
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

    fn send_row(&self, frame: &Frame<'a, '_>, row: &Row<'a>, statement: &Statement, outlets: &Outlets<'a, '_>) {
        let Statement::Sink { sink, .. } = statement else { return };
        let sent = row.sent(statement);
        let one_by_one = || {
            let sinks = outlets.only_if(frame.boolean(true));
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
            Sink::Store(_) | Sink::Scatter { .. } => one_by_one(),
            Sink::Fold { .. } | Sink::Compact { .. } => Vec::new(),
        };
    }

    /// Issues the loads of all rows before any is used. Streams that differ by a small shift share elements.
    fn load_streams(&mut self, frame: &Frame<'a, '_>, mut streams: Vec<Stream>) {
        streams.iter_mut().for_each(|stream| stream.reaches_out &= !self.rows[0].items[0].in_zone);
        streams.sort_by_key(|stream| (stream.shift != 0, stream.reaches_out));
        for index in 0..self.rows.len() {
            let mut loaded: HashMap<(ArrayId, Var, i64), Value> = HashMap::new();
            for stream in &streams {
                let (row, key) = (&self.rows[index], |offset| (stream.array, stream.start, offset));
                let (count, guard, start) = (row.items.len(), row.runs, row.items[0].get(stream.start));
                if stream.shift % count as i64 == 0 && !loaded.contains_key(&key(stream.shift)) {
                    let values =
                        frame.or_zeros(guard, || stream.load_vector(frame, start + stream.shift, row.first, count));
                    loaded.extend((stream.shift..).map(key).zip(values));
                }
                let element = |offset: i64| {
                    let load =
                        || vec![frame.load_element(stream.array, start + row.first + offset, stream.reaches_out)];
                    *loaded.entry(key(offset)).or_insert_with(|| frame.or_zeros(guard, load)[0])
                };
                let values = self.in_memory_order((stream.shift..).take(count).map(element).collect());
                self.rows[index].set(&[stream.var], values.chunks(1));
            }
        }
    }
}

impl<'a> Row<'a> {
    fn run(&mut self, frame: &Frame<'a, '_>, code: &[&Statement], outlets: &Outlets<'a, '_>) {
        let results = code.iter().flat_map(|statement| statement.results());
        let defined: Vec<Var> = results.copied().filter(|&var| !self.items[0].has(var)).collect();
        let run = |items: &[Item<'a>]| {
            let run_item = |mut item| {
                code.iter().for_each(|statement| frame.run(&mut item, statement, &outlets.only_if(self.exists)));
                item.get_all(&defined)
            };
            items.iter().cloned().flat_map(run_item).collect()
        };
        let values = match &self.interior {
            Some((is_inside, simpler)) => frame.either(*is_inside, || run(simpler), || run(&self.items)),
            None => frame.or_zeros(self.runs, || run(&self.items)),
        };
        self.set(&defined, values.chunks(defined.len().max(1)));
    }

    /// Takes the values of each item in turn.
    pub fn set<'v>(&mut self, vars: &[Var], values: impl IntoIterator<Item = &'v [Value<'a>]>)
    where
        'a: 'v,
    {
        for (index, values) in values.into_iter().enumerate() {
            let simpler = self.interior.as_mut().map(|(_, items)| &mut items[index]);
            [&mut self.items[index]].into_iter().chain(simpler).for_each(|item| item.set(vars, values));
        }
    }

    fn sent(&self, sink: &Statement) -> Vec<(Value<'a>, Leaves<'a>)> {
        let operands = sink.operands();
        self.items.iter().map(|item| (self.exists & item.get(operands[0]), item.get_all(&operands[1..]))).collect()
    }
}

pub struct Stream {
    pub var: Var,
    pub array: ArrayId,
    pub start: Var,
    pub shift: i64,
    pub reaches_out: bool,
}

impl Stream {
    pub fn of(statement: &Statement) -> Option<Self> {
        let &Statement::Let(var, Op::Stream { array, start, shift, reaches_out }) = statement else { return None };
        Some(Self { var, array, start, shift, reaches_out })
    }

    fn load_vector<'a>(&self, frame: &Frame<'a, '_>, start: Value<'a>, first: Value<'a>, count: usize) -> Leaves<'a> {
        let position = start + first;
        let one_by_one =
            || (0..count).map(|item| frame.load_element(self.array, position + item, self.reaches_out)).collect();
        if count == 1 || frame.host.packing(self.array).is_some() {
            return one_by_one();
        }
        let mut is_whole = (start.bits() % count).eq(0);
        if self.reaches_out {
            let len = frame.argument(&frame.host.len(self.array));
            is_whole = is_whole & position.is_within(len - len % count);
        }
        // Without the copies LLVM would merge the two paths, into the slower.
        let apart = || {
            let values: Leaves = one_by_one();
            let types: Vec<_> = values.iter().map(|value| value.ty).collect();
            unpack(&pack(&values).into_iter().map(|word| frame.opaque(word)).collect::<Vec<_>>(), &types)
        };
        frame.either(is_whole, || frame.input(self.array).at(position).load_vector(count), apart)
    }
}
