//! Which range checks move to the host, and at which sizes the host then lets the kernel without them run.

use gc_ir::{Schedule, Size};

use crate::fused;

/// A `Generate` over as many elements as `xs` has.
fn reading(code: &str) -> Schedule {
    fused(&format!(r#""a": Generate(shape: "[n]", f: "|i| {code}")"#), &["a"])
}

/// Whether the kernel that runs has checks, if `xs` has `n` elements and `ys` has `m`.
fn is_checked(Schedule { symbols, kernels, .. }: &Schedule, n: i64, m: i64) -> bool {
    fn value(sizes: &gc_ir::Sizes, size: gc_ir::SizeId, inputs: [i64; 2]) -> i64 {
        match sizes[size] {
            Size::Const(value) => value,
            Size::Input(index) => inputs[index],
            Size::Apply(operator, a, b) => operator.apply(value(sizes, a, inputs), value(sizes, b, inputs)),
            other => panic!("the condition rests on {other:?}"),
        }
    }
    let mut specialisations = kernels[0].specialisations.iter();
    let chosen = specialisations.find(|special| value(&symbols.sizes, special.condition, [n, m]) == 1);
    chosen.map_or(&kernels[0], |special| &special.kernel).function.body.may_fail()
}

#[test]
fn a_kernel_is_unchecked_from_the_least_length_that_suffices() {
    let reads = [
        ("ys[i + 3]", 13),
        ("ys[2 * i + 1]", 20),
        ("ys[i / 4]", 3),
        ("ys[n - 1 - i]", 10),
        ("ys[i % 7]", 7),
        ("ys[min(i + 5, 11)]", 12),
        ("if i > 0 { ys[i - 1] } else { 0 }", 9),
        ("{ let mut s = 0.0; for j in 0..100 { s += ys[i + j]; } s }", 109),
    ];
    for (code, least) in reads {
        let schedule = reading(code);
        assert_eq!([least - 1, least].map(|m| is_checked(&schedule, 10, m)), [true, false], "{code}");
    }
}

#[test]
fn an_index_that_may_be_negative_or_is_data_stays_checked() {
    for code in ["ys[i - 1]", "ys[(i - 5) % 4]", "ys[xs[i] as i64]"] {
        assert!(is_checked(&reading(code), 10, 1000), "{code}");
    }
}

#[test]
fn an_index_stays_checked_at_the_sizes_at_which_it_wraps() {
    let narrow = reading("ys[i as i16]");
    assert_eq!([32_768, 32_769].map(|n| is_checked(&narrow, n, 100_000)), [false, true]);
    let wide = reading("ys[i * 1024]");
    assert_eq!([1 << 20, (1 << 54) + 1].map(|n| is_checked(&wide, n, 1 << 30)), [false, true]);
}

#[test]
fn a_loop_within_its_array_is_unchecked() {
    let summing = |range: &str, array: &str| {
        reading(&format!("{{ let mut s = 0.0f32; for j in {range} {{ s += {array}[j]; }} s }}"))
    };
    assert!(!is_checked(&summing("i + 1..n", "xs"), 10, 5));
    assert!(!is_checked(&summing("0..len(ys) - 1", "ys"), 10, 5));
    assert!(is_checked(&summing("0..n + 1", "xs"), 10, 5));
    assert!(is_checked(&summing("i - 1..n", "xs"), 10, 5));
    assert!(is_checked(&summing("(xs[i] as i64)..n", "xs"), 10, 5));
}
