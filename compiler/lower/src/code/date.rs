//! The arithmetic of dates, which are `i32` days since 1970-01-01.

use gc_frontend::checked::Builtin;
use gc_ir::{Binary, Compare, Scalar, Var};

use super::Coder;
use crate::analysis::ranges::DATES;
use crate::emit::text;

/// The days from 0000-03-01 to 1970-01-01.
const SINCE_MARCH: i64 = 719_468;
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

impl Coder<'_, '_> {
    /// `Add` or `Sub` of days of any integer type, checked.
    pub(super) fn move_date(&mut self, binary: Binary, date: Var, days: Var) -> Var {
        // A result that wraps is as far out of range as the true one.
        let (date, days) = (self.as_i64(date), self.saturated(days));
        let moved = self.ir.binary(binary, date, days);
        let since_first = self.offset(moved, -DATES.least as i64);
        let since_first = self.ir.cast(since_first, Scalar::U64);
        let is_date = match self.known(moved).lies_within(DATES) {
            true => self.ir.boolean(true),
            false => self.compare_with(Compare::LessOrEqual, since_first, (DATES.most - DATES.least) as i64),
        };
        let message = [text("a date is out of range: the years are 1 to 9999")];
        self.or_fail(is_date, message, &[], |coder| vec![coder.ir.cast(moved, Scalar::I32)])[0]
    }

    /// `Year`, `Month` or `Day`. It counts in years that start in March, so that a leap day is the last of its year
    /// (Neri and Schneider, "Euclidean affine functions and their application to calendar algorithms", 2022).
    pub(super) fn date_part(&mut self, part: Builtin, date: Var) -> Var {
        let days = self.offset(date, SINCE_MARCH);
        let days = self.ir.cast(days, Scalar::U32);
        let (centuries, days) = self.periods(days, CENTURIES);
        let (years, days) = self.periods(days, YEARS);
        let (months, days) = self.periods(days, MONTHS);
        let next_year = self.with(Binary::Div, months, 10);
        let value = match part {
            Builtin::Year => {
                let hundreds = self.with(Binary::Mul, centuries, 100);
                let year = self.add(hundreds, years);
                self.add(year, next_year)
            }
            Builtin::Month => {
                let since_january = self.offset(months, 2);
                let since_january = self.with(Binary::Rem, since_january, 12);
                self.offset(since_january, 1)
            }
            _ => self.offset(days, 1),
        };
        self.as_i64(value)
    }

    /// The whole periods in some days, and the days that are left.
    fn periods(&mut self, days: Var, Periods { count, days: length, lead }: Periods) -> (Var, Var) {
        let scaled = self.with(Binary::Mul, days, count);
        let scaled = self.offset(scaled, lead);
        let rest = self.with(Binary::Rem, scaled, length);
        (self.with(Binary::Div, scaled, length), self.with(Binary::Div, rest, count))
    }
}
