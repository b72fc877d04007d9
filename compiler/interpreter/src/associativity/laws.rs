//! Tests one node's function, in one trial, for associativity and where it matters for commutativity.
//!
//! The operands are the node's elements and the function's own results. A sample on which it fails proves nothing.

use std::cell::Cell;

use fastrand::Rng;
use gc_frontend::checked::{Closure, Code, Element, Init, Node, NodeKind, Ref, Spmv};
use itertools::Itertools;

use super::inputs::{called_code, magnitude, magnitude_of_literal, tested_floats};
use super::{must_commute, noise};
use crate::array::{Array, Column};
use crate::item::Item;
use crate::scalar::Scope;

/// How many of a node's elements are drawn, and how many samples are made of them.
const ELEMENTS: usize = 12;
const SAMPLES: usize = 24;
/// The rounds that the loops in one call of the function may take.
const FUEL: usize = 2_000;
const MOST_DOUBLINGS: f64 = 64.0;
/// A counterexample shows so many characters of each value.
const LONGEST_VALUE: usize = 160;

#[derive(PartialEq)]
pub enum Verdict {
    /// No sample has reached the function, or it has failed on all.
    Untried,
    Held,
    /// With the counterexample, for the user.
    Broken(String),
}

/// `scope` holds the values of those of the node's operands that the trial could compute.
pub fn test(scope: Scope, node: &Node, random: &mut Rng) -> Verdict {
    let Some((f, _)) = node.kind.combiner().filter(|(f, _)| can_run(scope, &f.code)) else { return Verdict::Untried };
    let Operands { mut values, mut starts } = Operands::of(scope, node, random).unwrap_or_default();
    // A NaN breaks nearly every function that compares, and random inputs make more of them than real ones do. So
    // only a function that tests for NaNs is tried on them.
    let takes_nans = tested_floats(scope.graph, f).any(f64::is_nan);
    values.retain(|value| takes_nans || !has_nan(value));
    starts.retain(|start| takes_nans || !has_nan(start));
    let mut tester = Tester { scope, node, f, values, starts, takes_nans, has_held: false };
    let code = called_code(scope.graph, &f.code.body);
    let read =
        code.iter().filter_map(|expr| draw(scope, expr.source()?, random)).flatten().map(|item| magnitude(&item));
    let threshold = code.iter().filter_map(|expr| magnitude_of_literal(expr)).chain(read).fold(1.0, f64::max);
    match tester.run(threshold, random) {
        Err(counterexample) => Verdict::Broken(counterexample),
        Ok(()) if tester.has_held => Verdict::Held,
        Ok(()) => Verdict::Untried,
    }
}

/// Some of what a node gives its function.
#[derive(Default)]
struct Operands {
    values: Vec<Item>,
    /// The `init`, or what a `Scatter`'s positions hold at first. These only ever come before the values.
    starts: Vec<Item>,
}

impl Operands {
    fn of(scope: Scope, node: &Node, random: &mut Rng) -> Option<Self> {
        let start = |init: &Option<Init>| {
            let inits = init.iter().filter(|init| can_run(scope, &init.value));
            inits.filter_map(|init| scope.evaluate(&init.value).ok()).collect()
        };
        Some(match &node.kind {
            NodeKind::Fold { over, init, .. } | NodeKind::Scan { over, init, .. } => {
                Self { values: draw(scope, over, random)?, starts: start(init) }
            }
            NodeKind::ReduceByKey { values, .. } => Self { values: draw(scope, values, random)?, starts: Vec::new() },
            NodeKind::Scatter { over, into, value, .. } if scope.has(over) && can_run(scope, &value.code) => {
                let over = scope.array(over);
                let sent = |_| {
                    let index =
                        over.shape.iter().map(|&extent| random.choice(0..extent)).collect::<Option<Vec<_>>>()?;
                    scope.call(value, [over.at(&index)], &index).ok()
                };
                Self { values: (0..ELEMENTS).filter_map(sent).collect(), starts: draw(scope, into, random)? }
            }
            NodeKind::Spmv(Spmv { matrix, vector, mul, init, .. })
                if scope.has(matrix) && can_run(scope, &mul.code) =>
            {
                let Column::Sparse(paths) = scope.array(matrix).column else { return None };
                let [_, _, entries, _] = &*paths;
                let factors = elements_of(entries, random).into_iter().zip(draw(scope, vector, random)?);
                let values = factors.filter_map(|(entry, element)| scope.call(mul, [entry, element], &[]).ok());
                Self { values: values.collect(), starts: start(init) }
            }
            _ => return None,
        })
    }
}

/// Whether the trial has computed all the nodes that code names.
pub fn can_run(scope: Scope, code: &Code) -> bool {
    called_code(scope.graph, &code.body).iter().filter_map(|expr| expr.source()).all(|source| scope.has(source))
}

fn draw(scope: Scope, array: &Ref, random: &mut Rng) -> Option<Vec<Item>> {
    (scope.has(array) && !array.element.is_sparse()).then(|| elements_of(&scope.array(array), random))
}

fn elements_of(array: &Array, random: &mut Rng) -> Vec<Item> {
    (0..ELEMENTS).filter_map(|_| random.choice(0..array.len())).map(|position| array.column.get(position)).collect()
}

fn has_nan(item: &Item) -> bool {
    item.cells().iter().any(|cell| cell.as_float().is_some_and(f64::is_nan))
}

struct Tester<'a> {
    scope: Scope<'a>,
    node: &'a Node,
    f: &'a Closure,
    values: Vec<Item>,
    starts: Vec<Item>,
    takes_nans: bool,
    has_held: bool,
}

/// The error is a counterexample.
type Tested<T> = Result<T, String>;

impl Tester<'_> {
    /// `threshold` is the largest number that the function's code names.
    fn run(&mut self, threshold: f64, random: &mut Rng) -> Tested<()> {
        let Some(mut large) = self.values.first().cloned() else { return Ok(()) };
        for _ in 0..SAMPLES {
            let ([a, b, c], start) = (self.pick(random), random.choice(&self.starts).cloned());
            if let Some(start) = start.filter(|_| random.u8(..4) == 0) {
                let is_reverse = matches!(self.node.kind, NodeKind::Scan { reverse: true, .. });
                let result = self.sample(if is_reverse { [&b, &c, &start] } else { [&start, &b, &c] })?;
                self.starts.extend(result);
            } else {
                let result = self.sample([&a, &b, &c])?;
                self.values.extend(result);
            }
        }
        // A clamped sum behaves until it reaches its bound, which doubling does in few steps.
        for _ in 0..(threshold.log2().ceil() + 1.0).min(MOST_DOUBLINGS) as usize {
            let [_, b, c] = self.pick(random);
            self.sample([&large, &b, &c])?;
            self.sample([&large, &large, &c])?;
            let Some(doubled) = self.call(self.scope, &large, &large) else { break };
            large = doubled;
        }
        Ok(())
    }

    fn pick(&self, random: &mut Rng) -> [Item; 3] {
        [(); 3].map(|()| self.values[random.usize(..self.values.len())].clone())
    }

    /// Tests the laws on three operands, and gives their combination unless that fails.
    fn sample(&mut self, [a, b, c]: [&Item; 3]) -> Tested<Option<Item>> {
        let name = if let NodeKind::Spmv(_) = self.node.kind { "add" } else { "f" };
        let show = |item: &Item| shortened(text(item, self.f.gives()));
        let swapped = |scope: Scope| Some([self.call(scope, a, b)?, self.call(scope, b, a)?]);
        if must_commute(self.node)
            && let Some(results) = swapped(self.scope).filter(|results| noise::differ(self.scope, results, swapped))
        {
            let [a, b, ab, ba] = [a, b, &results[0], &results[1]].map(show);
            return Err(format!("`{name}` does not commute: {name}({a}, {b}) is {ab}, but {name}({b}, {a}) is {ba}"));
        }
        let regrouped = |scope: Scope| {
            Some([self.call(scope, &self.call(scope, a, b)?, c)?, self.call(scope, a, &self.call(scope, b, c)?)?])
        };
        let Some(results) = regrouped(self.scope) else { return Ok(None) };
        if noise::differ(self.scope, &results, regrouped) {
            let [a, b, c, left, right] = [a, b, c, &results[0], &results[1]].map(show);
            let sides =
                format!("{name}({name}({a}, {b}), {c}) is {left}, but {name}({a}, {name}({b}, {c})) is {right}");
            return Err(format!("`{name}` is not associative: {sides}"));
        }
        self.has_held = true;
        Ok(results.into_iter().next())
    }

    fn call(&self, scope: Scope, a: &Item, b: &Item) -> Option<Item> {
        let fuel = Cell::new(FUEL);
        Scope { fuel: Some(&fuel), ..scope }
            .call(self.f, [a.clone(), b.clone()], &[])
            .ok()
            .filter(|item| self.takes_nans || !has_nan(item))
    }
}

/// A value as scalar code would have it.
fn text(item: &Item, element: &Element) -> String {
    match (item, element) {
        (Item::Fields(items), Element::Record(fields)) => {
            let fields = items
                .iter()
                .zip(fields)
                .map(|(item, (name, ty))| format!("{}: {}", gc_plan::name::quoted(name), text(item, ty)));
            format!("{{{}}}", fields.format(", "))
        }
        (Item::Fields(items), _) => {
            format!("({})", items.iter().zip(element.fields()).map(|(item, ty)| text(item, ty)).format(", "))
        }
        (Item::Number(number), _) => number.to_string(),
        (Item::Date(days), _) => format!("date('{}')", gc_plan::date::text(*days)),
        (Item::Timestamp(microseconds), _) => format!("timestamp('{}')", gc_plan::timestamp::text(*microseconds)),
        (Item::Decimal(decimal), _) => decimal.to_string(),
        (Item::Str(text), _) => format!("'{}'", text.replace('\'', "''").replace(char::is_control, " ")),
        (Item::Null, _) => "null".into(),
    }
}

fn shortened(text: String) -> String {
    text.char_indices().nth(LONGEST_VALUE).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
