//! Dates, decimals and strings in host memory.

use gc_plan::*;

fn bind(element: Element, digits: &[u8], columns: Vec<Column>) -> Result<Vec<i64>, String> {
    let (shape, extents) = (vec![columns[0].len()], vec![Extent { size: Some(0), plus: 0 }]);
    let input = Input { name: "x".into(), element, digits: digits.into(), extents, default: None };
    Signature { sizes: vec!["n".into()], inputs: vec![input], outputs: vec![] }
        .bind(&mut [Value { shape, columns }])
        .map_err(|error| error.to_string())
}

#[test]
fn a_decimals_leaves_compare_as_it_does() {
    let most = decimal::largest(decimal::MOST_DIGITS);
    let rising = [-most, -(1 << 63) - 1, -(1 << 63), -1, 0, (1 << 63) - 1, 1 << 63, 1 << 64, most];
    assert!(rising.map(decimal::split).is_sorted());
    assert_eq!(rising.map(decimal::split).map(decimal::join), rising);
    assert_eq!(
        rising.map(|unscaled| decimal::split(unscaled)[0] == 0),
        rising.map(|unscaled| i64::try_from(unscaled).is_ok())
    );
    assert_eq!([decimal::text(-5, 2), decimal::text(120, 0)], ["-0.05", "120"]);
}

#[test]
fn dates_are_read_strictly() {
    assert_eq!(
        [*date::RANGE.start(), 0, *date::RANGE.end()].map(date::text),
        ["0001-01-01", "1970-01-01", "9999-12-31"]
    );
    assert_eq!(date::parse(b"1970-02-01"), Some(31));
    for text in ["0000-12-31", "1900-02-29", "1970-1-01", "1970-01-+1", "1970/01/01"] {
        assert_eq!(date::parse(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn an_input_is_held_to_what_compiled_code_assumes() {
    let price = |unscaled, digits| {
        let columns = decimal::split(unscaled).map(|leaf| Column::from_slice(Scalar::I64, &[0, leaf]));
        bind(Element::Decimal(2), &[digits], columns.into())
    };
    assert!(price(-999, 3).is_ok() && price(1 << 64, 20).is_ok());
    assert_eq!(
        price(-1000, 3),
        Err("input `x` holds -10.00, which has more than the 3 digits that its type allows".into())
    );
    assert!(price(1 << 64, 19).is_err());

    let day = |days: i32| bind(Element::Date, &[], vec![Column::from_slice(Scalar::I32, &[days])]);
    assert!(day(*date::RANGE.end()).is_ok() && day(date::RANGE.end() + 1).is_err());

    let time = |time: i64| bind(Element::Timestamp, &[], vec![Column::from_slice(Scalar::I64, &[time])]);
    let (first, last) = timestamp::RANGE.into_inner();
    assert!(time(first).is_ok() && time(last).is_ok() && time(first - 1).is_err());
    assert!(time(last + 1).unwrap_err().contains("as microseconds since 1970 is outside the years 1 to 9999"));

    let word = |entry| {
        let mut columns = vec![Column::from_bits(Scalar::U32, [0]); 3];
        columns[0] = Column::from_bits(Scalar::U32, [entry]).with_dictionary(Dictionary::from_iter(["a", "b"]));
        bind(Element::Str, &[], columns)
    };
    assert!(word(1).is_ok() && word(2).is_err());
}

#[test]
fn rows_that_are_cut_join_again() {
    let element = Element::Str.optional();
    let strings = |shape: [usize; 2], is_null: &[u8], entries: &[u32], dictionary: &str| {
        let main = Column::from_slice(Scalar::U32, entries);
        let main = main.with_dictionary(Dictionary::from_iter(dictionary.split_whitespace()));
        let zeros = Column::zeroed(Scalar::U32, entries.len()).unwrap();
        Value {
            shape: shape.into(),
            columns: vec![Column::from_slice(Scalar::Bool, is_null), main, zeros.clone(), zeros],
        }
    };
    let whole = strings([3, 2], &[0, 0, 1, 0, 0, 0], &[4, 4, 0, 2, 1, 0], "a b c d e");
    assert_eq!(whole.rows(1..2), strings([1, 2], &[1, 0], &[0, 1], "a c"));

    let (mut joined, blank) = (strings([0, 0], &[], &[], ""), strings([1, 2], &[0; 2], &[0; 2], ""));
    for part in [&blank, &whole.rows(0..1), &whole.rows(1..1), &whole.rows(1..3), &blank] {
        joined.append(&element, part).unwrap();
    }
    assert!(joined.shape == [5, 2] && joined.holds(&element));
    assert_eq!(format!("{:?}", joined.columns[1]), r#"["", "", "e", "e", "", "c", "b", "a", "", ""]"#);
    assert_eq!((joined.columns[0].get(4), joined.columns[1].get(4)), (1, 0));
    assert!(joined.append(&element, &strings([1, 1], &[0], &[0], "")).is_err());
}

#[test]
fn timestamps_as_text() {
    for (written, printed) in [
        ("0001-01-01", "0001-01-01T00:00:00Z"),
        ("1969-12-31 23:59:59.5", "1969-12-31T23:59:59.500000Z"),
        ("2000-03-01T00:30+01:00", "2000-02-29T23:30:00Z"),
        ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
    ] {
        assert_eq!(timestamp::parse(written).map(timestamp::text).as_deref(), Some(printed));
    }
    for time in ["0", "08", "08:3", "8:30", "24:00", "23:59:60", "08:30:00.0000001", "08:30 PM", "00:00+00:01", "é"] {
        assert_eq!(timestamp::parse(&format!("0001-01-01 {time}")), None, "{time}");
    }
}
