//! `Scatter` and `Sort`.

use gc_ir::{ArrayId, Function, Key, Kind, Scatter, SizeId, Sort};

use super::{Lowering, Value};
use crate::checked::{Closure, Ref, SortKey};

impl Lowering<'_> {
    pub fn scatter(&mut self, over: &Ref, into: &Ref, at: &Closure, value: &Closure, f: Option<&Closure>) -> Value {
        let (array, target) = (self.value(over), self.value(into));
        let (shape, extents) = (self.shape_of(&array), self.shape_of(&target));
        let element = self.element(&shape, |coder| {
            let at = coder.call_on_current(at, &array);
            let send = coder.if_in_range(&into.name, &at, &extents, |coder, _| vec![coder.ir.boolean(true)]);
            let at: Vec<_> = at.into_iter().map(|index| coder.as_i64(index)).collect();
            [send, vec![coder.position(&at, &extents)], coder.call_on_current(value, &array)].concat()
        });
        let scatter = Scatter { into: Some(target.leaves), combiner: f.map(|f| self.combiner(f, true)) };
        let node = self.append(&shape, element, Kind::Scatter(scatter));
        self.add_results(node, self.names(&into.element), &into.element.leaves(), &target.shape)
    }

    pub fn sort(&mut self, over: &Ref, by: &[SortKey]) -> Value {
        let array = self.value(over);
        let (mut columns, mut names, mut keys) = (array.leaves.clone(), self.names(&over.element), Vec::new());
        for (number, SortKey { key, descending }) in by.iter().enumerate() {
            let key_names = self.parts(&format!("key{number}"), &key.code.body.ty);
            for leaf in self.generate(key_names, &array.shape, |coder| coder.call_on_current(key, &array)).leaves {
                let column = columns.iter().position(|&column| column == leaf).unwrap_or_else(|| {
                    columns.push(leaf);
                    names.push(format!("{}.sorted", self.array(leaf).name));
                    columns.len() - 1
                });
                // A column that has had its say decides nothing more.
                if keys.iter().all(|key: &Key| key.column != column) {
                    keys.push(Key { column, descending: *descending });
                }
            }
        }
        if keys.is_empty() {
            return array;
        }
        let mut sorted = self.sorted(names, Sort { columns, keys, limit: None }, array.shape[0]);
        sorted.leaves.truncate(array.leaves.len());
        sorted
    }

    /// The first `count` elements of what `sort` gave, from a sort that stops there. The whole one is left unread.
    pub fn first_sorted(&mut self, sorted: &Value, count: SizeId) -> Value {
        let node = sorted.leaves.first().and_then(|&leaf| self.array(leaf).node).map(|node| &self.graph.nodes[node]);
        let Some(gc_ir::Node { kind: Kind::Sort(sort), results, name, .. }) = node else {
            return self.generate(self.leaf_names(&sorted.leaves), &[count], |coder| coder.current(sorted));
        };
        let (results, name) = (results.clone(), name.clone());
        let first = self.sorted(self.leaf_names(&results), Sort { limit: Some(count), ..sort.clone() }, count);
        self.graph.nodes.last_mut().expect("a sort was just added").name = name;
        let counterpart = |leaf| results.iter().position(|result| result == leaf).map(|column| first.leaves[column]);
        Value { leaves: sorted.leaves.iter().filter_map(counterpart).collect(), shape: vec![count] }
    }

    fn leaf_names(&self, leaves: &[ArrayId]) -> Vec<String> {
        leaves.iter().map(|&leaf| self.array(leaf).name.clone()).collect()
    }

    fn sorted(&mut self, names: Vec<String>, sort: Sort, count: SizeId) -> Value {
        let types = self.types(&sort.columns);
        let node = self.append(&[], Function::default(), Kind::Sort(sort));
        self.add_results(node, names, &types, &[count])
    }
}
