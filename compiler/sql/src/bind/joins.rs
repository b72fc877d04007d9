//! Joins, and `INTERSECT` and `EXCEPT`, which DataFusion plans as joins in which nulls are equal.

use datafusion_common::NullEquality;
use datafusion_expr::{self as df, JoinType, LogicalPlan};

use super::{Binder, Rows, Source};
use crate::algebra::{Comparison, Expr, JoinKind, Op, Relation};
use crate::error::{Result, unsupported};

impl Binder<'_> {
    pub(super) fn join(&mut self, join: &df::Join) -> Result<Rows> {
        let mut left = self.plan(&join.left)?;
        let mut right = match is_lateral(&join.right) {
            true => self.within(join.left.schema(), left.values.clone(), |binder| binder.plan(&join.right))?,
            false => self.plan(&join.right)?,
        };
        if join.null_equality == NullEquality::NullEqualsNull {
            return self.set_operation(join, left, right);
        }
        let (kind, is_swapped) = match join.join_type {
            JoinType::Inner => (JoinKind::Inner, false),
            JoinType::Left => (JoinKind::Left, false),
            JoinType::Right => (JoinKind::Left, true),
            JoinType::Full => (JoinKind::Full, false),
            other => return Err(unsupported(format!("a join of the kind `{other}`"))),
        };
        let may_miss = [kind == JoinKind::Full || is_swapped, kind != JoinKind::Inner && !is_swapped];
        for (side, _) in [&mut left, &mut right].into_iter().zip(may_miss).filter(|(_, may_miss)| *may_miss) {
            // Computed above the join, a constant would not be null for a missing row.
            let (relation, own) = (side.relation.columns(), std::mem::take(&mut side.relation));
            side.relation = self.compute(own, &mut side.values, |value| {
                value.as_column().is_none_or(|column| !relation.contains(&column))
            })?;
        }
        let mut conditions = Vec::new();
        if is_lateral(&join.right) {
            if may_miss[0] {
                return Err(unsupported("`LATERAL` in a right or full join"));
            }
            (right.relation, conditions) = self.correlated(right.relation, &left.relation)?;
        }
        let (values, mut source) = ([left.values, right.values].concat(), Source::new([left.relation, right.relation]));
        let bind = |binder: &mut Self| {
            for (a, b) in &join.on {
                let [a, b] = [binder.expr(a, &mut source)?, binder.expr(b, &mut source)?];
                conditions.push(binder.compare(Comparison::Eq, a, b)?);
            }
            match &join.filter {
                // The subqueries of an inner join's condition may need both sides.
                Some(filter) if kind == JoinKind::Inner => {
                    let [left, right] = source.sides();
                    return binder.filter(filter, Source::new([left.join(kind, right, conditions)]));
                }
                Some(filter) => conditions.push(binder.condition(filter, &mut source)?),
                None => {}
            }
            let sides = source.sides();
            for (side, _) in sides.iter().zip(may_miss).filter(|(_, may_miss)| *may_miss) {
                binder.nullable.extend(side.columns());
            }
            let [left, right] = sides;
            Ok(if is_swapped { right.join(kind, left, conditions) } else { left.join(kind, right, conditions) })
        };
        let relation = self.within(&join.schema, values.clone(), bind)?;
        Ok(Rows::new(relation, values))
    }

    fn set_operation(&mut self, join: &df::Join, left: Rows, right: Rows) -> Result<Rows> {
        let mut keys = [Vec::new(), Vec::new()];
        for (a, b) in left.values.into_iter().zip(right.values) {
            for (keys, key) in keys.iter_mut().zip(self.common_pair(a, b, "a column of `INTERSECT` or `EXCEPT`")?) {
                keys.push(self.storable(key)?);
            }
        }
        let (values, mut sides) = (keys[0].clone(), [left.relation, right.relation]);
        // With `ALL`, the k-th copy of a row on the left meets the k-th on the right.
        if !matches!(*join.left, LogicalPlan::Distinct(df::Distinct::All(_))) {
            for (side, keys) in sides.iter_mut().zip(&mut keys) {
                let number;
                (*side, number) = self.numbered(std::mem::take(side), keys.clone(), Vec::new())?;
                keys.push(number);
            }
        }
        let kind = if join.join_type == JoinType::LeftSemi { JoinKind::Semi } else { JoinKind::Anti };
        let ([left, right], [a, b]): ([Relation; 2], _) = (sides, keys);
        let condition = Expr::connect(Op::And, a.into_iter().zip(b).map(|(a, b)| a.same(b)));
        Ok(Rows::new(left.join(kind, right, [condition]), values))
    }
}

fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        _ => matches!(plan, LogicalPlan::Subquery(_)),
    }
}
