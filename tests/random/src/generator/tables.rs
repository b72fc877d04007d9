//! `GroupBy` and `Join`.

use gc_plan::{Element, Scalar};
use itertools::Itertools;

use super::arrays::MODEST;
use super::combine::SMALL_SIZE;
use super::types::{self, BOOL, I64};
use super::{Array, Generator};

const KINDS: [&str; 10] =
    ["Inner", "Inner", "Inner", "Left", "Right", "Full", "Semi", "Anti", "RightSemi", "RightAnti"];

impl Generator {
    pub(super) fn with_plain_zeros(&mut self, groups: Array) -> Array {
        if !groups.element.cells().iter().any(|(cell, _)| types::is_float(cell)) {
            return groups;
        }
        let node = match groups.rank() {
            0 => format!(r#"Value("{}")"#, types::without_negative_zeros(&groups.name, &groups.element)),
            _ => format!(
                r#"Map(over: "{}", f: "|x| {}")"#,
                groups.name,
                types::without_negative_zeros("x", &groups.element)
            ),
        };
        self.add(groups, node)
    }

    /// A field of the rows as it is, which the compiler knows more about, or else any code.
    fn column(&mut self, over: &Array) -> (String, Element) {
        let (path, field) = self.pick(&types::parts("x", &over.element));
        if self.random.bool() {
            return (format!("|x| {path}"), field);
        }
        let element = self.element();
        (self.closure(&[&over.element], 0, "$T", &element), element)
    }

    /// Its text and its type.
    fn aggregate(&mut self, over: &Array, has_key: bool) -> (String, Element) {
        let kind = self.pick(&["Count", "Sum", "Sum", "Sum", "Mean", "Min", "Max", "CountValues", "CountDistinct"]);
        let (mut f, mut value) = self.column(over);
        let is_exact = match value.required() {
            Element::Scalar(scalar) => scalar.is_integer() && (kind == "Sum" || scalar.bytes() < 8),
            other => matches!(other, Element::Decimal(_)) && kind == "Sum",
        };
        let is_ordered = types::is_leaf(&value) || !types::has_optional(&value);
        if (matches!(kind, "Sum" | "Mean") && !is_exact) || (matches!(kind, "Min" | "Max") && !is_ordered) {
            value = Element::Scalar(self.pick(&[Scalar::F32, Scalar::F64, Scalar::U64, Scalar::I16]));
            f = self.closure(&[&over.element], 0, "($Y & 7) as @T", &value);
        }
        // A sum that overflows is a run-time error, which leaves no values to compare.
        let is_wide = matches!(value.required(), Element::Scalar(Scalar::I64 | Scalar::U64));
        if kind == "Sum" && is_wide && is_exact && !self.one_in(4) {
            f += " >> 24";
        }
        let result = match (kind, value.required()) {
            ("Count", _) => return (kind.into(), I64),
            ("CountValues" | "CountDistinct", _) => return (format!(r#"{kind}("{f}")"#), I64),
            ("Mean", _) => Element::Scalar(Scalar::F64),
            ("Sum", Element::Scalar(scalar)) if scalar.is_integer() && scalar.bytes() < 8 => I64,
            (_, value) => value.clone(),
        };
        (format!(r#"{kind}("{f}")"#), if has_key && !value.is_optional() { result } else { result.optional() })
    }

    pub(super) fn group(&mut self) -> Array {
        let over = self.bag(|array| array.rank() == 1);
        let key = (!self.one_in(5)).then(|| self.column(&over));
        let mut fields = match &key {
            Some((_, Element::Record(fields))) => fields.clone(),
            key => key.iter().map(|(_, element)| ("key".into(), element.clone())).collect(),
        };
        let mut aggregates = Vec::new();
        for _ in 0..self.random.usize(usize::from(key.is_none())..=3) {
            let (name, (text, element)) = (self.name("total"), self.aggregate(&over, key.is_some()));
            aggregates.push(format!(r#""{name}": {text}"#));
            fields.push((name, element));
        }
        let rank = usize::from(key.is_some());
        let like = Array { is_ordered: rank == 0, ..over.of(&Element::Record(fields)).with_new_extents(rank) };
        let key = key.map(|(f, _)| format!(r#", key: "{f}""#)).unwrap_or_default();
        let node =
            format!(r#"GroupBy(over: "{}"{key}, aggregates: {{ {} }})"#, over.name, aggregates.iter().join(", "));
        let groups = self.add(like, node);
        self.with_plain_zeros(groups)
    }

    pub(super) fn join(&mut self) -> Array {
        let is_list = |array: &Array| array.rank() == 1 && array.growth <= MODEST;
        let (left, mut right) = (self.bag(is_list), self.bag(is_list));
        let (left_key, right_key, growth);
        if right.is_ordered && self.random.bool() {
            // Each key is on the right at most twice, so the sizes may be large.
            let key = self.pick(&["j0", "j0 / 2", "j0 * 1000003", "40 - j0"]);
            let keyed = right.of(&Element::Tuple(vec![I64, right.element.clone()]));
            right = self.add(keyed, format!(r#"Map(over: "{}", f: "|x; j0| ({key}, x)")"#, right.name));
            let template = format!("{{ let j0 = $T % (m + 1); {key} }}");
            (left_key, right_key) = (self.closure(&[&left.element], 0, &template, &I64), ".0".into());
            growth = 2 * left.growth + right.growth;
        } else {
            let element;
            (right_key, element) = self.column(&right);
            left_key = self.closure(&[&left.element], 0, "$T", &element);
            (self.most_size, growth) = (SMALL_SIZE, SMALL_SIZE);
        }
        let (kind, mut fields) = (self.pick(&KINDS), String::new());
        if self.one_in(3) {
            fields = format!(r#", where: "{}""#, self.closure(&[&left.element, &right.element], 0, "$T", &BOOL));
        }
        let seen = |side: &Array, may_miss| if may_miss { side.element.optional() } else { side.element.clone() };
        let seen = [seen(&left, matches!(kind, "Right" | "Full")), seen(&right, matches!(kind, "Left" | "Full"))];
        let element = match kind {
            "Semi" | "Anti" => left.element.clone(),
            "RightSemi" | "RightAnti" => right.element.clone(),
            _ if self.random.bool() && !matches!(seen, [Element::Record(_), Element::Record(_)]) => {
                Element::Tuple(seen.into())
            }
            _ => {
                let element = self.element();
                fields += &format!(r#", f: "{}""#, self.closure(&[&seen[0], &seen[1]], 0, "$T", &element));
                element
            }
        };
        let sides = format!(r#"left: "{}", right: "{}""#, left.name, right.name);
        let node = format!(r#"Join({sides}, left_key: "{left_key}", right_key: "{right_key}", kind: {kind}{fields})"#);
        self.add(Array { growth, is_ordered: false, ..left.of(&element).with_new_extents(1) }, node)
    }
}
