//! The build side of a join: a table of the right rows' keys. It knows nothing of the left side, so it can be built
//! before the pipeline that probes it, and kept from one batch of a stream to the next.
//!
//! A slot holds the *number* of one of its rows, which is that row's position plus 1. A second pass finds out whether
//! any key has other rows too. Only then are the rows sorted into a list for each key.

use gc_frontend::checked::{Graph, Join, NodeId};
use gc_ir::{ArrayId, Compare, Key, Kind, Op, Operator, Scalar, Scatter, Size, SizeId, Sort, Var};

use super::join::needs_rows;
use super::key_table::{KeyTable, Sizing, combined};
use crate::code::Coder;
use crate::{Lowering, Value};

/// See [`Sizing::sparsity`]. A direct slot takes a fifth of a hashed one's memory, and one load.
const SPARSITY: i64 = 16;
/// See [`Sizing::cheap_range`]. Clearing a slot for this many probes costs next to nothing.
const PROBES_PER_SLOT: i64 = 4;
/// A GPU clears many slots in the time that hashing adds to a probe. So a table may have this many for each probe, if
/// that is no more than the second for each of its rows.
const MOST_SLOTS_PER_PROBE: i64 = 2;
const MOST_SLOTS_PER_ROW: i64 = 256;
/// The cheap range of a table that is kept, and so cleared only once.
const CHEAP_KEPT_RANGE: i64 = 1 << 22;

#[derive(Clone)]
pub struct JoinTable {
    pub rows: Value,
    pub keys: Value,
    pub table: KeyTable,
    /// For each slot, the number of a row or else 0. It is a `bool` if the join only asks whether there is a row.
    pub numbers: Value,
    /// The condition that no key has several rows.
    pub is_unique: SizeId,
    /// The inputs that the table is made of, if it is kept.
    inputs: Option<Vec<usize>>,
}

/// The rows' numbers in the order of their keys. For each row that a slot holds: where those of its key start and end.
pub struct Lists {
    order: Value,
    starts: Value,
    ends: Value,
}

/// The nodes that a join's table is made of.
pub fn built_from(graph: &Graph, join: &Join) -> Vec<NodeId> {
    let reads = join.right_key.code.body.all_called(&graph.functions).filter_map(|expr| expr.source());
    reads.chain([&join.right]).map(|source| source.node).collect()
}

impl Lowering<'_> {
    /// `probes` is the extent that the left rows come from.
    pub fn join_table(&mut self, join: &Join, probes: Option<SizeId>) -> JoinTable {
        let rows = self.value(&join.right);
        let rows = Value { shape: self.shape_of(&rows), ..rows };
        let (count, inputs) = (rows.shape[0], self.fixed_inputs(built_from(self.source, join)));
        let (keys, most) = (self.mapped("right_key", &join.right_key, &rows), self.bound_of(count));
        // A built string lasts for one run.
        let may_be_built = self.graph.symbols.text.is_built && !join.right_key.gives().strings().is_empty();
        let inputs = inputs.filter(|_| count == most && !may_be_built);
        if needs_rows(join) {
            self.require_numbered(count, "join on the right");
        }
        // If the right rows are stored their number is known anyway, so the table is sized for it at once.
        let is_tight = needs_rows(join) || count == most;
        let sent = if is_tight { count } else { most };
        let cheap_range = match probes.filter(|_| inputs.is_none()).map(|probes| self.bound_of(probes)) {
            Some(probes) => {
                let sizes = self.sizes();
                let [by_probes, by_rows] = [(probes, MOST_SLOTS_PER_PROBE), (sent, MOST_SLOTS_PER_ROW)]
                    .map(|(count, slots)| sizes.apply_constant(Operator::SaturatingMul, count, slots));
                let worthwhile = sizes.apply(Operator::Min, by_probes, by_rows);
                let free = sizes.apply_constant(Operator::Div, probes, PROBES_PER_SLOT);
                sizes.apply(Operator::Max, worthwhile, free)
            }
            None => self.sizes().constant(if inputs.is_some() { CHEAP_KEPT_RANGE } else { 0 }),
        };
        let sizing = Sizing { rows: sent, is_tight, sparsity: SPARSITY, cheap_range };
        let layout = self.key_layout(join.right_key.gives(), &keys, false);
        let (table, is_unique) = (self.table(layout, &keys, sizing), self.sizes().constant(1));
        let mut built = JoinTable { numbers: keys.clone(), rows, keys, table, is_unique, inputs };

        let may_repeat = needs_rows(join) && !self.are_distinct(&built.keys.leaves);
        let arrays = self.kept(built.inputs.clone(), |this| {
            built.numbers = this.fill_slots(&built, needs_rows(join));
            let repeats = may_repeat.then(|| this.repeats(&built));
            [built.table.keys, built.numbers.leaves[0]].into_iter().chain(repeats).collect()
        });
        (built.table.keys, built.numbers) = (arrays[0], self.single(arrays[1]));
        if let Some(&repeats) = arrays.get(2) {
            let repeats = self.sizes().intern(Size::Scalar(repeats));
            built.is_unique = self.sizes().apply_constant(Operator::Equal, repeats, 0);
        }
        built
    }

    /// Each row claims its key's slot, and sends there its number or else `true`.
    fn fill_slots(&mut self, t: &JoinTable, numbers: bool) -> Value {
        let sent = self.element(&t.rows.shape, |coder| {
            let key = coder.current(&t.keys);
            let (has_null, value) = (
                t.table.layout.has_null(coder, &key),
                if numbers { own_number(coder) } else { coder.ir.boolean(true) },
            );
            let none = |coder: &mut Coder| coder.ir.zeros(&[Scalar::Bool, Scalar::I64]);
            [coder.choose(has_null, none, |coder| t.table.claim(coder, &key).into()), vec![value]].concat()
        });
        self.fill_table(&t.table, &t.rows.shape, sent, &[0], Scatter { low_contention: numbers, ..combined(None) })
    }

    /// An array of one `bool`: whether the slot of any row holds another row.
    fn repeats(&mut self, t: &JoinTable) -> ArrayId {
        let sent = self.element(&t.rows.shape, |coder| {
            let (held, own) = (t.number_of(coder, &t.keys), own_number(coder));
            let tests =
                [coder.compare_with(Compare::NotEqual, held, 0), coder.ir.compare(Compare::NotEqual, held, own)];
            vec![coder.all(&tests), coder.ir.int(0), coder.ir.boolean(true)]
        });
        let one = self.sizes().constant(1);
        self.scatter_into("repeats", one, &t.rows.shape, sent, &[0], combined(None)).leaves[0]
    }

    /// Whether no two rows can have the same values in these leaves, since they hold the whole key of a `GroupBy`.
    fn are_distinct(&self, leaves: &[ArrayId]) -> bool {
        let original = |&array: &ArrayId| {
            let node = &self.graph.nodes[self.array(array).node?];
            let mut results = node.element.results().iter().rev().zip(node.results.iter().rev());
            match (&node.kind, node.element.definition(*results.find(|(_, own)| **own == array)?.0)?) {
                (Kind::Generate | Kind::Filter { .. }, &Op::Current(original)) => Some(original),
                _ => None,
            }
        };
        let copied: Vec<_> = leaves.iter().flat_map(|&leaf| std::iter::successors(Some(leaf), original)).collect();
        self.group_keys.iter().any(|key| key.iter().all(|leaf| copied.contains(leaf)))
    }

    pub fn lists(&mut self, t: &JoinTable) -> Lists {
        let arrays = self.kept(t.inputs.clone(), |this| {
            let (shape, names) = (&t.rows.shape, ["list", "number"].map(|part| this.temporary_name(part)).to_vec());
            // A row with a null has no slot, and comes last.
            let unsorted = this.generate(names.clone(), shape, |coder| {
                let number = t.number_of(coder, &t.keys);
                vec![coder.offset(number, -1), own_number(coder)]
            });
            let keys = vec![Key { column: 0, descending: false }];
            let sort = Sort { columns: unsorted.leaves, keys, precedes: None, limit: None, lines: None };
            let sorted = this.sorted(names, sort, shape[0]).leaves;
            let lists = this.single(sorted[0]);
            let [starts, ends] = [("starts", -1), ("ends", 1)].map(|(part, step)| {
                let sent = this.element(shape, |coder| {
                    let (list, (has_neighbour, neighbour)) = (coder.current(&lists)[0], coder.adjacent(&lists, step));
                    let is_same = coder.ir.compare(Compare::Equal, list, neighbour[0]);
                    let is_inside = coder.and(has_neighbour, is_same);
                    let tests = [coder.not(is_inside), coder.compare_with(Compare::NotEqual, list, u32::MAX.into())];
                    let position = coder.offset(coder.indices()[0], step.max(0));
                    vec![coder.all(&tests), coder.as_i64(list), coder.ir.cast(position, Scalar::U32)]
                });
                let scatter = Scatter { low_contention: true, ..combined(None) };
                this.scatter_into(&format!("list_{part}"), shape[0], shape, sent, &[0], scatter).leaves[0]
            });
            vec![sorted[1], starts, ends]
        });
        let [order, starts, ends] = [0, 1, 2].map(|array| self.single(arrays[array]));
        Lists { order, starts, ends }
    }
}

fn own_number(coder: &mut Coder) -> Var {
    let number = coder.offset(coder.indices()[0], 1);
    coder.ir.cast(number, Scalar::U32)
}

/// The position of the row that has a number.
pub fn position_of(coder: &mut Coder, number: Var) -> Var {
    let number = coder.as_i64(number);
    coder.offset(number, -1)
}

impl JoinTable {
    /// What `at_slot` gives of the slot of the current element of `keys`, or zeros if it has none.
    pub fn look_up(
        &self,
        coder: &mut Coder,
        keys: &Value,
        types: &[Scalar],
        at_slot: impl FnOnce(&mut Coder, Var) -> Vec<Var>,
    ) -> Vec<Var> {
        let key = coder.current(keys);
        let (may_match, [is_found, slot]) = (self.table.layout.may_match(coder, &key), self.table.find(coder, &key));
        let has_slot = coder.and(may_match, is_found);
        coder.choose(has_slot, |coder| at_slot(coder, slot), |coder| coder.ir.zeros(types))
    }

    /// The number of a row whose key is the current element of `keys`, or 0 if there is none.
    pub fn number_of(&self, coder: &mut Coder, keys: &Value) -> Var {
        self.look_up(coder, keys, &[Scalar::U32], |coder, slot| coder.read(&self.numbers, &[slot]))[0]
    }
}

impl Lists {
    /// The length of the list of a row that a slot holds, as an `i64`.
    pub fn length(&self, coder: &mut Coder, number: Var) -> Var {
        let row = position_of(coder, number);
        let [start, end] = [&self.starts, &self.ends].map(|array| coder.read(array, &[row])[0]);
        let count = coder.subtract(end, start);
        coder.as_i64(count)
    }

    /// The number of the row at an index of that list.
    pub fn number_at(&self, coder: &mut Coder, number: Var, index: Var) -> Var {
        let row = position_of(coder, number);
        let start = coder.read(&self.starts, &[row])[0];
        let start = coder.as_i64(start);
        let position = coder.add(start, index);
        coder.read(&self.order, &[position])[0]
    }
}
