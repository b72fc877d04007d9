//! Random scalar code, from templates.
//!
//! In a template `$X` is any code of the type `X`, `#X` a literal of it, and `@X` its name. `~aX` says that `a` is a variable
//! of that type from there on. `T` is the type asked for, and [`Generator::type_called`] has the other letters.

use std::collections::HashMap;
use std::mem;

use gc_frontend::checked::TimeUnit;
use gc_plan::{Element, Scalar};
use itertools::Itertools;
use strum::VariantNames;

use super::types::{self, BOOL, I64};
use super::{Array, Generator, SIZES};

const ANY: &[&str] = &[
    "(if $B { $T } else { $T })",
    "(if $B { $T } else if $B { $T } else { $T })",
    "({ let a = $A; ~aA$T })",
    "({ let (a, _, b) = ($T, #A, $A); ~aT~bA$T })",
    "($A, $T).1",
    "({ let mut a = $T; ~aTif $B { a = $T; } a })",
    "({ let mut d = {p: $T, q: $A}; if $B { d.p = #T; } ({..d, q: 1}).p })",
    "({ let mut a = $T; for c in 0..3i64 { ~aT~cLa = $T; } a })",
    "({ let mut a = $T; ~aTfor c in #Y % 2..$Y % 5 { ~cYif $B { break; } a = $T; } a })",
    "({ let mut a = $T; ~aTlet mut c = $L & 7; ~cLwhile c > 0 && $B { a = $T; c -= 2; } a })",
    "({ let mut a = $T; ~aTfor c in 0..$L & 3 { ~cLif $B { continue; } a = $T; } a })",
    "([$T, #T, $T])[mod_floor($I, 3)]",
    "({ let mut d = [$T; 4]; for c in 1..4 { if $B { d[c] = #T; } } d[$I & 3] = #T; d[$L & 3] })",
];
const ORDERED: &[&str] = &["min($T, $T)", "max($T, $T)", "max($T, #T)", "clamp($T, #T, #T)"];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "($T + $T)", "($T + #T)", "($T - $T)", "($T * $T)", "($T * #T)", "({ let d = $T; -d })", "abs($T)", "sign($T)", "($I as @T)",
    "($F as @T)", "(($T, #T) * $T - (#T, $T)).0", "({ let mut d = [#T; 32]; d[$I & 31] += #T; d[$L & 31] })",
];
#[rustfmt::skip]
const INTEGERS: &[&str] = &[
    "($T & $T)", "($T & #T)", "($T | $T)", "($T ^ $T)", "(!$T)", "($T << $I)", "($T >> $I)", "($T << ($I & 7))",
    "($T >> #I)", "($T / ($T | 1))", "($T % ($T | 1))", "($T / (#T | 1))", "($T % 10)", "div_floor($T, $T | 1)",
    "mod_floor($T, $T | 1)", "div_floor($T, 4)", "mod_floor($T, 7)", "count_ones($T)", "leading_zeros($T)",
    "trailing_zeros($T)", "rotate_left($T, $I)", "rotate_right($T, $I)", "pow($T, $I & 63)",
    "checked_add($T >> 1, $T >> 1)", "checked_sub($T & 63 | 64, $T & 63)", "checked_mul($T & 7, $T & 15)", "require($T, ($L | 1) != 0, 'it is odd')",
    "({ let a = $T; ~aTif a != 0 { $T / a } else { $T } })",
    "({ let mut a = $T; ~aTa += $T; a <<= 1; a ^= b'A' as @T; a })",
    "({ let a = $W; to_bits(if is_nan(a) { 0 } else { a }) as @T })",
];
#[rustfmt::skip]
const FLOATS: &[&str] = &[
    "($T / $T)", "($T / #T)", "($T % $T)", "($T * $T + $T)", "sqrt($T)", "fma($T, $T, $T)", "floor($T)", "ceil($T)",
    "round($T)", "trunc($T)", "(random($I, $L) as @T)", "(from_bits($L as u32) as @T)", "(from_bits($L as u64) as @T)",
    "copysign($T, ($Y as @T))", "((complex($W, $W) * conj(complex($W, #W)) + $W).im as @T)", "(($W as c64 / complex(#Y as f32, 2)).re as @T)",
];
#[rustfmt::skip]
const TRUTHS: &[&str] = &[
    "($P < $P)", "($P <= $P)", "($P == $P)", "($P != #P)", "($P > #P)", "($I >= $I)", "($I < #I)", "($L % 3 == 0)",
    "(($P, $I) < ($P, $I))", "(($F, $P) >= ($F, $P))", "($T && $T)", "($T || $T)", "($T & $T)", "($T ^ $T)", "(!$T)",
    "($P in (#P, $P))", "is_nan($F)", "is_inf($F)", "({ let a = $I; ~aIa == 0 || $I % a == 0 })", "({ let a = $I; ~aIa != 0 && $I / a > 1 })",
];
#[rustfmt::skip]
const TABLE_TRUTHS: &[&str] = &[
    "like($S, 'a%')", "like($S, '%b_')", "like($S, '%a%é%')", "like($S, $S)", "starts_with($S, $S)", "(position($S, $S) > 0)",
    "is_null($O)", "(($O < $O) ?? $T)",
    "((($O, $I) <= ($O, $I)) ?? $T)", "(if $O == $O { $T } else { $T })", "($M < $N)", "($M >= $I)",
];
#[rustfmt::skip]
const TABLE_NUMBERS: &[&str] = &[
    "(year($D) as @T)", "(month($D) as @T)", "(day($D) as @T)", "(($D - $D) as @T)", "(len($S) as @T)",
    "(($M / $N) as @T)", "(clamp($M, 0, 100) as @T)", "(weekday($D) as @T)", "(hour($U) as @T)", "(minute($U) as @T)",
    "(second($U) as @T)", "(($U - $U) as @T)", "((year($U) + month($U) * day($U) - weekday($U)) as @T)",
];
#[rustfmt::skip]
const TIMES: &[&str] = &[
    "($T + $Y)", "($T - ($I & 127))", "add_months($T, $Y)", "@T($D)", "@T($U)",
    "@T(date(1899 + ($L & 255), 1 + ($I & 7), 1 + mod_floor($I, 28)))",
];
#[rustfmt::skip]
const DECIMALS: &[&str] = &[
    "($T + $T)", "($T - $T)", "(-$T)", "abs($T)", "($T * $Y)", "($T + $I)", "(($M * $N) as @T)", "(($M + $N) as @T)",
    "(($T * 0.75) as @T)", "(sign($M) as @T)", "(clamp($W, -1e6, 1e6) as @T)",
];
const OPTIONAL_NUMBERS: &[&str] = &["($T + $T)", "($T - $R)", "(-$T)", "abs($T)"];
const OPTIONAL_TRUTHS: &[&str] = &["($T && $T)", "($T || $T)", "($B && $T)", "(!$T)", "($O < $O)"];

/// Devices may differ in these by some ulps. So they get one of a few arguments, and their results are rounded.
#[rustfmt::skip]
const INEXACT: [&str; 27] = [
    "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "lgamma", "pow", "hypot", "atan2",
];

impl Generator {
    /// A template with its holes filled, to a depth that varies.
    pub(super) fn code(&mut self, template: &str, element: &Element) -> String {
        let depth = self.random.usize(..=self.most_depth);
        self.fill(template, element, depth)
    }

    /// A closure that takes `x`, `y` and so on of these types, and `indices` indices.
    pub(super) fn closure(&mut self, values: &[&Element], indices: usize, template: &str, element: &Element) -> String {
        let values =
            ["x", "y", "z"].into_iter().zip(values).map(|(name, &ty)| (name.to_owned(), ty.clone())).collect_vec();
        let indices = (0..indices).map(|axis| (format!("j{axis}"), I64)).collect_vec();
        let lists = [&values, &indices].into_iter().filter(|list| !list.is_empty());
        let parameters = lists.map(|list| list.iter().map(|(name, _)| name).join(", ")).join("; ");
        self.locals = [indices, values].concat();
        let body = self.code(template, element);
        self.locals.clear();
        format!("|{parameters}| {body}")
    }

    /// A closure for a field that may take the element's indices.
    pub(super) fn on_elements(&mut self, over: &Array, template: &str, element: &Element) -> String {
        let indices = if over.is_ordered && self.one_in(3) { over.rank() } else { 0 };
        self.closure(&[&over.element], indices, template, element)
    }

    pub(super) fn fill(&mut self, template: &str, element: &Element, depth: usize) -> String {
        let (locals, mut types) = (self.locals.clone(), HashMap::new());
        let (mut code, mut characters) = (String::new(), template.chars());
        while let Some(mark) = characters.next() {
            if !"$#@~".contains(mark) {
                code.push(mark);
                continue;
            }
            let variable = (mark == '~').then(|| characters.next()).flatten();
            let letter = characters.next().expect("a type follows each mark");
            let ty = types.entry(letter).or_insert_with(|| self.type_called(letter, element)).clone();
            match (mark, variable) {
                (_, Some(variable)) => self.declare(&variable.to_string(), &ty),
                ('$', _) => code += &self.expression(&ty, depth),
                ('#', _) => code += &self.literal(&ty),
                _ => code += &ty.to_string(),
            }
        }
        self.locals = locals;
        code
    }

    fn type_called(&mut self, letter: char, asked: &Element) -> Element {
        match letter {
            'T' => asked.clone(),
            'R' => asked.required().clone(),
            'Q' => asked.optional(),
            'A' => self.element(),
            'P' => self.plain(),
            'O' => self.plain().optional(),
            'I' => self.integer(),
            'F' => self.float(),
            'W' => Element::Scalar(self.pick(&[Scalar::F32, Scalar::F64])),
            'M' | 'N' => self.decimal(),
            'B' => BOOL,
            'L' => I64,
            'Y' => Element::Scalar(Scalar::I8),
            'S' => Element::Str,
            'D' => Element::Date,
            'U' => Element::Timestamp,
            _ => unreachable!("no type is called `{letter}`"),
        }
    }

    pub(super) fn declare(&mut self, variable: &str, element: &Element) {
        self.locals.retain(|(name, _)| name != variable);
        self.locals.push((variable.into(), element.clone()));
    }

    pub(super) fn expression(&mut self, element: &Element, depth: usize) -> String {
        self.site(|this, is_muted| {
            if is_muted || depth == 0 || this.one_in(5) {
                return this
                    .site(|this, is_muted| if is_muted { this.literal(element) } else { this.variable(element) });
            }
            match this.random.usize(..16) {
                0..=1 => this.gather(element, depth - 1),
                2 if this.one_in(2) => this.function_call(element, depth - 1),
                3..=4 => {
                    let template = this.pick(ANY);
                    this.fill(template, element, depth - 1)
                }
                _ if !types::is_leaf(element) && !this.one_in(4) => {
                    types::compose(element, |_, ty| this.expression(ty, depth - 1))
                }
                _ => {
                    let template = this.operation(element);
                    this.fill(&template, element, depth - 1)
                }
            }
        })
    }

    fn operation(&mut self, element: &Element) -> String {
        let has_tables = self.has_tables;
        let if_tables = |templates: &'static [&'static str]| if has_tables { templates } else { &[] };
        let is_number = |ty: &Element| matches!(ty, Element::Scalar(_) | Element::Decimal(_)) && *ty != BOOL;
        let own: &[&[&str]] = match element {
            _ if types::is_float(element) && !element.is_optional() && self.one_in(3) => return self.inexact(),
            &BOOL => &[TRUTHS, if_tables(TABLE_TRUTHS)],
            Element::Scalar(scalar) if scalar.is_float() => &[NUMBERS, FLOATS, if_tables(TABLE_NUMBERS)],
            Element::Scalar(_) => &[NUMBERS, NUMBERS, INTEGERS, if_tables(TABLE_NUMBERS)],
            Element::Decimal(_) => &[DECIMALS],
            Element::Date | Element::Timestamp if self.one_in(3) => {
                return format!("date_trunc('{}', $T)", self.pick(TimeUnit::VARIANTS));
            }
            Element::Date | Element::Timestamp => &[TIMES],
            Element::Str => &[&[
                "substring($T, $Y % 4, $I)",
                "substring($T, 1, 2)",
                "substring($T, 0, $L & 3)",
                "trim($T)",
                "upper($T)",
                "lower($T)",
                "substring(concat($T, $T), 0, 9)",
                "concat('-', $I as str, 'é')",
            ]],
            Element::Optional(value) if **value == BOOL => &[OPTIONAL_TRUTHS],
            Element::Optional(value) if is_number(value) => &[OPTIONAL_NUMBERS, &["(if $B { null } else { $R })"]],
            Element::Optional(_) => &[&["($T ?? $T)", "min($T, $R)", "(if $B { $R } else { null })"]],
            _ if element.cells().iter().all(|(cell, _)| is_number(cell)) => &[&["($T + $T)", "($T - $T)", "(-$T)"]],
            _ => &[&ANY[..1]],
        };
        let mut templates = own.concat();
        if !types::has_optional(element) {
            templates.extend(ORDERED);
            templates.extend((has_tables && types::is_leaf(element)).then_some("($Q ?? $T)"));
        }
        self.pick(&templates).into()
    }

    fn inexact(&mut self) -> String {
        let function = self.pick(&INEXACT);
        let arity = if matches!(function, "pow" | "hypot" | "atan2") { 2 } else { 1 };
        format!("round({function}({}) * 8)", ["($Y % 16) as @T / 8"].repeat(arity).join(", "))
    }

    /// A variable, a scalar node, a size or a literal, made to fit.
    fn variable(&mut self, element: &Element) -> String {
        let scalars = self.arrays.iter().filter(|array| array.rank() == 0);
        let scalars = scalars.map(|array| (array.name.clone(), array.element.clone())).collect_vec();
        let is_local = !self.locals.is_empty() && !self.one_in(if scalars.is_empty() { 10 } else { 4 });
        let (value, ty) = match self.pick_recent(&if is_local { self.locals.clone() } else { scalars }) {
            Some(variable) => variable,
            None if self.random.bool() => return self.literal(element),
            None => match self.existing(|array| array.rank() > 0) {
                Some(array) if self.random.bool() => (format!("len({})", array.name), I64),
                _ => (self.pick(&SIZES).into(), I64),
            },
        };
        let parts = types::parts(&value, &ty);
        let alike = parts.iter().filter(|(_, ty)| ty == element).collect_vec();
        if !alike.is_empty() && !self.one_in(4) {
            return self.pick(&alike).0.clone();
        }
        if !types::is_leaf(element) {
            return types::compose(element, |_, ty| self.variable(ty));
        }
        let (value, ty) = self.pick(&parts.into_iter().filter(|(_, ty)| types::is_leaf(ty)).collect_vec());
        self.convert(&value, &ty, element)
    }

    /// Reads an array behind a guard.
    fn gather(&mut self, element: &Element, depth: usize) -> String {
        let Some(array) = self.existing(|array| array.rank() > 0 && array.is_ordered) else {
            return self.variable(element);
        };
        let (mut lets, mut guards, mut indices) = (String::new(), Vec::new(), Vec::new());
        for axis in 0..array.rank() {
            let extent = format!("dim({}, {axis})", array.name);
            let own =
                self.locals.iter().map(|(name, _)| name.clone()).filter(|name| name.starts_with('j')).collect_vec();
            let index = match self.random.usize(..6) {
                0..=2 if !own.is_empty() => {
                    format!("{}{}", self.pick(&own), self.pick(&["", "", " + 1", " - 1", " + 4"]))
                }
                3 if !own.is_empty() => format!("{extent} - 1 - {}", self.pick(&own)),
                4 => self.fill(&format!("mod_floor($L, max({extent}, 1))"), element, depth),
                _ => self.fill("($I % 50) as i64", element, depth),
            };
            lets += &format!("let g{axis} = {index}; ");
            guards.push(format!("g{axis} >= 0 && g{axis} < {extent}"));
            indices.push(format!("g{axis}"));
        }
        let (otherwise, locals) = (self.expression(element, 0), self.locals.clone());
        self.declare("e", &array.element);
        let then = self.expression(element, depth);
        self.locals = locals;
        let (guard, read) = (guards.join(" && "), format!("{}[{}]", array.name, indices.join(", ")));
        format!("({{ {lets}if {guard} {{ let e = {read}; {then} }} else {{ {otherwise} }} }})")
    }

    fn function_call(&mut self, element: &Element, depth: usize) -> String {
        let (name, parameter) = (format!("function{}", self.random.u32(..)), self.element());
        let argument = self.expression(&parameter, depth);
        // A function sees a node only as an argument.
        let array = self.existing(|array| array.rank() > 0);
        let seen = array.iter().map(|array| Array { name: "array".into(), ..array.clone() }).collect();
        let outer =
            (mem::replace(&mut self.arrays, seen), mem::replace(&mut self.locals, vec![("x".into(), parameter)]));
        let body = self.expression(element, depth + 1);
        (self.arrays, self.locals) = outer;
        self.file.functions.push((name.clone(), format!("|x, array| {body}")));
        format!("{name}({argument}, {})", array.map_or("0".into(), |array| array.name))
    }
}
