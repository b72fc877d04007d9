//! Polynomials: positions subtract to their distance, and what is no polynomial stays a variable.

use gc_ir::{Binary, Builder, Operator, Polynomial, Scalar, Size, SizeId, Sizes};

/// A function over two of the signature's sizes.
fn grid() -> (Builder, Sizes, [SizeId; 2]) {
    let mut sizes = Sizes::default();
    let shape = [0, 1].map(|index| sizes.intern(Size::Input(index)));
    (Builder::over(&shape), sizes, shape)
}

#[test]
fn the_distance_to_a_neighbour_is_a_size() {
    let (mut builder, mut sizes, shape) = grid();
    let (own, one) = (builder.parameters(), builder.int(1));
    let moved = [builder.binary(Binary::Add, own[0], one), builder.binary(Binary::Sub, own[1], one)];
    let positions = [&own[..], &moved].map(|indices| builder.position(&sizes, indices, &shape));
    let [own, moved] = positions.map(|position| Polynomial::of(&builder, &sizes, position));
    assert_eq!(own.as_size(&mut sizes), None);
    assert_eq!((&moved - &own).as_size(&mut sizes), Some(sizes.apply_constant(Operator::Sub, shape[1], 1)));
}

#[test]
fn the_divisions_of_a_reshape_cancel_in_its_position() {
    let (mut builder, mut sizes, shape) = grid();
    let other = [shape[1], sizes.constant(1), shape[0]];
    let indices = builder.reshaped_indices(&sizes, &shape, &other);
    let own = builder.parameters().into_iter().map(Polynomial::var).collect::<Vec<_>>();
    let indices = indices.iter().map(|&index| Polynomial::of(&builder, &sizes, index)).collect::<Vec<_>>();
    assert_eq!(Polynomial::position(&sizes, &other, &indices), Polynomial::position(&sizes, &shape, &own));
}

#[test]
fn coefficients_wrap() {
    let (mut builder, sizes, _) = grid();
    let (index, factor) = (builder.parameters()[0], builder.int(1 << 32));
    let once = builder.binary(Binary::Mul, index, factor);
    let twice = builder.binary(Binary::Mul, once, factor);
    assert_eq!([once, twice].map(|var| Polynomial::of(&builder, &sizes, var).as_constant()), [None, Some(0)]);
}

/// A sum in `i8` wraps where the same sum of `i64`s would not.
#[test]
fn narrow_arithmetic_is_not_followed() {
    let (mut builder, sizes, _) = grid();
    let (narrow, one) = (builder.cast(builder.parameters()[0], Scalar::I8), builder.constant(Scalar::I8, 1));
    let sum = builder.binary(Binary::Add, narrow, one);
    let wide = builder.cast(sum, Scalar::I64);
    assert_eq!(Polynomial::of(&builder, &sizes, wide), Polynomial::var(wide));
}

/// Multiplied out, it would have 2^60 terms.
#[test]
fn repeated_squaring_stays_small() {
    let (mut builder, sizes, _) = grid();
    let own = builder.parameters();
    let sum = builder.binary(Binary::Add, own[0], own[1]);
    let power = (0..60).fold(sum, |power, _| builder.binary(Binary::Mul, power, power));
    assert!((1..=24).contains(&Polynomial::of(&builder, &sizes, power).terms().count()));
}
