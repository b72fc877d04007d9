//! Reading in batches gives what a whole read gives.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use gc_formats::{Batches, RowBatch};
use gc_plan::Element::{Date, Decimal, Str};

use crate::tables::{NAMES, number, table};
use crate::*;

/// The lengths to ask for, in turn.
const LENGTHS: [&[usize]; 3] = [&[1], &[3, 1, 8, 2], &[usize::MAX]];

pub fn shown(input: &Input, value: &Value) -> String {
    let mut text = Vec::new();
    json::write(&mut text, &input.element, value).unwrap();
    String::from_utf8(text).unwrap()
}

pub fn sales() -> Input {
    let cells = [("id", number(I32)), ("item", Str.optional()), ("sum", Decimal(2).optional()), ("day", Date)];
    Input { digits: vec![30], ..table(cells) }
}

/// Rows of [`sales`], with nulls and long decimals here and there.
pub fn some_sales(rows: usize) -> Value {
    let row = |row: usize| {
        let item = if row % 5 == 1 { "null".to_owned() } else { format!(r#""item\n{}""#, row % 7) };
        let sum = ["1.50", "null", "-0.01", "123456789012345678901234.50", "7", "8", "9"][row % 7];
        format!(r#"{{"id": {row}, "item": {item}, "sum": {sum}, "day": "2024-03-{:02}"}}"#, 1 + row % 28)
    };
    value(&sales(), &format!("[{}]", (0..rows).map(row).collect::<Vec<_>>().join(",")))
}

/// Joins the batches, each of which lends its memory to the next.
fn join(mut batches: Batches, input: &Input, lengths: &[usize]) -> Result<Value, String> {
    let columns = input.element.leaves().into_iter().map(Column::new).collect();
    let mut joined = Value { shape: vec![0], columns };
    for &most in lengths.iter().cycle() {
        let Some(RowBatch { first_row, value }) = batches.next(most).map_err(|error| error.to_string())? else { break };
        assert!((1..=most).contains(&value.shape[0]) && value.holds(&input.element));
        assert_eq!(first_row, joined.shape[0] as u64);
        for (leaf, is_optional) in input.element.strings() {
            assert!(value.columns[leaf].dictionary().unwrap().len() <= value.len() + 1);
            assert!((0..value.len()).all(|row| {
                !is_optional || value.columns[leaf - 1].get(row) == 0 || value.columns[leaf].get(row) == 0
            }));
        }
        joined.append(&input.element, &value).unwrap();
        batches.recycle(value);
    }
    assert!(batches.next(1).unwrap().is_none());
    assert!(joined.shape == [0] || batches.shape().unwrap() == joined.shape);
    Ok(joined)
}

/// The value as JSON, or the error, which must be the same however the file is read.
#[track_caller]
fn in_batches(path: &Path, input: &Input, lengths: &[&[usize]]) -> String {
    let show = |value: Result<Value, String>| value.map_or_else(|error| error, |value| shown(input, &value));
    let whole = gc_formats::read(path, request(input, &[true; 64], &Report::default()));
    let whole = show(whole.map_err(|error| error.to_string()));
    for lengths in lengths {
        let report = Report::default();
        let joined = join(Batches::open(path, request(input, &[true; 64], &report)).unwrap(), input, lengths);
        let (read, total) = (report.read_bytes.load(Relaxed), report.total_bytes.load(Relaxed));
        // Arrow's files repeat their schema, which is read once.
        let is_exact = joined.is_ok() && !path.is_dir() && path.extension().unwrap() != "arrow";
        assert!(read == total || read < total && !is_exact, "{path:?}: {read} of {total}");
        assert!(show(joined) == whole, "{path:?} by {lengths:?}");
    }
    whole
}

#[test]
fn every_format_is_read_in_batches() {
    let folder = TempDir::new().unwrap();
    let counting = |scalar, shape: &[usize]| {
        let column = Column::from_bits(scalar, 0..shape.iter().product::<usize>() as u64);
        (array(scalar, shape.len()), Value { shape: shape.to_vec(), columns: vec![column] })
    };
    for (names, (input, value)) in [
        ("x.json x.npy x.csv x.tsv x.mtx x.mtx.gz x.png", counting(U8, &[20, 3])),
        ("x.json x.npy x.csv x.bin x.txt", counting(U8, &[20])),
        ("x.json x.npy", counting(I64, &[9, 2, 3])),
        ("x.json x.npy", counting(I16, &[9, 0])),
        ("x.json x.npy x.csv x.bin", counting(U8, &[0])),
        (&NAMES.join(" "), (sales(), some_sales(30))),
        (&NAMES.join(" "), (sales(), some_sales(0))),
    ] {
        for path in names.split(' ').map(|name| folder.path().join(name)) {
            gc_formats::write(&path, &input.element, &value).unwrap();
            assert_eq!(in_batches(&path, &input, &LENGTHS), shown(&input, &value), "{path:?}");
        }
    }
}

#[test]
fn other_layouts_of_numbers_are_read_in_batches() {
    let folder = TempDir::new().unwrap();
    let read = |name: &str, bytes: &[u8], input: Input| {
        fs::write(folder.path().join(name), bytes).unwrap();
        in_batches(&folder.path().join(name), &input, &LENGTHS)
    };
    let fortran = npy("'>i2'", "True", "(4, 1, 2)", &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 1, 0]);
    assert_eq!(read("x.npy", &fortran, array(I64, 3)), "[[[1, 5]], [[2, 6]], [[3, 7]], [[4, 256]]]");
    assert!(read("x.npy", &fortran, array(U8, 3)).ends_with("element [3, 0, 1]: 256 does not fit `u8`"));
    assert_eq!(read("x.csv", b"1;2;3;4,5", array(F32, 1)), "[1.0, 2.0, 3.0, 4.5]");
    assert!(read("x.csv", b"x\r1\r2\r\r3\r4\rno", array(F32, 1)).ends_with("line 7, column 1: `no` is not a number"));

    let (input, report) = (input(records().element, 2), Report::default());
    let rows = r#"[[{"id": 1, "at": [2.5, true]}], [{"id": 2, "at": [0.5, false]}]]"#;
    write_to_folder(&folder.path().join("new"), &input, &value(&input, rows));
    let batches = Batches::open_in_folder(&folder.path().join("new"), request(&input, &[true; 3], &report));
    assert_eq!(join(batches.unwrap().unwrap(), &input, &[1]), Ok(value(&input, rows)));
}

#[test]
fn batches_span_row_groups_pieces_and_files() {
    let (folder, input, rows) = (TempDir::new().unwrap(), sales(), some_sales(40_000));
    let path = |name: &str| folder.path().join(name);
    let parts = [("1.csv", 0..30_000), ("2.parquet", 0..0), ("3.arrow", 30_000..30_100), ("4.parquet", 30_100..40_000)];
    for (name, part) in parts {
        gc_formats::write(&path(name), &input.element, &rows.rows(part)).unwrap();
    }
    assert!(in_batches(folder.path(), &input, &[&[20_000, 1, 9_000]]) == shown(&input, &rows));

    // The first fault is that of the earliest row, whichever column it is in.
    let strict = table([("id", number(I16)), ("sum", Decimal(2).optional())]);
    let error = in_batches(&path("4.parquet"), &Input { digits: vec![30], ..strict.clone() }, &[&[1000]]);
    assert!(error.ends_with("element [2668], column `id`: 32768 does not fit `i16`"), "{error}");
    let error = in_batches(&path("4.parquet"), &Input { digits: vec![9], ..strict }, &[&[1]]);
    assert!(error.contains("element [3], column `sum`"), "{error}");

    fs::write(path("1.csv"), format!("id\r{}\r\nx", "1234567\r".repeat(150_000))).unwrap();
    let error = in_batches(folder.path(), &table([("id", number(I32))]), &[&[50_000]]);
    assert!(error.contains("1.csv`: line 150003, column 1"), "{error}");
}

#[test]
fn a_file_must_not_change_between_batches() {
    let (folder, input, report) = (TempDir::new().unwrap(), array(U8, 1), Report::default());
    let path = folder.path().join("x.bin");
    fs::write(&path, "ab").unwrap();
    let mut batches = Batches::open(&path, request(&input, &[true], &report)).unwrap();
    batches.next(1).unwrap();
    fs::write(&path, "xyz").unwrap();
    assert_eq!(batches.next(1).unwrap_err().cause.to_string(), "it changed while it was being read");
}
