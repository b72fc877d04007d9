//! Parses timestamps, times of day and durations to microseconds. Digits past the microsecond are cut off.

use gc_plan::date;
use gc_plan::timestamp::{self, DAY, HOUR, MINUTE, SECOND};

use super::CellError;
use super::dates::{self, ProvedOrder};
use crate::number::excerpt;

/// Splits a timestamp into its date and its time, if it has one.
pub fn split(field: &str) -> (&str, Option<&str>) {
    let gap = field.find(':').and_then(|colon| field[..colon].rfind([' ', 'T', 't']));
    gap.map_or((field, None), |gap| (&field[..gap], Some(&field[gap + 1..])))
}

/// Parses a date with perhaps a time and a zone, to microseconds since 1970. With no zone, it is in UTC.
pub fn timestamp(field: &str, order: ProvedOrder) -> Result<i64, CellError> {
    let (date, time) = split(field);
    if time.is_none() && field.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(CellError::UnknownUnit(excerpt(field)));
    }
    let days = dates::without_time(date, order)?;
    days.and_then(|days| time.map_or(Some(timestamp::midnight(days)), |time| instant(days, time)))
        .ok_or_else(|| CellError::NotATime(excerpt(field)))
}

/// A fast path for the commonest timestamps, which start as `1998-12-01 ` or `1998-12-01T`.
pub fn iso_timestamp(field: &[u8]) -> Option<i64> {
    let (day, [b' ' | b'T', time @ ..]) = field.split_at_checked("1998-12-01".len())? else { return None };
    instant(date::parse(day)?, str::from_utf8(time).ok()?)
}

/// A day's instant at a time, which may have a zone.
fn instant(days: i32, time: &str) -> Option<i64> {
    let (clock, zone) = time_of_day(time)?;
    let offset = if zone.is_empty() { 0 } else { offset(zone)? };
    Some(timestamp::midnight(days) + clock - offset).filter(|instant| timestamp::RANGE.contains(instant))
}

/// The microseconds of a timestamp, a time of day or a duration. It is `None` for text that resembles none of them.
pub fn microseconds(field: &str, order: ProvedOrder) -> Option<Result<i64, CellError>> {
    let of_day = || time_of_day(field).filter(|(_, zone)| zone.is_empty()).map(|(clock, _)| clock);
    if let Some(microseconds) = duration(field).or_else(of_day) {
        return Some(Ok(microseconds));
    }
    let has_clock = field.split_once(':').is_some_and(|(hours, _)| hours.ends_with(|c: char| c.is_ascii_digit()));
    let has_date = || field.split_once([' ', 'T']).is_some_and(|(date, _)| dates::days(date, order).is_ok());
    let has_months = || number(field).is_some_and(|(_, unit)| unit.starts_with(" mon") || unit.starts_with(" year"));
    match timestamp(field, order) {
        Err(CellError::UnknownUnit(_)) => None,
        Err(CellError::NotATime(_)) if has_months() => Some(Err(CellError::Months)),
        Err(CellError::NotATime(_)) if !has_clock && !has_date() => None,
        outcome => Some(outcome),
    }
}

pub fn is_midnight(time: &str) -> bool {
    time_of_day(time).is_some_and(|(clock, zone)| clock == 0 && offset(zone).is_some())
}

/// The leading digits as a number, and the text after them.
fn number(text: &str) -> Option<(i64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// The microseconds of any fraction of a second at the start, and the text after it.
fn fraction(text: &str) -> (i64, &str) {
    let Some(rest) = text.strip_prefix(['.', ',']) else { return (0, text) };
    let (digits, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    (digits.bytes().chain([b'0'; 6]).take(6).fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0')), rest)
}

/// Parses `H:MM`, `H:MM:SS` or `H:MM:SS.fff`, with any number of hours. Also gives the text after it.
fn clock(text: &str) -> Option<(i64, &str)> {
    fn sixtieths(text: &str) -> Option<(i64, &str)> {
        number(text.strip_prefix(':')?).filter(|(count, rest)| *count < 60 && rest.len() + ":00".len() == text.len())
    }
    let (hours, rest) = number(text)?;
    let (minutes, rest) = sixtieths(rest)?;
    let (seconds, (part, rest)) = sixtieths(rest).map_or((0, (0, rest)), |(seconds, rest)| (seconds, fraction(rest)));
    Some((hours.checked_mul(HOUR)?.checked_add(minutes * MINUTE + seconds * SECOND + part)?, rest))
}

/// Parses a clock of 24 hours, or of 12 with `AM` or `PM`. Also gives the text after it.
fn time_of_day(text: &str) -> Option<(i64, &str)> {
    let (time, rest) = clock(text)?;
    let rest = rest.trim_start();
    match ["am", "pm"].iter().position(|half| rest.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(half))) {
        Some(half) => {
            (time < 13 * HOUR).then(|| (time % (12 * HOUR) + half as i64 * 12 * HOUR, rest[2..].trim_start()))
        }
        None => (time <= DAY).then_some((time, rest)),
    }
}

/// How far a zone such as `Z`, `UTC`, `+02`, `-0230` or `GMT+05:30` is ahead of UTC.
fn offset(zone: &str) -> Option<i64> {
    let zone = ["Z", "z", "UTC", "GMT"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    // Java and Go add the zone's name after its offset.
    let zone = zone.split(['[', ' ']).next().filter(|offset| !offset.is_empty()).unwrap_or(zone);
    let Some(size) = zone.strip_prefix(['+', '-']) else { return zone.is_empty().then_some(0) };
    let size = match (clock(size), number(size)?, size.len()) {
        (Some((time, "")), ..) => time,
        (_, (hours, ""), 1 | 2) => hours * HOUR,
        (_, (both, ""), 4) if both % 100 < 60 => both / 100 * HOUR + both % 100 * MINUTE,
        _ => return None,
    };
    (size < DAY).then_some(if zone.starts_with('-') { -size } else { size })
}

/// Parses `26:03:04`, `1 day 02:03:04`, `-1 days +23:00:00`, or ISO 8601's `P1DT2H3M4.5S`.
fn duration(text: &str) -> Option<i64> {
    fn signed(text: &str) -> (i64, &str) {
        (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['+', '-']).unwrap_or(text))
    }
    let (sign, unsigned) = signed(text);
    if let Some(period) = unsigned.strip_prefix('P').filter(|period| period.len() > 1) {
        let (days, time) = period.split_once('T').unwrap_or((period, ""));
        let mut total = 0i64;
        for (part, units) in
            [(days, &[("W", 7 * DAY), ("D", DAY)][..]), (time, &[("H", HOUR), ("M", MINUTE), ("S", SECOND)])]
        {
            for term in part.split_inclusive(char::is_alphabetic) {
                let (count, rest) = number(term)?;
                let (part, name) = if rest.ends_with('S') { fraction(rest) } else { (0, rest) };
                let unit = units.iter().find(|(known, _)| *known == name)?.1;
                total = total.checked_add(count.checked_mul(unit)?.checked_add(part)?)?;
            }
        }
        return Some(sign * total);
    }
    let (days, time) = match number(unsigned)? {
        (days, rest) if let Some(rest) = rest.strip_prefix(" day") => {
            (sign * days, rest.trim_start_matches(['s', ',', ' ']))
        }
        _ => (0, text),
    };
    let (sign, unsigned) = signed(time);
    let time = if time.is_empty() { 0 } else { clock(unsigned).filter(|(_, rest)| rest.is_empty())?.0 };
    days.checked_mul(DAY)?.checked_add(sign * time)
}
