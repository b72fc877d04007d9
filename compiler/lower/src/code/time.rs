//! The arithmetic of dates, which are `i32` days since 1970-01-01, and of timestamps, which are `i64` microseconds.
//!
//! The calendar counts from March of the year 0, so that a leap day is the last of its year (Neri and Schneider,
//! "Euclidean affine functions and their application to calendar algorithms", 2022).

use gc_frontend::checked::{Builtin, Element, TimeUnit};
use gc_ir::{Binary, Compare, Scalar, Var};
use gc_plan::timestamp::{DAY, HOUR, MINUTE, SECOND};

use super::Coder;
use crate::analysis::ranges::{DATES, TIMESTAMPS, ValueRange};
use crate::emit::{number, text};

/// The days from 0000-03-01 to 1970-01-01.
const SINCE_MARCH: i64 = 719_468;
/// The months from January 0001 to December 9999.
const ALL_MONTHS: ValueRange = ValueRange::between(10, 9999 * 12 + 9);
const CENTURIES: Periods = Periods { count: 4, days: 146_097, lead: 3 };
const YEARS: Periods = Periods { count: 4, days: 1_461, lead: 3 };
const MONTHS: Periods = Periods { count: 5, days: 153, lead: 2 };

/// A cycle of `count` periods that differ by at most one day, and take `days` in all.
struct Periods {
    count: i64,
    days: i64,
    /// Decides which of the periods are the longer ones.
    lead: i64,
}

/// A date as `u32`s that each count from 0, in years that start in March.
struct Calendar {
    year: Var,
    month: Var,
    day: Var,
}

impl Coder<'_, '_> {
    /// `Add` or `Sub` of a date's days or a timestamp's microseconds, of any integer type, checked.
    pub(super) fn move_time(&mut self, binary: Binary, ty: &Element, time: Var, by: Var) -> Var {
        // A result that wraps is as far out of range as the true one.
        let (time, by) = (self.as_i64(time), self.saturated(by));
        let moved = self.ir.binary(binary, time, by);
        let is_valid = self.is_within(moved, if *ty == Element::Date { DATES } else { TIMESTAMPS });
        self.or_out_of_range(is_valid, ty, |coder| coder.ir.cast(moved, ty.leaves()[0]))
    }

    /// A built-in that takes or gives a date or a timestamp.
    pub(super) fn of_times(&mut self, builtin: Builtin, arguments: &[Var], result: &Element) -> Var {
        let a = arguments[0];
        let value = match (builtin, arguments) {
            (Builtin::Year | Builtin::Month | Builtin::Day, _) => self.date_part(builtin, a),
            (Builtin::Weekday, _) => self.weekday(a),
            (Builtin::Hour, _) => self.time_part(a, HOUR, DAY),
            (Builtin::Minute, _) => self.time_part(a, MINUTE, HOUR),
            (Builtin::Second, _) => self.time_part(a, SECOND, MINUTE),
            (Builtin::Date, &[year, month, day]) => self.date_from_parts([year, month, day]),
            (Builtin::Date, _) => self.date_of(a),
            (Builtin::Timestamp, _) => self.midnight(a),
            (Builtin::AddMonths, _) => self.add_months(result, a, arguments[1]),
            (Builtin::DateTrunc(unit), _) => self.truncate(result, a, unit),
            _ => unreachable!("`{builtin}` is not for times"),
        };
        self.ir.cast(value, result.leaves()[0])
    }

    fn date_part(&mut self, part: Builtin, date: Var) -> Var {
        let Calendar { year, month, day } = self.calendar(date);
        match part {
            Builtin::Year => {
                let next_year = self.with(Binary::Div, month, 10);
                self.add(year, next_year)
            }
            Builtin::Month => {
                let since_january = self.offset(month, 2);
                let since_january = self.with(Binary::Rem, since_january, 12);
                self.offset(since_january, 1)
            }
            _ => self.offset(day, 1),
        }
    }

    /// As an `i32`. The first date is a Monday.
    fn weekday(&mut self, date: Var) -> Var {
        let days = self.since_first(date, DATES, Scalar::U32);
        let weekday = self.with(Binary::Rem, days, 7);
        self.ir.cast(weekday, Scalar::I32)
    }

    /// The whole `unit`s since the start of the `whole` that a timestamp lies in.
    fn time_part(&mut self, timestamp: Var, unit: i64, whole: i64) -> Var {
        let rest = self.time_within(timestamp, whole);
        self.with(Binary::Div, rest, unit)
    }

    /// The microseconds since the start of the `unit` that a timestamp lies in, as a `u64`.
    fn time_within(&mut self, timestamp: Var, unit: i64) -> Var {
        let microseconds = self.since_first(timestamp, TIMESTAMPS, Scalar::U64);
        self.with(Binary::Rem, microseconds, unit)
    }

    fn date_of(&mut self, timestamp: Var) -> Var {
        let microseconds = self.since_first(timestamp, TIMESTAMPS, Scalar::U64);
        let days = self.with(Binary::Div, microseconds, DAY);
        let days = self.ir.cast(days, Scalar::I32);
        self.offset(days, DATES.least as i64)
    }

    fn midnight(&mut self, date: Var) -> Var {
        let days = self.as_i64(date);
        self.with(Binary::Mul, days, DAY)
    }

    fn date_from_parts(&mut self, parts: [Var; 3]) -> Var {
        let [year, month, day] = parts.map(|part| self.saturated(part));
        let months = self.with(Binary::Mul, year, 12);
        let months = self.add(months, month);
        let months = self.offset(months, -3);
        let (first, length) = self.month_span(months);
        let tests = [
            self.is_within(year, ValueRange::between(1, 9999)),
            self.is_within(month, ValueRange::between(1, 12)),
            self.is_within(day, ValueRange::between(1, i64::MAX.into())),
            self.ir.compare(Compare::LessOrEqual, day, length),
        ];
        let (is_valid, values) = (self.all(&tests), parts.map(|part| self.as_i64(part)));
        let [y, m, d] = parts.map(|part| number(self.ir.ty(part)));
        let message = [text("date("), y, text(", "), m, text(", "), d, text(") is no day of the years 1 to 9999")];
        self.or_fail(is_valid, message, &values, |coder| {
            let after = coder.add(first, day);
            vec![coder.offset(after, -1)]
        })[0]
    }

    fn add_months(&mut self, ty: &Element, time: Var, count: Var) -> Var {
        let date = if *ty == Element::Date { time } else { self.date_of(time) };
        let calendar = self.calendar(date);
        let months = self.months(&calendar);
        let (months, count, day) = (self.as_i64(months), self.saturated(count), self.as_i64(calendar.day));
        let moved = self.add(months, count);
        let is_valid = self.is_within(moved, ALL_MONTHS);
        self.or_out_of_range(is_valid, ty, |coder| {
            let (first, length) = coder.month_span(moved);
            let last = coder.offset(length, -1);
            let day = coder.ir.binary(Binary::Min, day, last);
            let date = coder.add(first, day);
            if *ty == Element::Date {
                return date;
            }
            let (midnight, clock) = (coder.midnight(date), coder.time_within(time, DAY));
            let clock = coder.as_i64(clock);
            coder.add(midnight, clock)
        })
    }

    fn truncate(&mut self, ty: &Element, time: Var, unit: TimeUnit) -> Var {
        match (ty, unit.months(), unit.microseconds()) {
            (Element::Date, Some(count), _) => {
                let calendar = self.calendar(time);
                let months = self.months(&calendar);
                let since_january = self.offset(months, 2);
                let extra = self.with(Binary::Rem, since_january, count.into());
                let months = self.subtract(months, extra);
                self.first_of_month(months)
            }
            (Element::Date, ..) if unit == TimeUnit::Week => {
                let weekday = self.weekday(time);
                self.subtract(time, weekday)
            }
            (Element::Date, ..) => time,
            // Weeks, like the shorter units, start at the first timestamp.
            (_, _, Some(length)) => {
                let extra = self.time_within(time, length);
                let extra = self.as_i64(extra);
                self.subtract(time, extra)
            }
            _ => {
                let date = self.date_of(time);
                let first = self.truncate(&Element::Date, date, unit);
                self.midnight(first)
            }
        }
    }

    fn calendar(&mut self, date: Var) -> Calendar {
        let days = self.offset(date, SINCE_MARCH);
        let days = self.ir.cast(days, Scalar::U32);
        let (centuries, days) = self.periods(days, CENTURIES);
        let (years, days) = self.periods(days, YEARS);
        let (month, day) = self.periods(days, MONTHS);
        let hundreds = self.with(Binary::Mul, centuries, 100);
        Calendar { year: self.add(hundreds, years), month, day }
    }

    /// The whole periods in some days, and the days that are left.
    fn periods(&mut self, days: Var, Periods { count, days: length, lead }: Periods) -> (Var, Var) {
        let scaled = self.with(Binary::Mul, days, count);
        let scaled = self.offset(scaled, lead);
        let rest = self.with(Binary::Rem, scaled, length);
        (self.with(Binary::Div, scaled, length), self.with(Binary::Div, rest, count))
    }

    /// The days in some whole periods: the inverse of [`periods`](Self::periods).
    fn days_in(&mut self, periods: Var, Periods { count, days: length, lead }: Periods) -> Var {
        let scaled = self.with(Binary::Mul, periods, length);
        let scaled = self.offset(scaled, count - 1 - lead);
        self.with(Binary::Div, scaled, count)
    }

    /// The whole months since March of the year 0.
    fn months(&mut self, calendar: &Calendar) -> Var {
        let of_years = self.with(Binary::Mul, calendar.year, 12);
        self.add(of_years, calendar.month)
    }

    /// The date on which one of those [`months`](Self::months) starts, as an `i64`.
    fn first_of_month(&mut self, months: Var) -> Var {
        let months = self.ir.cast(months, Scalar::U32);
        let (years, month) = (self.with(Binary::Div, months, 12), self.with(Binary::Rem, months, 12));
        let (centuries, years) = (self.with(Binary::Div, years, 100), self.with(Binary::Rem, years, 100));
        let days = [self.days_in(centuries, CENTURIES), self.days_in(years, YEARS), self.days_in(month, MONTHS)];
        let days = days[1..].iter().fold(days[0], |sum, &days| self.add(sum, days));
        let days = self.as_i64(days);
        self.offset(days, -SINCE_MARCH)
    }

    /// A month's first date and its number of days.
    fn month_span(&mut self, months: Var) -> (Var, Var) {
        let next = self.offset(months, 1);
        let (first, next) = (self.first_of_month(months), self.first_of_month(next));
        (first, self.subtract(next, first))
    }

    /// How far a value is past the start of a range. It is unsigned, so that a division rounds it down.
    fn since_first(&mut self, value: Var, range: ValueRange, unsigned: Scalar) -> Var {
        let distance = self.offset(value, -range.least as i64);
        self.ir.cast(distance, unsigned)
    }

    /// Whether an `i64` lies in a range.
    fn is_within(&mut self, value: Var, range: ValueRange) -> Var {
        let distance = self.since_first(value, range, Scalar::U64);
        match self.known(value).lies_within(range) {
            true => self.ir.boolean(true),
            false => self.compare_with(Compare::LessOrEqual, distance, (range.most - range.least) as i64),
        }
    }

    fn or_out_of_range(&mut self, is_valid: Var, ty: &Element, value: impl FnOnce(&mut Self) -> Var) -> Var {
        let message = [text(format!("a {ty} is out of range: the years are 1 to 9999"))];
        self.or_fail(is_valid, message, &[], |coder| vec![value(coder)])[0]
    }
}
