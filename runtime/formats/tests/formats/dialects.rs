//! How other programs spell names, times, quotes, nulls and text.

use gc_plan::Element::{Date, Str, Timestamp};

use crate::batches::shown;
use crate::folders::folder_with;
use crate::tables::{number, table};
use crate::text_rows::rows;
use crate::*;

/// The value of `t.csv` as JSON or the cause of its error, and the notes.
fn read_with(bytes: &[u8], input: &Input, nulls: &[String], encoding: Option<&str>) -> (String, String) {
    let (folder, report) = (folder_with(&[("t.csv", bytes)]), Report::default());
    let encoding = encoding.map(|label| label.parse().unwrap());
    let value = gc_formats::read(
        &folder.path().join("t.csv"),
        Request { nulls, encoding, ..request(input, &[true; 8], &report) },
    );
    (value.map_or_else(|error| error.cause.to_string(), |value| shown(input, &value)), report.take_notes().concat())
}

#[test]
fn the_closest_name_wins_and_a_tie_is_an_error() {
    let input = table([("mass_g", number(I8))]);
    for (names, found) in [
        (["x", " Mass (g) "], "2"),
        (["Mass (g)", "MASS_G"], "2"),
        (["MASS_G", "mass_g"], "2"),
        (["mass_g", "mass-g"], "1"),
    ] {
        let object = format!(r#"{{"{}": 1, "{}": 2}}"#, names[0], names[1]);
        let expected = format!(r#"[{{"mass_g": {found}}}]"#);
        assert_eq!(read("t.csv", format!("{}\n1,2", names.join(",")), &input), expected);
        assert_eq!(read("t.jsonl", &object, &input), expected);
        assert_eq!(shown(&input, &value(&input, &format!("[{object}]"))), expected);
    }
    assert!(read("t.csv", "Mass (g),mass-g\n1,2", &input).contains("matches both `Mass (g)` and `mass-g`"));
    assert!(read("t.csv", "id,Mass (kg),Masses\n1,2,3", &input).contains("did you mean `Mass (kg)`"));
    assert_eq!(read("t.csv", ";mass_g\n0;2", &input), r#"[{"mass_g": 2}]"#);
}

#[test]
fn times_are_read_in_the_usual_spellings() {
    let read = |element, text: &str| read("t.csv", format!("x\n\"{text}\""), &table([("x", element)]));
    for text in [
        "2024-03-15T13:30:00.0000009Z",
        "2024-03-15 13:30+00",
        "2024-03-15 15:30:00 +0200",
        "2024-03-15 11:00:00-0230",
        "2024-03-15 13:30:00 UTC",
        "3/15/2024 1:30 PM",
        "March 15, 2024 1:30:00pm",
        "16.03.2024 12:00 AM GMT+10:30",
    ] {
        assert_eq!(read(Timestamp, text), rows(&["\"2024-03-15T13:30:00Z\""]), "{text}");
        assert_eq!(read(number(I64), text), rows(&["1710509400000000"]), "{text}");
    }
    for (text, microseconds) in [
        ("00:00:01.5", "1500000"),
        ("12:01 AM", "60000000"),
        ("-25:00:00", "-90000000000"),
        ("-1 days +23:59:59", "-1000000"),
        ("1 day, 0:00:01", "86401000000"),
        ("P1DT0H1M0.25S", "86460250000"),
        ("1970-01-02", "86400000000"),
    ] {
        assert_eq!(read(number(I64), text), rows(&[microseconds]), "{text}");
    }
    for (element, text, error) in [
        (Timestamp, "1710509400", "unit as a time is unknown"),
        (Timestamp, "20240315", "unit as a time is unknown"),
        (Timestamp, "2024-03-15 13:30 EST", "is not a time that can be read"),
        (Timestamp, "0001-01-01 00:00+01", "is not a time that can be read"),
        (Timestamp, "01/03/2024 13:30", "may have its day or its month first"),
        (number(I64), "2024-03-15 13:61", "is not a time that can be read"),
        (number(I64), "20240315T133000Z", "is not a time that can be read"),
        (number(I64), "1 mon 2 days", "the interval has months"),
        (number(F64), "2024-03-15 13:30", "declare it as `date`, `timestamp`"),
        (Date, "2024-03-15 12:00 PM", "its time is not midnight"),
    ] {
        let found = read(element, text);
        assert!(found.contains(error), "{found}");
    }
    assert!(crate::read("t.csv", "2024-03-15 13:30,1", &array(F64, 2)).contains("only a table can hold"));
}

#[test]
fn evidence_counts_however_far_down_it_lies() {
    let filler = "y".repeat(600_000);
    for (name, element, first, last, expected) in [
        ("t.csv", Date, "01/03/2024", "15/03/2024", ["\"2024-03-01\"", "\"2024-03-15\""]),
        ("t.csv", Date, "01.03.2024", "01.15.2024", ["\"2024-01-03\"", "\"2024-01-15\""]),
        ("t.csv", number(F32), "\"1,234\"", "0.5", ["1234.0", "0.5"]),
        ("t.csv", number(F32), "1.234", "\"0,5\"", ["1234.0", "0.5"]),
        ("t.csv", Str, r#""a\\b""#, r#""\"c\"""#, [r#""a\\b""#, r#""\"c\"""#]),
        ("t.csv", Str, r#""a\\b\""#, r#""\""c""#, [r#""a\\\\b\\""#, r#""\\\"c""#]),
        ("t.tsv", Str, "\"a\"", "\"b\" c", [r#""\"a\"""#, r#""\"b\" c""#]),
        ("t.tsv", Str, "\"a\"", "\"b\tc\"", [r#""a""#, r#""b\tc""#]),
    ] {
        let gap = if name == "t.csv" { ',' } else { '\t' };
        let text = format!("x{gap}y\n{first}{gap}{filler}\n{last}{gap}\n");
        assert_eq!(read(name, text, &table([("x", element)])), rows(&expected), "{first}");
    }
    let text = format!(r#"{{"x": "01\/03\/2024", "y": "{filler}"}}{}{{"x": "03\/15\/2024"}}"#, '\n');
    assert_eq!(read("t.jsonl", text, &table([("x", Date)])), rows(&["\"2024-01-03\"", "\"2024-03-15\""]));
}

#[test]
fn quotes_that_join_rows_of_a_tsv_get_a_note() {
    let (found, notes) = read_with(b"y\tx\n1\t\"a\n2\t12\"\n", &table([("x", Str)]), &[], None);
    assert_eq!(found, rows(&[r#""a\n2\t12""#]));
    assert!(notes.contains("starts on line 2 takes in lines that look like rows"), "{notes}");
}

#[test]
fn a_word_is_a_null_string_only_if_it_is_named() {
    let (text, input) = (b"x,y\nNA,1\n\"NA\",2\n,3", table([("x", Str.optional())]));
    let (found, notes) = read_with(text, &input, &[], None);
    assert_eq!(found, rows(&["\"NA\"", "\"NA\"", "null"]));
    assert!(notes.contains("in 1 field(s) of type `str?`, the first on line 2") && notes.contains("--null"), "{notes}");
    assert_eq!(read_with(text, &input, &["NA".into()], None), (rows(&["null", "\"NA\"", "null"]), String::new()));
    let numbers = table([("x", number(I16).optional())]);
    assert_eq!(read_with(b"x\n-999\n1", &numbers, &["-999".into()], None).0, rows(&["null", "1"]));
}

#[test]
fn text_is_in_the_encoding_that_a_mark_or_the_user_names() {
    let read = |bytes: &[u8], encoding| read_with(bytes, &table([("x", Str)]), &[], encoding).0;
    let utf16 = Vec::from_iter("\u{feff}x\r\né€".encode_utf16().flat_map(u16::to_be_bytes));
    for (bytes, encoding) in [(&utf16[..], None), (&utf16, Some("latin-1")), (b"x\n\xe9\x80", Some("cp1252"))] {
        assert_eq!(read(bytes, encoding), rows(&["\"é€\""]));
    }
    assert_eq!(read(b"x,\xe9\na,\xe9", None), rows(&["\"a\""]));
    for (bytes, encoding) in [(&b"x\n\xe9"[..], None), (b"x\n\x82", Some("shift_jis")), (b"\xe9\na", None)] {
        assert!(read(bytes, encoding).contains("with `--encoding`"), "{bytes:?}");
    }
}

#[test]
fn json_rows_may_lack_keys_and_span_lines() {
    let input = table([("x", number(F64).optional())]);
    let long = format!("{{\"y\": [\n\"{}\",\n1]}}\n{{\"x\": NaN}}\n\n{{\n\"x\": -Infinity}}", "NaN".repeat(200_000));
    assert_eq!(read("t.json", long, &input), rows(&["null", "\"nan\"", "\"-inf\""]));
    assert_eq!(
        read("t.jsonl", r#"{"x": NaN} {"x": 1.50}"#, &table([("x", Str.optional())])),
        rows(&["null", "\"1.50\""])
    );
    assert_eq!(read("t.jsonl", r#"{"x": "NaN \"a\""}"#, &table([("x", Str)])), rows(&[r#""NaN \"a\"""#]));
    assert_starts(
        read("t.jsonl", "{\"x\": 1}\n{}", &table([("x", number(I8))])),
        "line 2, column `x`: the row lacks this key",
    );
    assert_starts(
        read("t.json", "[{\"x\": 1}, {\"x\": \"a\"}]", &input),
        "line 1, element [1], column `x`: `a` is not",
    );
    assert_starts(read("t.jsonl", "{\"x\": 1}\n{\"x\": 2", &input), "line 2, character 7: EOF");
    assert_starts(read("t.jsonl", "{\"y\": 1}", &input), "there is no column `x` among `y`");
}
