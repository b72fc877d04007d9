//! `Join` of a stream with a side that is known before the first batch. Which rows of that side have no partner is
//! known only after the last batch, so each batch marks the rows that it has matched.

use gc_frontend::checked::write::{BOOL, I64, choose, closure, indexed, operator, truth, tuple, zero};
use gc_frontend::checked::{BinaryOp, Closure, Join, JoinKind, LEFT, Node, NodeKind, Order, RIGHT, Ref};
use gc_plan::Feed;

use crate::draft::{Draft, Phase};
use crate::rows::is_empty;
use crate::{Result, Splitter};

impl Splitter<'_> {
    /// Swaps the sides of a join if need be, so that the stream is on the left.
    pub fn put_stream_left(&mut self, join: &mut Join) -> Result<()> {
        let names = format!("`{}` with `{}`", join.left.name, join.right.name);
        match [&join.left, &join.right].map(|side| self.draft.phase(side.node) == Phase::Batch) {
            [true, true] => {
                let cause = format!("joins {names}, which are both streams, so partners may lie in different batches");
                return Err(
                    self.refusal(cause, "give the table to the graph a second time, as an input that is not streamed")
                );
            }
            [_, false] => return Ok(()),
            _ => {}
        }
        use JoinKind::*;
        let mirrors =
            [(Left, Right), (Semi, RightSemi), (Anti, RightAnti)].into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        join.kind = mirrors.into_iter().find(|&(kind, _)| kind == join.kind).map_or(join.kind, |(_, mirror)| mirror);
        std::mem::swap(&mut join.left, &mut join.right);
        std::mem::swap(&mut join.left_key, &mut join.right_key);
        for f in [&mut join.f].into_iter().chain(&mut join.condition) {
            *f = closure([&f.code.locals[1], &f.code.locals[0]], |[a, b]| self.draft.call(f, vec![b, a]));
        }
        Ok(())
    }

    /// A join that gives a stream. The right rows that never had a partner come in the extra batch at the end. That
    /// batch has left rows too, if they come from another such join. The right side of each batch's join stays the same,
    /// so its table is built once.
    pub fn join(&mut self, node: &Node, join: &mut Join) -> Ref {
        if !join.kind.may_miss()[LEFT] {
            return self.draft.add(NodeKind::Join(join.clone().into()), node.element.clone(), 1);
        }
        let marks = marks(&mut self.draft, join);
        let earlier = |carry: &Ref, row| choose(is_empty(carry), truth(false), carry.at(&[row]));
        let carry = self.carry(&BOOL, 1, |this, carry| {
            let ever = indexed(&[&BOOL], 1, |it| it[0].clone().op(BinaryOp::Or, earlier(carry, it[1].clone())));
            this.draft.map(&[&marks], ever)
        });
        let draft = &mut self.draft;
        let is_last = draft.input(Feed::IsLast, &BOOL, 0).at(&[]);
        let is_lone = indexed(&[&join.right.element], 1, |it| {
            let has_partner = marks.at(&it[1..]).op(BinaryOp::Or, earlier(&carry, it[1].clone()));
            is_last.op(BinaryOp::And, has_partner.negated())
        });
        let (f, [left, right]) = (&join.f, [LEFT, RIGHT].map(|side| &join.f.code.locals[side]));
        let lone = rows_where(draft, &join.right, is_lone);
        let alone = closure([&join.right.element], |[row]| draft.call(f, vec![zero(left), row.to(right)]));
        let lone = draft.map(&[&lone], alone);

        let kind = if join.kind == JoinKind::Full { JoinKind::Left } else { JoinKind::Inner };
        let f = closure([&join.left.element, right], |[row, partner]| draft.call(f, vec![row.to(left), partner]));
        let pairs = draft.add(NodeKind::Join(Join { kind, f, ..join.clone() }.into()), node.element.clone(), 1);
        draft.add(NodeKind::Concat { over: vec![pairs, lone], axis: 0 }, node.element.clone(), 1)
    }

    /// `RightSemi` and `RightAnti`, which end the stream.
    pub fn right_rows(&mut self, join: &Join) -> Result<Ref> {
        let marks = marks(&mut self.draft, join);
        let marks = self.combined(&marks, operator(BinaryOp::Or, &BOOL))?;
        let wanted = truth(join.kind == JoinKind::RightSemi);
        let keep = indexed(&[&join.right.element], 1, |it| marks.at(&it[1..]).op(BinaryOp::Eq, wanted));
        Ok(rows_where(&mut self.draft, &join.right, keep))
    }
}

fn rows_where(draft: &mut Draft, rows: &Ref, keep: Closure) -> Ref {
    draft.add(NodeKind::Filter { over: rows.clone(), keep }, rows.element.clone(), 1)
}

/// For each right row, whether it has a partner in the batch.
fn marks(draft: &mut Draft, join: &Join) -> Ref {
    let right = draft.map(&[&join.right], indexed(&[&join.right.element], 1, |it| tuple(it.into())));
    let (sides, numbered) = ([&join.left.element, &right.element], &right.element);
    let partners = Join {
        left: join.left.clone(),
        right: right.clone(),
        left_key: join.left_key.clone(),
        right_key: closure([numbered], |[row]| draft.call(&join.right_key, vec![row.field(0)])),
        kind: JoinKind::RightSemi,
        condition: join.condition.as_ref().map(|f| closure(sides, |[l, r]| draft.call(f, vec![l, r.field(0)]))),
        f: closure(sides, |[_, r]| r),
    };
    let over = draft.add(NodeKind::Join(partners.into()), numbered.clone(), 1).field(1);
    let into = draft.generate(join.right.dims(), |_| truth(false));
    let (at, value) = (closure([&I64], |[row]| row), closure([&I64], |_| truth(true)));
    draft.add(NodeKind::Scatter { over, into, at, value, f: None, order: Order::Declared }, BOOL, 1)
}
