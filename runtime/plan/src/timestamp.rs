//! A `timestamp` is a number of microseconds since 1970-01-01 00:00 in UTC. Every day has 86,400 seconds.

use std::ops::RangeInclusive;

use crate::date;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// Every microsecond of the days in [`date::RANGE`].
pub const RANGE: RangeInclusive<i64> = midnight(*date::RANGE.start())..=midnight(*date::RANGE.end()) + DAY - 1;

/// The start of a date.
pub const fn midnight(days: i32) -> i64 {
    days as i64 * DAY
}

/// The date of a timestamp in [`RANGE`], and the microseconds since its midnight.
pub fn parts(microseconds: i64) -> (i32, i64) {
    (microseconds.div_euclid(DAY) as i32, microseconds.rem_euclid(DAY))
}

/// As RFC 3339 has it: `1998-12-01T08:30:00Z`, or `1998-12-01T08:30:00.250000Z` within a second.
pub fn text(microseconds: i64) -> String {
    let (days, time) = parts(microseconds);
    let (hour, minute, second) = (time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND);
    let fraction = if time % SECOND == 0 { String::new() } else { format!(".{:06}", time % SECOND) };
    format!("{}T{hour:02}:{minute:02}:{second:02}{fraction}Z", date::text(days))
}
