//! Reorders a kernel's statements so that the latencies of its scans and compactions overlap.

use std::collections::BTreeSet;

use gc_ir::*;

/// Moves each compaction's mask ahead of the prefixes that it does not depend on. A tile can then publish its count
/// before it waits for those prefixes.
pub fn masks_first(function: &mut Function) {
    if function.body.uses_mutable_memory() {
        return;
    }
    let statements = std::mem::take(&mut function.body.statements);
    let mut needed = BTreeSet::new();
    let mut is_early = Vec::new();
    for statement in statements.iter().rev() {
        let is_needed = statement.results().iter().any(|var| needed.contains(var));
        match statement {
            Statement::Sink { mask, sink, .. } if let Sink::Compact { .. } = **sink => drop(needed.insert(*mask)),
            _ if is_needed => statement.add_uses(&mut needed),
            _ => {}
        }
        is_early.push(is_needed);
    }
    let mut ordered: Vec<_> = statements.into_iter().zip(is_early.into_iter().rev()).collect();
    // If a mask depends on a prefix there is nothing to gain, and moving its code would keep more values alive.
    if !ordered.iter().any(|(statement, is_early)| *is_early && matches!(statement, Statement::Prefix(_))) {
        ordered.sort_by_key(|&(_, is_early)| !is_early);
    }
    function.body.statements = ordered.into_iter().map(|(statement, _)| statement).collect();
}
