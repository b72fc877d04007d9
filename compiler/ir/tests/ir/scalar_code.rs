//! The builder's simplifications, and the removal of dead code.

use gc_ir::Binary::{Add, Mul};
use gc_ir::Scalar::{Bool, F32, I8, I64};
use gc_ir::{Builder, Compare, FaultId, Function, Op, Statement, Unary};

#[test]
fn integer_constants_fold_in_their_own_width() {
    let mut code = Builder::new(&[]);
    let hundred = code.constant(I8, 100);
    let sum = code.binary(Add, hundred, hundred);
    assert_eq!(code.as_integer(sum), Some(-56));
}

/// `-0.0 + 0.0` is `0.0`, and `NaN * 0.0` is NaN.
#[test]
fn float_arithmetic_is_simplified_only_where_that_is_exact() {
    let mut code = Builder::new(&[F32]);
    let x = code.parameters()[0];
    let [zero, negative_zero] = [0f32, -0f32].map(|value| code.constant(F32, value.to_bits().into()));
    assert_eq!(code.binary(Add, x, negative_zero), x);
    assert_ne!(code.binary(Add, x, zero), x);
    assert_ne!(code.binary(Mul, x, zero), zero);
}

#[test]
fn a_value_is_reused_within_a_branch_but_not_after_it() {
    let mut code = Builder::new(&[I64, I64]);
    let [a, b] = code.parameters()[..] else { unreachable!() };
    let sum = code.binary(Add, a, b);
    let branch = code.block(|code| vec![code.binary(Add, b, a), code.binary(Mul, a, b)]);
    assert_eq!(branch.results[0], sum);
    assert_ne!(code.binary(Mul, a, b), branch.results[1]);
}

/// Gives `-x` and `-y`, of which the second fails unless `is_valid` holds.
fn checked_negations() -> Function {
    let mut code = Builder::new(&[I64, I64, Bool]);
    let [x, y, is_valid] = code.parameters()[..] else { unreachable!() };
    let first = code.unary(Unary::Neg, x);
    let second =
        code.if_else(is_valid, |code| vec![code.unary(Unary::Neg, y)], |code| code.fail(FaultId(0), vec![y], &[I64]));
    code.finish(vec![first, second[0]])
}

#[test]
fn a_check_lives_as_long_as_the_value_that_it_guards() {
    let first = checked_negations().with_results(&[true, false]);
    assert_eq!(first.body.ops(), [&Op::Unary(Unary::Neg, first.parameters[0])]);
    assert!(!first.body.may_fail());

    let second = checked_negations().with_results(&[false, true]);
    assert_eq!(second.used_parameters(), [false, true, true]);
    assert!(second.body.may_fail());
}

#[test]
fn a_loop_keeps_the_state_that_reaches_its_result_in_a_later_round() {
    // Each round shifts `a ← b ← c`, and doubles `unused`. Only `a` is given.
    let mut code = Builder::new(&[I64; 5]);
    let init = code.parameters();
    let state = code.begin_loop(&init);
    let [rounds, _a, b, c, unused] = state[..] else { unreachable!() };
    let (minus_one, zero) = (code.int(-1), code.int(0));
    let (left, doubled) = (code.binary(Add, rounds, minus_one), code.binary(Add, unused, unused));
    let again = code.compare(Compare::Less, zero, left);
    let results = code.end_loop(init, state, again, &[left, b, c, c, doubled]);
    let function = code.finish(vec![results[1]]);

    assert_eq!(function.used_parameters(), [true, true, true, true, false]);
    let Some(Statement::Loop { state, .. }) = function.body.statements.last() else { panic!("{function:?}") };
    assert_eq!(state.len(), 4);
}
