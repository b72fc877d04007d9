//! Parses dates as people and spreadsheets write them (`2024/3/1`, `01.03.2024`, `1 Mar 2024`, `March 1, 2024`), and
//! ISO 8601 times. A date that could be read in two ways is an error, never a guess.

use chrono::{DateTime, Month, NaiveDateTime};
use gc_plan::date;

use super::CellError;
use crate::number::excerpt;

/// Whether the day or the month comes first in a date such as `01/03/2024`.
#[derive(Clone, Copy, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// The order that a field proves, by being a valid date in only one of the two.
    pub fn proved_by(field: &str) -> Option<Self> {
        match [Self::DayFirst, Self::MonthFirst].map(|order| order.days(field)) {
            [Some(_), None] => Some(Self::DayFirst),
            [None, Some(_)] => Some(Self::MonthFirst),
            _ => None,
        }
    }

    /// Parses a date in this order. The year must have four digits, and any time must be midnight in its own zone.
    fn days(self, field: &str) -> Option<i32> {
        let field = match field.find(':') {
            Some(colon) => {
                let (date, time) = field.split_at(field[..colon].rfind([' ', 'T'])?);
                let (clock, offset) = time[1..].split_once(['+', '-', 'Z']).unwrap_or((&time[1..], ""));
                let is_midnight = clock.chars().all(|c| "0:.".contains(c));
                (is_midnight && offset.chars().all(|c| c.is_ascii_digit() || c == ':')).then_some(date)?
            }
            None => field,
        };
        let parts: Vec<_> = field.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty()).collect();
        let name = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
        let [year, month, day] = match parts[..] {
            _ if field.starts_with('-') => return None,
            [all] if all.len() == 8 && all.is_ascii() => [&all[..4], &all[4..6], &all[6..]],
            [year, month, day] if year.len() == 4 && name(year).is_none() => [year, month, day],
            [day, month, year] if name(month).is_some() => [year, month, day],
            [month, day, year] if name(month).is_some() || self == Self::MonthFirst => [year, month, day],
            [day, month, year] => [year, month, day],
            _ => return None,
        };
        let year = Some(year).filter(|year| year.len() == 4)?.parse().ok()?;
        date::from_parts(year, name(month).or_else(|| month.parse().ok())?, day.parse().ok()?)
    }
}

/// Parses a date to days since 1970. If the order is not known, the field must not depend on it.
pub fn days(field: &str, order: Option<DateOrder>) -> Result<i32, CellError> {
    if let Some(days) = date::parse(field.as_bytes()) {
        return Ok(days);
    }
    // Locales that write dates with points put the day first.
    let order =
        order.or_else(|| (field.matches('.').count() == 2 && !field.contains('/')).then_some(DateOrder::DayFirst));
    match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|either| order.unwrap_or(either).days(field)) {
        [Some(one), Some(other)] if one != other => Err(CellError::DateOrder(excerpt(field))),
        [one, other] => one.or(other).ok_or_else(|| CellError::NotADate(excerpt(field))),
    }
}

/// The microseconds since 1970 of a time as ISO 8601 writes it. With no zone, it is in UTC.
pub fn timestamp(field: &str) -> Option<i64> {
    let field = field.replacen(' ', "T", 1);
    let time = DateTime::parse_from_rfc3339(&field).map(|time| time.naive_utc());
    let time = time.or_else(|_| field.parse::<NaiveDateTime>()).ok()?.and_utc();
    time.timestamp_subsec_nanos().is_multiple_of(1000).then(|| time.timestamp_micros())
}
