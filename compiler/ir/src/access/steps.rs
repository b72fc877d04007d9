//! Finds the positions that go up or down by one with an index, except where they wrap around or are clamped.

use std::collections::HashMap;

use super::Accesses;
use crate::{Binary, Op, Polynomial, Var};

impl Accesses<'_> {
    pub fn mostly_steps(&self, position: &Polynomial, along: Var) -> bool {
        Steps { accesses: self, along, known: HashMap::new() }.in_form(position)
    }
}

struct Steps<'s, 'a> {
    accesses: &'s Accesses<'a>,
    along: Var,
    /// Both arms of a wrap lead to the same value, so without this, each further wrap would double the search.
    known: HashMap<Var, bool>,
}

impl Steps<'_, '_> {
    fn in_var(&mut self, var: Var) -> bool {
        let steps = self.known.get(&var).copied().unwrap_or_else(|| self.in_form(&self.accesses.form(var)));
        self.known.insert(var, steps);
        steps
    }

    fn in_form(&mut self, position: &Polynomial) -> bool {
        let (accesses, along) = (self.accesses, self.along);
        let mut counts_wraps = |var| matches!(accesses.definition(var), Some(&Op::Quotient(a, _)) if self.in_var(a));
        let mut changes_often = |&var: &Var| accesses.varies(var, along) && !counts_wraps(var);
        let mut varying = position.terms().filter(|(term, _)| term.vars.iter().any(&mut changes_often));
        let (Some((term, 1 | -1)), None) = (varying.next(), varying.next()) else { return false };
        let (&[var], true) = (&term.vars[..], term.sizes.is_empty()) else { return false };
        match (accesses.definition(var), accesses.alternatives(var)) {
            (Some(&Op::Cast(a)), _) => accesses.types[a.index()].is_integer() && self.in_var(a),
            (Some(&Op::Binary(Binary::Rem, a, b)), _) => self.in_var(a) && !accesses.varies(b, along),
            (Some(&Op::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max, a, b)), _)
            | (_, Some((_, [a, b]))) => {
                let mut varying = [a, b].into_iter().filter(|&own| accesses.varies(own, along)).peekable();
                varying.peek().is_some() && varying.all(|own| self.in_var(own))
            }
            _ => var == along,
        }
    }
}
