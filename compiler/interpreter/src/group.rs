//! `GroupBy`, by sorting the rows by their keys.

use gc_frontend::checked::{Aggregate, AggregateKind, BinaryOp, Element, GroupBy, Scalar};

use crate::array::Array;
use crate::item::Item;
use crate::number::Number;
use crate::scalar::Scope;
use crate::{Fault, decimal, operations};

pub fn group_by(scope: Scope, node: &GroupBy, element: &Element) -> Result<Array, Fault> {
    let over = scope.array(&node.over);
    let mut rows: Vec<_> = (0..over.len()).collect();
    let aggregates = |rows: &[usize]| -> Result<Vec<Item>, Fault> {
        node.aggregates.iter().map(|aggregate| summarise(scope, aggregate, &over, rows)).collect()
    };
    let Some(key) = &node.key else {
        return Array::generate(element, Vec::new(), |_, _| Ok(Item::Fields(aggregates(&rows)?.into())));
    };
    let keys = scope.call_on_each(key, &over)?;
    rows.sort_by(|&a, &b| keys[a].compare_as_key(&keys[b]));
    let groups: Vec<_> = rows.chunk_by(|&a, &b| keys[a].compare_as_key(&keys[b]).is_eq()).collect();
    let is_record = matches!(key.code.body.ty, Element::Record(_));
    Array::generate(element, vec![groups.len()], |group, _| {
        let key = &keys[groups[group][0]].map_floats(&canonical);
        let key_fields = if is_record { key.fields() } else { std::slice::from_ref(key) };
        Ok(Item::Fields([key_fields, &aggregates(groups[group])?].concat().into()))
    })
}

/// The one float that stands for all those that are equal as keys: `0.0` for both zeros, and one NaN for all.
fn canonical(key: Number) -> Number {
    match key.float() {
        0.0 => Number { bits: 0, ..key },
        value if value.is_nan() => Number { bits: key.sign_bit() - 1, ..key },
        _ => key,
    }
}

fn summarise(scope: Scope, aggregate: &Aggregate, over: &Array, rows: &[usize]) -> Result<Item, Fault> {
    let Some(value) = &aggregate.value else { return Ok(Item::index(rows.len())) };
    let mut values =
        rows.iter().map(|&row| scope.call(value, [over.column.get(row)], &[])).collect::<Result<Vec<_>, _>>()?;
    values.retain(|value| !value.is_null());
    let float = match value.gives().required() {
        Element::Scalar(ty) if ty.is_float() => Some(*ty),
        _ => None,
    };
    let float_sum = |values: &[Item]| values.iter().fold(0.0, |sum, value| sum + value.number().float());
    Ok(match (aggregate.kind, float) {
        (AggregateKind::Count | AggregateKind::CountValues, _) => Item::index(values.len()),
        (AggregateKind::CountDistinct, _) => {
            values.sort_by(Item::compare_as_key);
            Item::index(values.chunk_by(|a, b| a.compare_as_key(b).is_eq()).count())
        }
        _ if values.is_empty() => Item::nulls(&aggregate.element),
        (AggregateKind::Sum, Some(ty)) => Number::rounded(ty, float_sum(&values)).into(),
        (AggregateKind::Sum, None) if let Item::Number(Number { ty, .. }) = values[0] => {
            let sum = values.iter().map(Item::int).sum();
            Some(Number::wrapped(ty, sum)).filter(|total| total.int() == sum).ok_or(Fault::SumOverflow(ty))?.into()
        }
        (AggregateKind::Sum, None) => values[1..]
            .iter()
            .try_fold(values[0].clone(), |sum, value| operations::binary(BinaryOp::Add, &sum, value))?,
        (AggregateKind::Mean, Some(_)) => Number::rounded(Scalar::F64, float_sum(&values) / values.len() as f64).into(),
        (AggregateKind::Mean, None) => decimal::mean(&values).into(),
        (AggregateKind::Min, _) => values.into_iter().reduce(Item::min).expect("there is a value"),
        (AggregateKind::Max, _) => values.into_iter().reduce(Item::max).expect("there is a value"),
    })
}
