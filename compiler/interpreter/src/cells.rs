//! Converts times, decimals, strings and optionals between the interpreter's [`Item`]s and the plain leaves that hold
//! them in a [`gc_plan::Value`].

use gc_plan::{Column, Dictionary, Element, Scalar, decimal};

use crate::decimal::Decimal;
use crate::item::Item;
use crate::number::Number;

pub fn from_leaves(element: &Element, leaves: &[Column]) -> Vec<Item> {
    fn read(element: &Element, leaves: &[Column], position: usize) -> Item {
        let bits = |leaf: usize| leaves[leaf].get(position);
        match element {
            Element::Optional(_) if bits(0) == 1 => Item::Null,
            Element::Optional(value) => read(value, &leaves[1..], position),
            Element::Scalar(ty) => Number { ty: *ty, bits: bits(0) }.into(),
            Element::Date => Item::Date(bits(0) as i32),
            Element::Timestamp => Item::Timestamp(bits(0) as i64),
            Element::Decimal(scale) => {
                Item::Decimal(Decimal { unscaled: decimal::join([bits(0) as i64, bits(1) as i64]), scale: *scale })
            }
            Element::Str => Item::Str(leaves[0].string(position).into()),
            _ => unreachable!("`{element}` is no table value"),
        }
    }
    (0..leaves[0].len()).map(|position| read(element, leaves, position)).collect()
}

pub fn into_leaves(element: &Element, items: &[Item]) -> Vec<Column> {
    let mut leaves: Vec<_> = element.required().leaves().into_iter().map(Column::new).collect();
    let mut dictionary = Dictionary::default();
    for item in items {
        let bits = match item {
            Item::Null => [0; 3],
            Item::Number(number) => [number.bits, 0, 0],
            Item::Date(days) => [*days as u64, 0, 0],
            Item::Timestamp(microseconds) => [*microseconds as u64, 0, 0],
            Item::Decimal(value) => {
                let [high, low] = decimal::split(value.unscaled);
                [high as u64, low as u64, 0]
            }
            Item::Str(text) => [dictionary.push(text) as u64, 0, 0],
            Item::Fields(_) => unreachable!("`{element}` has no fields"),
        };
        leaves.iter_mut().zip(bits).for_each(|(leaf, bits)| leaf.push(bits));
    }
    if *element.required() == Element::Str {
        leaves[0].set_dictionary(dictionary);
    }
    if element.is_optional() {
        leaves.insert(0, Column::from_bits(Scalar::Bool, items.iter().map(|item| item.is_null().into())));
    }
    leaves
}
