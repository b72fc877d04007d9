//! `Join`, by searching the right rows in the order of their keys.

use std::borrow::Cow;

use gc_frontend::checked::{Element, Join, JoinKind};

use crate::Fault;
use crate::array::Array;
use crate::item::Item;
use crate::scalar::Scope;

pub fn join(scope: Scope, node: &Join, element: &Element) -> Result<Array, Fault> {
    let (left, right) = (scope.array(&node.left), scope.array(&node.right));
    let left_keys = scope.call_on_each(&node.left_key, &left)?;
    let right_keys = scope.call_on_each(&node.right_key, &right)?;
    let mut sorted: Vec<_> = (0..right.len()).filter(|&r| !right_keys[r].has_null()).collect();
    sorted.sort_by(|&a, &b| right_keys[a].compare_as_key(&right_keys[b]));

    // The right rows that a left row matches.
    let partners = |l: usize| -> Result<Cow<[usize]>, Fault> {
        let order = |r: &usize| right_keys[*r].compare_as_key(&left_keys[l]);
        let equal = &sorted[sorted.partition_point(|r| order(r).is_lt())..sorted.partition_point(|r| order(r).is_le())];
        scope.spend_on_elements(equal.len())?;
        let Some(condition) = &node.condition else { return Ok(equal.into()) };
        let mut kept = Vec::new();
        for &r in equal {
            if scope.call(condition, [left.column.get(l), right.column.get(r)], &[])?.is_true() {
                kept.push(r);
            }
        }
        Ok(kept.into())
    };

    // Counting comes first, so that a result too large for memory is refused at once.
    let (mut pairs, mut left_matched, mut right_matched) = (0_usize, vec![false; left.len()], vec![false; right.len()]);
    for (l, matched) in left_matched.iter_mut().enumerate() {
        let partners = partners(l)?;
        pairs = pairs.saturating_add(partners.len());
        *matched = !partners.is_empty();
        // Without a condition, the rows of one key are all marked together.
        if *matched && (node.condition.is_some() || !right_matched[partners[0]]) {
            partners.iter().for_each(|&r| right_matched[r] = true);
        }
    }
    let rows =
        |matched: &[bool], wanted: bool| Vec::from_iter((0..matched.len()).filter(|&row| matched[row] == wanted));
    let (lone_left, lone_right) = match node.kind {
        JoinKind::Semi => return left.gather(element, &rows(&left_matched, true)),
        JoinKind::Anti => return left.gather(element, &rows(&left_matched, false)),
        JoinKind::RightSemi => return right.gather(element, &rows(&right_matched, true)),
        JoinKind::RightAnti => return right.gather(element, &rows(&right_matched, false)),
        JoinKind::Inner => (Vec::new(), Vec::new()),
        JoinKind::Left => (rows(&left_matched, false), Vec::new()),
        JoinKind::Right => (Vec::new(), rows(&right_matched, false)),
        JoinKind::Full => (rows(&left_matched, false), rows(&right_matched, false)),
    };

    let mut result = Array::zeroed(element, vec![pairs.saturating_add(lone_left.len() + lone_right.len())])?;
    let mut filled = 0;
    let mut push = |l: Item, r: Item| {
        result.column.set(filled, &scope.call(&node.f, [l, r], &[])?);
        filled += 1;
        Ok(())
    };
    for l in rows(&left_matched, true) {
        partners(l)?.iter().try_for_each(|&r| push(left.column.get(l), right.column.get(r)))?;
    }
    lone_left.into_iter().try_for_each(|l| push(left.column.get(l), Item::nulls(&node.right.element)))?;
    lone_right.into_iter().try_for_each(|r| push(Item::nulls(&node.left.element), right.column.get(r)))?;
    Ok(result)
}
