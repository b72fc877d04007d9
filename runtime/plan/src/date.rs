//! Converts a `date`, which is stored as a number of days since 1970-01-01, to and from its year, month and day and its
//! `YYYY-MM-DD` text.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};

/// From 0001-01-01 to 9999-12-31.
pub const RANGE: RangeInclusive<i32> = -719_162..=2_932_896;

/// The day number of 1970-01-01 in `chrono`'s count, in which 0001-01-01 is day 1.
const EPOCH: i32 = 1 - *RANGE.start();

/// `None` if there is no such day in the years 1 to 9999.
#[inline]
pub fn from_parts(year: i32, month: u32, day: u32) -> Option<i32> {
    let days = NaiveDate::from_ymd_opt(year, month, day)?.num_days_from_ce() - EPOCH;
    RANGE.contains(&days).then_some(days)
}

/// The year, month and day of a date in [`RANGE`].
pub fn parts(days: i32) -> (i32, u32, u32) {
    let date = NaiveDate::from_num_days_from_ce_opt(days + EPOCH).expect("a date is within its range");
    (date.year(), date.month(), date.day())
}

/// Reads exactly `YYYY-MM-DD`.
#[inline]
pub fn parse(text: &[u8]) -> Option<i32> {
    let number = |digits: &[u8]| digits.iter().try_fold(0, |n, &digit| Some(10 * n + char::from(digit).to_digit(10)?));
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    from_parts(number(&text[..4])? as i32, number(&text[5..7])?, number(&text[8..])?)
}

pub fn text(days: i32) -> String {
    let (year, month, day) = parts(days);
    format!("{year:04}-{month:02}-{day:02}")
}
