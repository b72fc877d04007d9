//! What is proved of a combiner: that it commutes, its identity, and which leaves it can do without.

use gc_ir::Binary::{Add, And, Max, Min, Mul, Sub};
use gc_ir::Scalar::{Bool, F32, F64, I8, I32, I64, U16};
use gc_ir::{Combiner, Compare, FaultId};

use crate::combiner;

/// The composition of the maps `x ↦ scale * x + offset`, with the left one applied first.
fn affine() -> Combiner {
    combiner(&[I32, I32], |code, left, right| {
        let (scale, scaled) = (code.binary(Mul, left[0], right[0]), code.binary(Mul, left[1], right[0]));
        vec![scale, code.binary(Add, scaled, right[1])]
    })
}

#[test]
fn a_combiner_commutes_if_swapping_its_operands_gives_the_same_code() {
    let union_of_chances = combiner(&[F64], |code, a, b| {
        let (sum, product) = (code.binary(Add, a[0], b[0]), code.binary(Mul, b[0], a[0]));
        vec![code.binary(Sub, sum, product)]
    });
    assert!(union_of_chances.commutative);
    assert!(!affine().commutative);
    assert!(!combiner(&[I32], |_, _, right| right.to_vec()).commutative);
}

#[test]
fn a_declaration_that_it_commutes_is_trusted() {
    assert!(Combiner::new(affine().function, true).commutative);
}

#[test]
fn each_operator_has_the_identity_of_its_type() {
    let leaves = [(I8, Min), (I8, Max), (U16, Min), (U16, Max), (Bool, And), (F64, Mul), (F32, Add)];
    let identity = vec![0x7f, 0x80, 0xffff, 0, 1, 1f64.to_bits(), (-0f32).to_bits().into()];
    assert_eq!(Combiner::leafwise(&leaves).identity(), Some(identity));

    let of_least = Combiner::leafwise(&[(F32, Min)]).identity().unwrap();
    assert!(f32::from_bits(of_least[0] as u32).is_nan());
}

#[test]
fn an_identity_is_proved_across_leaves() {
    assert_eq!(affine().identity(), Some(vec![1, 0]));
}

#[test]
fn a_value_that_is_neutral_on_one_side_only_is_no_identity() {
    assert_eq!(combiner(&[I32], |_, _, right| right.to_vec()).identity(), None);
    assert_eq!(combiner(&[I32], |_, left, _| left.to_vec()).identity(), None);
}

/// Skeletons pad with the identity, so such a combiner could fail on values that the user never gave it.
#[test]
fn a_combiner_that_can_fail_has_no_identity() {
    let checked_sum = combiner(&[I64, I64], |code, a, b| {
        let differ = code.compare(Compare::NotEqual, a[1], b[1]);
        let sum = code.binary(Add, a[0], b[0]);
        let unit = code.binary(Max, a[1], b[1]);
        code.if_else(differ, |code| code.fail(FaultId(0), Vec::new(), &[I64, I64]), |_| vec![sum, unit])
    });
    assert_eq!(checked_sum.identity(), None);
}

#[test]
fn only_a_combiner_of_independent_leaves_has_operators() {
    assert_eq!(Combiner::leafwise(&[(F32, Add), (I64, Max)]).function.operators(), Some(vec![Add, Max]));
    assert_eq!(affine().function.operators(), None);
    assert_eq!(Combiner::leafwise(&[(I32, Sub)]).function.operators(), None);
}

#[test]
fn a_restriction_keeps_the_leaves_that_the_wanted_ones_depend_on() {
    let mut wanted = [false, true];
    assert_eq!(affine().restrict(&mut wanted).types(), [I32, I32]);
    assert_eq!(wanted, [true, true]);
}

#[test]
fn a_restriction_may_commute_where_the_whole_does_not() {
    let mut wanted = [true, false];
    let scales = affine().restrict(&mut wanted);
    assert_eq!(wanted, [true, false]);
    assert_eq!(scales.function.operators(), Some(vec![Mul]));
    assert!(scales.commutative);
}
