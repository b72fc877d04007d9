//! The types that scalar code is given, and the bits of its literals.

use gc_frontend::checked::{Expr, ExprKind, NodeKind, Value};

use crate::{check, graph, node};

const FUNCTIONS: &str = r#"
    "twice": "|x| x + x", "half": "|| 0.5", "scaled": "|x| x * real", "first": "|a, b| a", "bits": "|x| to_bits(x)",
    "swap": "|(a, b)| (b, a)", "total": "|a| { let mut s = 0; for i in 0..len(a) { s += a[i]; } s }",
    "outer": "|| twice(half())""#;

fn typed(code: &str) -> Expr {
    let graph =
        check(&graph(FUNCTIONS, &format!(r##""a": Value(r#"{code}"#)"##))).unwrap_or_else(|error| panic!("{error}"));
    match &node(&graph, "a").kind {
        NodeKind::Value(Value::Scalar(code)) => code.body.clone(),
        other => panic!("{other:?}"),
    }
}

fn assert_types(cases: &[(&str, &str)]) {
    for (code, ty) in cases {
        assert_eq!(typed(code).ty.to_string(), *ty, "{code}");
    }
}

#[test]
fn literals_take_the_type_that_their_context_needs() {
    assert_types(&[
        ("(1, 2.5, pi, 1 + 2.5, sqrt(4))", "(i64, f64, f64, f64, f64)"),
        ("(2 * real, 1 + byte, pi * real, max(0, real))", "(f32, u8, f32, f32)"),
        ("(1 << byte, byte << 1, rotate_left(1, byte))", "(i64, u8, i64)"),
        ("if true { 1 } else if false { real } else { 2 }", "f32"),
        ("((1, 2) * real, 2 * ps[0], (1, 2.0) + (byte, real))", "((f32, f32), {x: f32, y: f32}, (u8, f32))"),
    ]);
}

#[test]
fn inference_runs_backwards_through_variables() {
    assert_types(&[
        ("{ let a = 200; let b = a + 1; let _ = b + byte; a }", "u8"),
        ("{ let mut s = 0; let t = s; s = real; t }", "f32"),
        ("{ let mut p = {a: 0, b: (0, 0)}; p.b.1 += byte; p }", "{a: i64, b: (i64, u8)}"),
        ("{ let (a, b): (u16, f16) = (1, 2); (b, a) }", "(f16, u16)"),
        ("{ let mut last = 0; for i in 0..byte { last = i; } last }", "u8"),
        ("{ let (mut a, mut b) = (0, 1); (a, b) = (b, real); a }", "f32"),
        ("{ let mut s = 0; while true { s = if s > 9 { break; } else { byte } } s }", "u8"),
    ]);
}

#[test]
fn a_cast_gives_no_context() {
    assert_types(&[("{ let a = 300; let _ = a as u8; a }", "i64"), ("{ let a = 1; let _ = a as f32; a }", "i64")]);
}

#[test]
fn inference_runs_both_ways_through_calls() {
    assert_types(&[
        ("(twice(1), twice(1.5), twice(byte), twice((1, real)))", "(i64, f64, u8, (i64, f32))"),
        ("{ let a = 1; let _ = twice(a) + byte; a }", "u8"),
        ("{ let a = 1; let _ = scaled(a); a }", "f32"),
        ("(half(), half() * real, outer() + 1f16)", "(f64, f32, f16)"),
        ("{ let (a, b) = (1, 2); let _ = first(a, b) + byte; (a, b) }", "(u8, i64)"),
        ("{ let p = (1, 2); let _ = swap(p).0 + byte; p }", "(i64, u8)"),
        ("(total(xs), total(ks), total(ps.x))", "(f32, i32, f32)"),
    ]);
}

#[test]
fn a_float_and_its_bits_decide_each_other() {
    assert_types(&[
        ("(to_bits(1.0), from_bits(1), to_bits(real))", "(u64, f64, u32)"),
        ("{ let a = 1.0; let _ = to_bits(a) + 1u32; a }", "f32"),
        ("{ let a = 1; let _ = from_bits(a) + real; a }", "u32"),
        ("{ let (a, b) = (1.0, 2.0); let _ = bits(a) ^ bits(b); let _ = b + real; a }", "f32"),
    ]);
}

#[test]
fn a_named_field_replaces_a_spread_one_in_place() {
    assert_types(&[
        ("{..ps[0], z: 1, x: true}", "{x: bool, y: f32, z: i64}"),
        ("{z: 1, ..ps[0], ..{w: byte}}", "{x: f32, y: f32, w: u8, z: i64}"),
    ]);
}

#[test]
fn literals_have_their_types_bits() {
    for (code, bits) in [
        ("-128i8", 0x80),
        ("-0u8", 0),
        ("0xffff_ffff_ffff_ffff_u64", u64::MAX),
        ("-9223372036854775808", 1 << 63),
        ("0b101", 5),
        ("b'A'", 65),
        (r"b'\n'", 10),
        (r"b'\''", 39),
        (r"b'\xff'", 255),
        ("i16::MIN", 0x8000),
        ("f32::MIN", 0xff7f_ffff),
        ("-0f32", 0x8000_0000),
        ("1.", 1f64.to_bits()),
        ("pi", std::f64::consts::PI.to_bits()),
        // Both lie just past a tie, and would round down by way of a wider float.
        ("1.00000005960464477539062501f32", 0x3f80_0001),
        ("1.000488281251f16", 0x3c01),
        ("65519f16", 0x7bff),
        ("3e-8f16", 1),
    ] {
        assert_eq!(typed(code).kind, ExprKind::Literal(bits), "{code}");
    }
}

#[test]
fn names_hide_constants_but_not_built_ins() {
    let nodes = r#""max": Value("max(pi, 1)"), "pi": Value("pi * real"), "a": Map(over: "ks", f: "|real| real")"#;
    let graph = check(&graph("", nodes)).unwrap();
    assert_eq!(["max", "a"].map(|name| node(&graph, name).element.to_string()), ["f32", "i32"]);
}
