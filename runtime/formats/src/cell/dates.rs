//! Parses dates as people and spreadsheets write them: `2024/3/1`, `01.03.2024`, `1 Mar 2024`, `March 1, 2024`. A date
//! that could be read in two ways is an error, never a guess.

use chrono::Month;
use gc_plan::date;

use super::{CellError, times};
use crate::number::excerpt;

/// Whether the day or the month comes first in a date such as `01/03/2024`.
#[derive(Clone, Copy, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Gives the order that the other dates of a column prove. It may read far, so it is called only if the order matters.
pub type ProvedOrder<'a> = &'a dyn Fn() -> Option<DateOrder>;

impl DateOrder {
    /// The order that a date or a timestamp proves, by being valid in only one of the two.
    pub fn proved_by(field: &str) -> Option<Self> {
        match Self::both(times::split(field).0) {
            [Some(_), None] => Some(Self::DayFirst),
            [None, Some(_)] => Some(Self::MonthFirst),
            _ => None,
        }
    }

    /// A date's days since 1970 with the day first, and with the month first. The year must have four digits.
    fn both(field: &str) -> [Option<i32>; 2] {
        let parts: Vec<_> = field.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty()).collect();
        let name = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
        [Self::DayFirst, Self::MonthFirst].map(|order| {
            let [year, month, day] = match parts[..] {
                _ if field.starts_with('-') => return None,
                [all] if all.len() == 8 && all.is_ascii() => [&all[..4], &all[4..6], &all[6..]],
                [year, month, day] if year.len() == 4 && name(year).is_none() => [year, month, day],
                [day, month, year] if name(month).is_some() => [year, month, day],
                [month, day, year] if name(month).is_some() || order == Self::MonthFirst => [year, month, day],
                [day, month, year] => [year, month, day],
                _ => return None,
            };
            let year = Some(year).filter(|year| year.len() == 4)?.parse().ok()?;
            date::from_parts(year, name(month).or_else(|| month.parse().ok())?, day.parse().ok()?)
        })
    }
}

/// Parses a date to days since 1970. Any time after it must be midnight in its own zone.
pub fn days(field: &str, order: ProvedOrder) -> Result<i32, CellError> {
    let (date, time) = times::split(field);
    let days = without_time(date, order)?.ok_or_else(|| CellError::NotADate(excerpt(field)))?;
    if time.is_none_or(times::is_midnight) { Ok(days) } else { Err(CellError::NotMidnight(excerpt(field))) }
}

/// Gives `None` for text that is no date.
pub(super) fn without_time(date: &str, order: ProvedOrder) -> Result<Option<i32>, CellError> {
    if let Some(days) = date::parse(date.as_bytes()) {
        return Ok(Some(days));
    }
    let [day_first, month_first] = DateOrder::both(date);
    if day_first == month_first {
        return Ok(day_first);
    }
    Ok(match order() {
        Some(DateOrder::DayFirst) => day_first,
        Some(DateOrder::MonthFirst) => month_first,
        // Locales that write dates with points put the day first.
        None if date.matches('.').count() == 2 && !date.contains('/') => day_first,
        None if day_first.is_some() && month_first.is_some() => return Err(CellError::DateOrder(excerpt(date))),
        None => day_first.or(month_first),
    })
}
