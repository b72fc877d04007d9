//! Which leaves of a combiner are float sums, and so may be carried in a wider type.

use gc_ir::Binary::{Add, Max, Mul};
use gc_ir::Scalar::{Bool, F16, F32, F64, I32};
use gc_ir::{Combiner, Compare, Monoid, Op};

use crate::combiner;

#[test]
fn only_float_sums_are_widened() {
    let mixed = Combiner::leafwise(&[(F16, Add), (F32, Add), (I32, Add), (F32, Max), (F32, Mul)]);
    assert_eq!(mixed.widened(F32).unwrap().types(), [F32, F32, I32, F32, F32]);
    assert_eq!(mixed.widened(F64).unwrap().types(), [F64, F64, I32, F32, F32]);
}

#[test]
fn a_sum_that_is_wide_enough_is_left_alone() {
    assert_eq!(Combiner::leafwise(&[(F32, Add)]).widened(F32), None);
    assert_eq!(Combiner::leafwise(&[(F64, Add)]).widened(F32), None);
}

#[test]
fn a_segmented_sum_is_widened_with_its_constants() {
    let wide = Monoid::leafwise(&[(F16, Add)]).segmented().widened(F64).unwrap();
    let negative_zero = (-0f64).to_bits();
    assert_eq!(wide.types(), [Bool, F64]);
    assert_eq!(wide.identity, [0, negative_zero]);
    assert!(wide.combine.body.ops().contains(&&Op::Const(negative_zero)));
}

#[test]
fn a_sum_that_is_multiplied_keeps_its_rounding() {
    let decayed = combiner(&[F32, F32], |code, left, right| {
        let (decay, scaled) = (code.binary(Mul, left[0], right[0]), code.binary(Mul, left[1], right[0]));
        vec![decay, code.binary(Add, scaled, right[1])]
    });
    assert_eq!(decayed.widened(F64), None);
}

#[test]
fn a_sum_that_is_compared_keeps_its_rounding_and_the_others_do_not() {
    let first_is_compared = combiner(&[F32, F32], |code, left, right| {
        let [first, second] = [0, 1].map(|leaf| code.binary(Add, left[leaf], right[leaf]));
        let grows = code.compare(Compare::Less, left[0], first);
        vec![code.select(grows, first, left[0]), second]
    });
    assert_eq!(first_is_compared.widened(F64).unwrap().types(), [F32, F64]);
}
