//! `Join`: what each kind gives, from the pairs of matching rows. [`physical::join`](crate::physical::join) finds those.

use gc_frontend::checked::{Join, JoinKind, LEFT, RIGHT};
use gc_ir::Var;

use crate::code::Coder;
use crate::physical::join::Joining;
use crate::{Lowering, Value};

impl Lowering<'_> {
    pub fn join(&mut self, join: &Join) -> Value {
        let joining = self.joining(join);
        match join.kind.only_side() {
            Some(side) => self.rows_of_side(&joining, side),
            None => self.joined_rows(&joining),
        }
    }

    /// The rows of one side that have a partner, or that have none.
    fn rows_of_side(&mut self, j: &Joining, side: usize) -> Value {
        let has_partner = self.has_partner(j, side);
        let is_kept = matches!(j.join.kind, JoinKind::Semi | JoinKind::RightSemi);
        self.rows_where(self.names(j.join.f.gives()), &j.rows[side], &has_partner, is_kept)
    }

    /// `f` of the pairs, and then of the rows without a partner that the join keeps.
    fn joined_rows(&mut self, j: &Joining) -> Value {
        let (join, names) = (j.join, self.names(j.join.f.gives()));
        let (pairs, lone_left) = self.pairs(j);
        let lone_right = join.kind.may_miss()[LEFT].then(|| {
            let is_paired = self.marks(j.rows[RIGHT].shape[0], &pairs.right, pairs.has_right.as_ref());
            self.rows_where(self.temporary_names("lone_right", &join.right.element), &j.rows[RIGHT], &is_paired, false)
        });
        let is_whole = lone_left.is_none() && lone_right.is_none();
        let paired = self.generate(
            if is_whole { names.clone() } else { self.temporary_names("pairs", join.f.gives()) },
            &pairs.left.shape,
            |coder| {
                let (always, row) = (coder.ir.boolean(true), coder.current(&pairs.right));
                let has_right = pairs.has_right.as_ref().map_or(always, |has_right| coder.current(has_right)[0]);
                let right = coder.choose(
                    has_right,
                    |coder| coder.read(&j.rows[RIGHT], &row),
                    |coder| coder.ir.zeros(&join.right.element.leaves()),
                );
                let left = coder.current(&pairs.left);
                j.result(coder, [(left, always), (right, has_right)])
            },
        );
        let mut parts = vec![paired];
        for (side, lone) in
            [lone_left, lone_right].into_iter().enumerate().filter_map(|(side, lone)| Some((side, lone?)))
        {
            parts.push(self.generate(
                self.temporary_names(["left", "right"][side], join.f.gives()),
                &lone.shape,
                |coder| {
                    let mut rows = [&join.left, &join.right]
                        .map(|side| (coder.ir.zeros(&side.element.leaves()), coder.ir.boolean(false)));
                    rows[side] = (coder.current(&lone), coder.ir.boolean(true));
                    j.result(coder, rows)
                },
            ));
        }
        if is_whole { parts.remove(0) } else { self.concatenated(names, self.shape_of(&parts[0]), parts, 0) }
    }
}

impl Joining<'_> {
    /// `f` of two rows, each with whether it is there. A missing row's leaves are zeros.
    fn result(&self, coder: &mut Coder, rows: [(Vec<Var>, Var); 2]) -> Vec<Var> {
        let sides = itertools::izip!(rows, [&self.join.left, &self.join.right], self.join.kind.may_miss());
        let seen = sides.map(
            |((row, is_there), side, may_miss)| {
                if may_miss { coder.optional((&side.element, &row), is_there) } else { row }
            },
        );
        let seen = seen.collect();
        coder.call(&self.join.f, seen, &[])
    }
}
