//! Cuts the code of a kernel or an inner space into *phases* at its prefixes. Within a phase the elements are
//! independent, so a skeleton runs one phase for a whole tile, scans the tile, and goes on to the next phase.

use std::collections::BTreeSet;

use gc_ir::{Block, Function, Inner, Op, Prefix, Statement, Var};

pub struct Phase<'a> {
    pub statements: &'a [Statement],
    /// The prefix that ends the phase. The last phase has none.
    pub prefix: Option<&'a Prefix>,
    /// The variables that must stay live across the prefix: those of this or an earlier phase that a later phase or the
    /// block's results use. Parameters, uniform values and the prefix's own results are not listed.
    pub kept: Vec<Var>,
}

impl Phase<'_> {
    /// The variables that are needed after the phase's statements: `kept`, and the prefix's operands.
    pub fn wanted(&self) -> Vec<Var> {
        [&self.kept[..], self.prefix.map_or(&[], |prefix| &prefix.values)].concat()
    }
}

pub fn phases(function: &Function) -> Vec<Phase<'_>> {
    cut(&function.body, &uniform_statements(function).into_iter().flat_map(Statement::results).collect())
}

pub fn inner_phases(inner: &Inner) -> Vec<Phase<'_>> {
    cut(&inner.body, &BTreeSet::new())
}

fn cut<'a>(Block { statements: all, results }: &'a Block, uniform: &BTreeSet<&Var>) -> Vec<Phase<'a>> {
    let (mut phases, mut start) = (Vec::new(), 0);
    for (end, statement) in all.iter().enumerate() {
        if let Statement::Prefix(prefix) = statement {
            let mut later = BTreeSet::from_iter(results.iter().copied());
            all[end + 1..].iter().for_each(|statement| statement.add_uses(&mut later));
            let defined = all[..end].iter().flat_map(Statement::results);
            let kept = defined.filter(|var| later.contains(var) && !uniform.contains(var)).copied().collect();
            phases.push(Phase { statements: &all[start..end], prefix: Some(prefix), kept });
            start = end + 1;
        }
    }
    phases.push(Phase { statements: &all[start..], prefix: None, kept: results.clone() });
    phases
}

/// The statements of a kernel that are the same for all its elements, and safe to run even if it has no elements.
pub fn uniform_statements(function: &Function) -> Vec<&Statement> {
    let mut uniform = BTreeSet::new();
    let is_uniform = |statement: &&Statement| match statement {
        Statement::Let(_, Op::ContiguousLoad { .. } | Op::VectorLoad { .. }) => false,
        Statement::Let(_, Op::Load(_, Some(_)) | Op::Lookup(..) | Op::Claim(..) | Op::Mma(..)) => false,
        Statement::Let(var, op) if !op.uses_mutable_memory() => {
            op.operands().iter().all(|operand| uniform.contains(operand)) && uniform.insert(*var)
        }
        _ => false,
    };
    function.body.statements.iter().filter(is_uniform).collect()
}
