//! Writes a [`Kind::Recurrence`] as a loop of scalar code with a store in its body.

use std::collections::HashSet;

use gc_ir::*;

use super::{Emitter, Site};

impl Emitter<'_> {
    pub(super) fn recurrence(&mut self, id: NodeId, step: &Function, site: &Site, needed: &HashSet<ArrayId>) {
        // The loop's state is the number of the round, then the node's own.
        let mut init = self.element(id, site);
        let (zero, one) = (self.builder.int(0), self.builder.int(1));
        let rounds = std::mem::replace(&mut init[0], zero);
        // A loop runs at least once, so the one round of an empty line is masked.
        let has_rounds = self.builder.compare(Compare::Less, zero, rounds);
        let has_rounds = self.unproved_part(has_rounds);
        let state = self.builder.begin_loop(&init);
        let mut next = self.when(has_rounds, |this| this.inline(step, &[&site.indices[..], &state].concat()));

        let start = self.builder.binary(Binary::Sub, next[0], site.position);
        let leaves = self.node(id).results.iter().copied().zip(next[1..].iter().copied());
        let (arrays, values): (Vec<_>, Vec<_>) = leaves.filter(|(array, _)| needed.contains(array)).unzip();
        let (values, sink) = ([vec![start], values].concat(), Box::new(Sink::Store(arrays)));
        self.builder.push(Statement::Sink { mask: has_rounds, values, sink });

        next[0] = self.builder.binary(Binary::Add, state[0], one);
        let again = self.builder.compare(Compare::Less, next[0], rounds);
        self.builder.end_loop(init, state, again, &next);
    }
}
