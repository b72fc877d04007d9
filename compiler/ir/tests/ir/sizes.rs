//! Sizes: spellings of one value get one id, and different values never do.

use gc_ir::Operator::{Add, Div, Equal, Less, Min, Mul, Sub};
use gc_ir::{ArrayId, NodeId, Size, SizeId, Sizes};

/// A table with two of the signature's sizes.
fn inputs() -> (Sizes, SizeId, SizeId) {
    let mut sizes = Sizes::default();
    let [n, m] = [0, 1].map(|index| sizes.intern(Size::Input(index)));
    (sizes, n, m)
}

#[test]
fn operands_are_reordered_only_if_the_operator_commutes() {
    let (mut sizes, n, m) = inputs();
    for operator in [Add, Mul, Min, Equal] {
        assert_eq!(sizes.apply(operator, n, m), sizes.apply(operator, m, n), "{operator:?}");
    }
    for operator in [Sub, Div, Less] {
        assert_ne!(sizes.apply(operator, n, m), sizes.apply(operator, m, n), "{operator:?}");
    }
}

#[test]
fn constant_offsets_add_up() {
    let (mut sizes, n, _) = inputs();
    let longer = sizes.apply_constant(Add, n, 3);
    assert_eq!(sizes.apply_constant(Sub, longer, 3), n);
    assert_eq!(sizes.apply_constant(Sub, longer, 1), sizes.apply_constant(Add, n, 2));
}

#[test]
fn a_size_is_compared_with_itself_at_compile_time() {
    let (mut sizes, n, _) = inputs();
    for (operator, value) in [(Equal, 1), (Less, 0), (Sub, 0)] {
        let size = sizes.apply(operator, n, n);
        assert_eq!(sizes.as_constant(size), Some(value), "{operator:?}");
    }
    assert_eq!(sizes.apply(Min, n, n), n);
}

#[test]
fn the_number_of_elements_ignores_ones_and_saturates() {
    let (mut sizes, n, m) = inputs();
    let [zero, one, huge] = [0, 1, 1 << 40].map(|value| sizes.constant(value));
    assert_eq!(sizes.product(&[]), one);
    assert_eq!(sizes.product(&[one, n, one]), n);
    assert_eq!(sizes.product(&[n, zero, m]), zero);
    assert_eq!(sizes.product(&[huge, huge]), sizes.constant(i64::MAX));
}

#[test]
fn a_choice_between_equal_sizes_needs_no_condition() {
    let (mut sizes, n, m) = inputs();
    let condition = sizes.apply(Less, n, m);
    assert_eq!(sizes.select(condition, n, n), n);
}

#[test]
fn the_sources_of_a_size_are_what_the_host_must_wait_for() {
    let (mut sizes, n, m) = inputs();
    let (count, round) = (Size::Scalar(ArrayId(7)), Size::Carried(NodeId(2), 0));
    let [count_id, round_id] = [count, round].map(|size| sizes.intern(size));
    let area = sizes.apply(Mul, n, m);
    let kept = sizes.apply(Min, area, count_id);
    let all = sizes.apply(Add, kept, round_id);
    assert_eq!(sizes.sources([area]), []);
    assert_eq!(sizes.sources([all]), [count, round]);
    assert_eq!(sizes.scalars([all]), [ArrayId(7)]);
}
