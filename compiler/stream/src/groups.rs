//! `GroupBy` of a stream. Each batch gives its groups with subtotals, and those merge by grouping again.
//!
//! Distinct values cannot be counted batch by batch. So such a value becomes a part of the subtotals' key, and is
//! counted at the finish.

use gc_frontend::checked::write::{F64, I64, choose, closure, int, tuple, widened, zero};
use gc_frontend::checked::{
    Aggregate, AggregateKind, BinaryOp, Closure, Element, Expr, ExprKind, GroupBy, NodeKind, Ref,
};

use crate::draft::Draft;
use crate::{Result, Splitter};

/// An aggregate of what a closure gives. Without a key the group may be empty, so the result is then optional.
fn aggregate(kind: AggregateKind, value: Option<Closure>, has_key: bool) -> Aggregate {
    use AggregateKind::*;
    let element = match (kind, &value) {
        (Sum | Min | Max, Some(value)) if has_key => value.gives().clone(),
        (Sum | Min | Max, Some(value)) => value.gives().optional(),
        _ => I64,
    };
    Aggregate { kind, value, element }
}

/// What a batch computes for an aggregate.
fn subtotals(Aggregate { kind, value, .. }: &Aggregate) -> Vec<Aggregate> {
    use AggregateKind::*;
    let sum = || {
        let widen = |term: Expr| {
            let ty = match term.ty.required() {
                // A subtotal may be too large for an integer even if the total is not.
                Element::Scalar(scalar) if scalar.is_integer() => Element::Decimal(0),
                other => widened(other),
            };
            let ty = if term.ty.is_optional() { ty.optional() } else { ty };
            term.to(&ty)
        };
        aggregate(Sum, value.clone().map(|value| value.then(widen)), true)
    };
    match kind {
        Sum => vec![sum()],
        Mean => vec![sum(), aggregate(CountValues, value.clone(), true)],
        CountDistinct => Vec::new(),
        Count | CountValues | Min | Max => vec![aggregate(*kind, value.clone(), true)],
    }
}

fn mean(sum: Expr, count: Expr, ty: &Element) -> Expr {
    let (term, count) = (sum.ty.required().clone(), count.to(&I64));
    let divisor = count.clone().to(if term == F64 { &F64 } else { &Element::Decimal(0) });
    let mean = Expr { ty: F64, kind: ExprKind::Binary(BinaryOp::Div, sum.to(&term).into(), divisor.into()) };
    choose(count.op(BinaryOp::Eq, int(0)), zero(ty), mean.to(ty))
}

/// Adds a `GroupBy` whose first field is the whole key, whatever its type.
fn group(draft: &mut Draft, over: &Ref, key: Option<Closure>, aggregates: Vec<Aggregate>) -> Ref {
    let types = key.iter().map(Closure::gives).chain(aggregates.iter().map(|aggregate| &aggregate.element));
    let element = Element::Record(types.enumerate().map(|(at, ty)| (format!("part{at}"), ty.clone())).collect());
    let rank = usize::from(key.is_some());
    draft.add(NodeKind::GroupBy(GroupBy { over: over.clone(), key, aggregates }), element, rank)
}

impl Splitter<'_> {
    pub fn group_by(&mut self, element: &Element, GroupBy { over, key, aggregates }: &GroupBy) -> Result<Ref> {
        let distinct = aggregates.iter().filter(|aggregate| aggregate.kind == AggregateKind::CountDistinct);
        let distinct: Vec<_> = distinct.flat_map(|aggregate| &aggregate.value).collect();
        let fine_key = closure([&over.element], |[row]| {
            let mut of_row = |f| self.draft.call(f, vec![row.clone()]);
            tuple(
                [key.as_ref().map_or(int(0), &mut of_row)]
                    .into_iter()
                    .chain(distinct.iter().copied().map(of_row))
                    .collect(),
            )
        });
        let parts: Vec<_> = aggregates.iter().flat_map(subtotals).collect();
        let groups = group(&mut self.draft, over, Some(fine_key), parts.clone());

        let row = &groups.element.clone();
        let merged = |has_key| {
            let merge = |(at, part): (usize, &Aggregate)| {
                let is_extreme = matches!(part.kind, AggregateKind::Min | AggregateKind::Max);
                let kind = if is_extreme { part.kind } else { AggregateKind::Sum };
                aggregate(kind, Some(closure([row], |[row]| row.field(1 + at))), has_key)
            };
            parts.iter().enumerate().map(merge).collect::<Vec<_>>()
        };
        let same_key = closure([row], |[row]| row.field(0));
        let groups = self.gather(groups, |draft, groups| group(draft, groups, Some(same_key), merged(true)))?;

        let count = |at| {
            let value = closure([row], |[row]| row.field(0).field(1 + at));
            aggregate(AggregateKind::CountDistinct, Some(value), true)
        };
        let all = merged(key.is_some()).into_iter().chain((0..distinct.len()).map(count)).collect();
        let own_key = key.as_ref().map(|_| closure([row], |[row]| tuple(vec![row.field(0).field(0)])));
        let totals = group(&mut self.draft, &groups, own_key, all);
        let finish = closure([&totals.element], |[totals]| {
            let mut fields = match key.as_ref().map(Closure::gives) {
                None => Vec::new(),
                Some(Element::Record(keys)) => (0..keys.len()).map(|at| totals.field(0).field(0).field(at)).collect(),
                Some(_) => vec![totals.field(0).field(0)],
            };
            let first = usize::from(key.is_some());
            let (mut parts, mut counts) = (first.., first + parts.len()..);
            let next = |places: &mut std::ops::RangeFrom<usize>| totals.field(places.next().expect("it has no end"));
            fields.extend(aggregates.iter().map(|Aggregate { kind, element, .. }| match kind {
                AggregateKind::Mean => mean(next(&mut parts), next(&mut parts), element),
                AggregateKind::CountDistinct => next(&mut counts),
                _ => next(&mut parts).to(element),
            }));
            Expr { ty: element.clone(), kind: ExprKind::Fields(fields) }
        });
        Ok(self.draft.map(&[&totals], finish))
    }
}
