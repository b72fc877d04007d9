//! A `decimal(s)` is an integer, its value times 10^s: the unscaled value.

/// The digits of a computed value, which is also the largest scale.
pub const MOST_DIGITS: u8 = 38;

/// The digits of an input that declares none.
pub const DEFAULT_DIGITS: u8 = 18;

/// The largest unscaled value of so many digits.
pub const fn largest(digits: u8) -> i128 {
    10i128.pow(digits as u32) - 1
}

/// The leaves `[high, low]`. As `low` is signed, `high` is 0 for all that fits an `i64`, and the leaves compare in order.
#[inline]
pub fn split(unscaled: i128) -> [i64; 2] {
    let low = unscaled as i64;
    [(unscaled.wrapping_sub(low.into()) >> 64) as i64, low]
}

#[inline]
pub fn join([high, low]: [i64; 2]) -> i128 {
    (i128::from(high) << 64).wrapping_add(low.into())
}

/// Writes all the digits after the point, as in `-0.50`.
pub fn text(unscaled: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}
