//! A `timestamp` is a number of microseconds since 1970-01-01 00:00 in UTC. Every day has 86,400 seconds.

use std::ops::RangeInclusive;

use chrono::DateTime;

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

/// Reads RFC 3339, with a `T` or a space. The offset, the seconds or the whole time of day may be left out, and are then
/// 0. A leap second or a part of a microsecond is refused.
pub fn parse(text: &str) -> Option<i64> {
    let (day, time) = text.split_at_checked("1998-12-01".len())?;
    let (clock, offset) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let zeros = match clock.len() {
        0 => "T00:00:00",
        6 => ":00",
        _ => "",
    };
    let offset = if offset.is_empty() { "Z" } else { offset };
    let instant = DateTime::parse_from_rfc3339(&format!("{day}{clock}{zeros}{offset}")).ok()?;
    let nanoseconds = instant.timestamp_subsec_nanos();
    let is_exact = nanoseconds % 1_000 == 0 && nanoseconds < 1_000_000_000;
    Some(instant.timestamp_micros()).filter(|microseconds| is_exact && RANGE.contains(microseconds))
}

/// As RFC 3339 has it: `1998-12-01T08:30:00Z`, or `1998-12-01T08:30:00.250000Z` within a second.
pub fn text(microseconds: i64) -> String {
    let (days, time) = parts(microseconds);
    let (hour, minute, second) = (time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND);
    let fraction = if time % SECOND == 0 { String::new() } else { format!(".{:06}", time % SECOND) };
    format!("{}T{hour:02}:{minute:02}:{second:02}{fraction}Z", date::text(days))
}
