//! The operators and built-ins of dates and timestamps.

use gc_frontend::checked::{BinaryOp, Builtin, Scalar, TimeUnit};
use gc_plan::timestamp::{self, DAY, HOUR, MINUTE, SECOND};
use gc_plan::{Element, date};

use crate::Fault;
use crate::item::Item;
use crate::number::Number;

/// `Add` or `Sub`, with a date or a timestamp on the left.
pub fn arithmetic(op: BinaryOp, a: &Item, b: &Item) -> Result<Item, Fault> {
    let by = || if op == BinaryOp::Add { b.int() } else { -b.int() };
    match (a, b) {
        (Item::Date(a), Item::Date(b)) => Ok(integer(a - b)),
        (Item::Timestamp(a), Item::Timestamp(b)) => Ok(integer(a - b)),
        _ => {
            let ((days, clock), unit) = (parts(a), if matches!(a, Item::Date(_)) { DAY } else { 1 });
            let moved = i128::from(timestamp::midnight(days) + clock) + by() * i128::from(unit);
            let moved = i64::try_from(moved).ok().filter(|moved| timestamp::RANGE.contains(moved));
            moved.map(|moved| like(a, timestamp::parts(moved))).ok_or_else(|| overflow(a))
        }
    }
}

/// A built-in that takes or gives a date or a timestamp.
pub fn builtin(f: Builtin, arguments: &[Item]) -> Result<Item, Fault> {
    if let [year, month, day] = arguments {
        let [year, month, day] = [year, month, day].map(Item::int);
        return from_parts(year, month, day).map(Item::Date).ok_or(Fault::NoSuchDate { year, month, day });
    }
    let time = &arguments[0];
    let (days, clock) = parts(time);
    let (year, month, day) = date::parts(days);
    // 1970-01-01 was a Thursday.
    let weekday = (days + 3).rem_euclid(7);
    Ok(match f {
        Builtin::Year => integer(year),
        Builtin::Month => integer(month),
        Builtin::Day => integer(day),
        Builtin::Weekday => integer(weekday),
        Builtin::Hour => integer(clock / HOUR),
        Builtin::Minute => integer(clock % HOUR / MINUTE),
        Builtin::Second => integer(clock % MINUTE / SECOND),
        Builtin::Date => Item::Date(days),
        Builtin::Timestamp => Item::Timestamp(timestamp::midnight(days)),
        Builtin::AddMonths => {
            let months = i128::from(year) * 12 + i128::from(month - 1) + arguments[1].int();
            let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
            let moved = (1..=day).rev().find_map(|day| from_parts(year, month, day.into()));
            like(time, (moved.ok_or_else(|| overflow(time))?, clock))
        }
        Builtin::DateTrunc(TimeUnit::Week) => like(time, (days - weekday, 0)),
        Builtin::DateTrunc(unit) if let Some(length) = unit.microseconds() => {
            like(time, (days, clock - clock % length))
        }
        Builtin::DateTrunc(unit) if let Some(months) = unit.months() => {
            let first = date::from_parts(year, month - (month - 1) % months, 1).expect("each month has a first day");
            like(time, (first, 0))
        }
        _ => unreachable!("`{f}` is not for times"),
    })
}

fn integer(value: impl Into<i128>) -> Item {
    Number::wrapped(Scalar::I64, value.into()).into()
}

fn from_parts(year: i128, month: i128, day: i128) -> Option<i32> {
    date::from_parts(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)
}

/// The date, and the microseconds since its midnight.
fn parts(time: &Item) -> (i32, i64) {
    match *time {
        Item::Date(days) => (days, 0),
        Item::Timestamp(microseconds) => timestamp::parts(microseconds),
        _ => unreachable!("the graph was checked: this is a date or a timestamp"),
    }
}

/// A value of the same type as `time`, from its [`parts`].
fn like(time: &Item, (days, clock): (i32, i64)) -> Item {
    if matches!(time, Item::Date(_)) { Item::Date(days) } else { Item::Timestamp(timestamp::midnight(days) + clock) }
}

fn overflow(time: &Item) -> Fault {
    Fault::TimeOverflow(if matches!(time, Item::Date(_)) { Element::Date } else { Element::Timestamp })
}
