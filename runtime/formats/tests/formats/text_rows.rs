//! Which lines of a text file are rows, what their fields hold, and the notes that say so.

use std::io::Write;

use gc_formats::Batches;
use gc_plan::Element::Str;

use crate::batches::shown;
use crate::tables::{number, table};
use crate::*;

/// The value as JSON or the cause of its error, and the notes.
fn read_with(name: &str, text: impl AsRef<[u8]>, input: &Input, columns: Option<&str>) -> (String, String) {
    let (folder, report) = (TempDir::new().unwrap(), Report::default());
    fs::write(folder.path().join(name), text).unwrap();
    let value =
        gc_formats::read(&folder.path().join(name), Request { columns, ..request(input, &[true; 64], &report) });
    let outcome = value.map_or_else(|error| error.cause.to_string(), |value| shown(input, &value));
    (outcome, report.take_notes().join("\n"))
}

/// A table with one field `x`, as JSON.
pub fn rows(values: &[&str]) -> String {
    format!("[{}]", values.iter().map(|value| format!(r#"{{"x": {value}}}"#)).collect::<Vec<_>>().join(", "))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_empty_line_is_a_null_of_a_lone_optional_column() {
    let optional = table([("x", number(I32).optional())]);
    for end in ["\n", "\r\n", "\r", "\r\r\n"] {
        let text = "\nx\n\n4\n\"\"\n6\n\n".replace('\n', end);
        assert_eq!(read("t.csv", text, &optional), rows(&["null", "4", "null", "6", "null"]), "{end:?}");
    }
    assert_eq!(read_with("t.csv", "\n4\n", &optional, Some("x")).0, rows(&["null", "4"]));
    assert_eq!(read("t.csv", "x,y\n4,1\n\n6,1\n", &optional), rows(&["4", "6"]));
    assert_eq!(read("t.csv", "x\n\n \n\"\"\n", &table([("x", Str.optional())])), rows(&["null", r#"" ""#, "null"]));
}

#[test]
fn a_long_column_keeps_every_null_and_its_line_numbers() {
    const PAIRS: usize = 100_000;
    let (folder, input, report) = (TempDir::new().unwrap(), table([("x", number(I32).optional())]), Report::default());
    // It is longer than the first window of a compressed file, and has two gzip members.
    let (header, body) = ("x\r\n", "1234567\r\n\r\n".repeat(PAIRS));
    for (name, bytes) in
        [("t.csv", format!("{header}{body}").into()), ("t.csv.gz", [gzip(header), gzip(&body)].concat())]
    {
        fs::write(folder.path().join(name), bytes).unwrap();
        let mut batches = Batches::open(&folder.path().join(name), request(&input, &[true; 2], &report)).unwrap();
        assert_eq!(batches.shape().unwrap(), [2 * PAIRS]);
        let is_null = &batches.next(usize::MAX).unwrap().unwrap().value.columns[0];
        assert!(is_null.iter().eq([0, 1].repeat(PAIRS)), "{name}");
    }
    let file = gzip(&format!("{header}{body}no"));
    assert_starts(read("t.csv.gz", &file, &input), &format!("line {}, column 1", 2 * PAIRS + 2));
    assert!(read("t.csv.gz", &file[..file.len() - 9], &input).contains("truncated, damaged or not gzip"));
}

#[test]
fn a_skipped_row_of_separators_gets_a_note() {
    let note = "skipped 2 row(s) in which every field is empty, the first on line 3";
    for (text, input, expected) in [
        ("x,y\n1,2\n,\n\n3,4\n,\n", table([("x", number(I8))]), rows(&["1", "3"])),
        ("x\n1\n\n3\n\n", table([("x", number(I8))]), rows(&["1", "3"])),
        ("1,2\n\n,\n3,4\n,\n", array(I8, 2), "[[1, 2], [3, 4]]".into()),
    ] {
        let (found, notes) = read_with("t.csv", text, &input, None);
        assert_eq!(found, expected);
        assert!(notes.ends_with(note), "{notes}");
    }
}

#[test]
fn a_cell_is_never_the_header() {
    let pair = table([("x", Str), ("n", number(I8))]);
    for (text, input) in [
        ("kind,size\nx,2\nbaz,3", table([("x", Str)])),
        ("kind,size\n\nfoo,bar\n\nbaz,X", table([("x", Str)])),
        (",kind\n0,x\n1,baz", table([("x", Str)])),
        ("kind,size\n1,x,2", table([("x", Str)])),
        ("kind\nfoo\nx\nbaz", table([("x", Str)])),
        ("kind,size\nfoo,a;x;b\nbaz,3", table([("x", Str)])),
        ("kind,size\nfoo,\"a\nx\nb\"", table([("x", Str)])),
        ("kind,size\nfoo,1\nbar,x\nbaz,3", table([("x", number(I8))])),
        ("kind,size\nfoo,1\nx,n\nbaz,3", pair.clone()),
        ("kind,size\nx,n", pair.clone()),
    ] {
        let error = read("t.csv", text, &input);
        assert!(error.contains("looks like a row") && error.contains("no column `x`"), "{text:?}: {error}");
    }
    for title in ["Sales", "Sales,", "Sales, March", "Group,Group", "Author,Ann\nState,final\n"] {
        assert_eq!(read("t.csv", format!("{title}\nx,n\na,1"), &pair), r#"[{"x": "a", "n": 1}]"#, "{title}");
    }
    assert_eq!(read("t.csv", "Sales\nx\n1", &table([("x", number(I8))])), rows(&["1"]));
}

#[test]
fn given_names_make_no_row_of_a_header_and_no_header_of_a_row() {
    let read = |name, text| read_with(name, text, &table([("x", Str)]), Some("order_id,x"));
    for text in [
        "7,a",
        "order_id,x\nk,a",
        "X,Order_ID\na,k",
        "Title,\norder_id,x\nk,a",
        "Order ID,Label\nk,a",
        "number,label\n7,a",
        "0,1\n7,a",
    ] {
        assert_eq!(read("t.csv", text).0, rows(&[r#""a""#]), "{text:?}");
    }
    assert_eq!(read("t.tbl", "order_id|x|\nk|a|").0, rows(&[r#""a""#]));
    for text in ["x,b\nk,a", "x,b\norder_id,a"] {
        let (found, notes) = read("t.csv", text);
        assert_eq!(found, rows(&[r#""b""#, r#""a""#]));
        assert!(notes.contains("read `x,b` as a row"), "{notes}");
    }
    assert_eq!(read("t.csv", "7,x\n8,a").0, rows(&[r#""x""#, r#""a""#]));
    assert_eq!(read("t.csv", "7,b\n8,a").1, "");
}

#[test]
fn the_default_header_of_pandas_is_no_row() {
    for (rank, text, expected, note) in [
        (2, "0,1,2\n0.5,1e-9,2.5\n", "[[0.5, 1e-9, 2.5]]", "skipped the text above line 2"),
        (2, "0,1\n3,2.0\n", "[[3.0, 2.0]]", "skipped the text above line 2"),
        (1, "0\n0.5\n1.0\n", "[0.5, 1.0]", "skipped the text above line 2"),
        (1, "0\n0.5\n1\n", "[0.0, 0.5, 1.0]", "if it is pandas' default header"),
        (2, "0,1\n2,3\n", "[[0.0, 1.0], [2.0, 3.0]]", "if it is pandas' default header"),
        (2, "a,b\n0,1\n2.5,3.5\n", "[[0.0, 1.0], [2.5, 3.5]]", "skipped the text above line 2"),
        (2, "0.0,1.0\n2.5,3.5\n", "[[0.0, 1.0], [2.5, 3.5]]", ""),
        (1, "0,1,2\n", "[0.0, 1.0, 2.0]", ""),
    ] {
        let (found, notes) = read_with("x.csv", text, &array(F32, rank), None);
        assert_eq!(found, expected, "{text:?}");
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{text:?}: {notes}");
    }
    assert_starts(read("x.csv", ",0,1\n0,0.5,1.5\n", &array(F32, 2)), "line 2, column 1: this column has no name");
}

#[test]
fn a_formula_is_written_after_an_apostrophe() {
    let input = table([("x", Str)]);
    let strings = rows(
        &["=1+1", "@A", "-inf", "+", "\\tx", "\\rx", "''=x", "'-5", "-5", "+1e3", "'x", "a=b"]
            .map(|text| format!("\"{text}\""))
            .each_ref()
            .map(String::as_str),
    );
    let written =
        "x\n\"'=1+1\"\n\"'@A\"\n\"'-inf\"\n\"'+\"\n\"'\tx\"\n\"'\rx\"\n\"'''=x\"\n\"''-5\"\n-5\n+1e3\n'x\na=b\n";
    for name in ["t.csv", "t.tsv"] {
        assert_eq!(String::from_utf8(write(name, &input, &strings)).unwrap(), written);
        let (found, notes) = read_with(name, written, &input, None);
        assert_eq!(found, strings);
        assert!(notes.contains("8 quoted string(s)"), "{notes}");
    }
    assert_eq!(read("t.csv", "x\n'=x\n\"'a\"\n=b", &input), rows(&[r#""'=x""#, r#""'a""#, r#""=b""#]));
    assert_eq!(write("t.tbl", &input, &rows(&[r#""=x""#])), b"=x|\n");
    assert_eq!(read("t.tbl", "\"'=x\"|", &input), rows(&[r#""'=x""#]));
}
