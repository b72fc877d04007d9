//! The type that is found for a file or a folder, with which it must then be read.

use gc_plan::Signature;

use crate::folders::folder_with;
use crate::*;

/// The type of the only file, or else of the folder.
fn type_of(files: &[(&str, &[u8])]) -> String {
    let (folder, unknown, report) = (folder_with(files), records(), Report::default());
    let path = folder.path().join(if let [(name, _)] = files { name } else { "" });
    let input = gc_formats::input_type(&path, request(&unknown, &[], &report)).unwrap();
    gc_formats::read(&path, request(&input, &[true; 64], &report)).unwrap();
    Signature { sizes: ["n", "m"].map(String::from).into(), ..Signature::default() }.input_type(&input)
}

#[test]
fn text_has_the_narrowest_types_that_hold_every_row() {
    for (name, text, expected) in [
        (
            "t.csv",
            "Sales\nOrder ID;zip;price;day;at;paid;none\n1;007;1;01/03/2024;2024-03-01;t;\n2;8;2,5;15/03/2024;2024-03-01 1:00;NA;",
            "{`Order ID`: i64, zip: str, price: f64, day: date, at: timestamp, paid: bool?, none: str?}[n]",
        ),
        ("t.csv", ",x\n0,a\n1,b", "{x: str}[n]"),
        ("t.csv", "land,1st,2020\na,1,2", "{land: str, `1st`: i64, `2020`: i64}[n]"),
        ("t.csv", "x\na|b\nc\nd", "{x: str}[n]"),
        ("t.jsonl", "{\"a\": 1}\n{\"a\": \"x\"}", "{a: str}[n]"),
        ("t.csv", "\"5\\\" x\",big\n1,18446744073709551615", "{`5\\\" x`: i64, big: decimal(38, 0)}[n]"),
        ("t.tbl", "1|a|\n2|b|\n", "{column0: i64, column1: str}[n]"),
        (
            "t.jsonl",
            "{\"a\": 1, \"b\": null, \"l\": []}\n{\"a\": 0.5, \"b\": {\"c\": \"7\"}}",
            "{a: f64, b: {c: str?}}[n]",
        ),
        ("x.csv", "1,2\n3,4.5", "f64[n, m]"),
        ("x.json", "[[1], [2]]", "i64[n, m]"),
    ] {
        assert_eq!(type_of(&[(name, text.as_bytes())]), expected);
    }
}

#[test]
fn a_folder_has_the_columns_of_all_its_files_and_partitions() {
    let file = write("t.parquet", &records(), r#"[{"id": 1, "at": [0.5, true]}]"#);
    assert_eq!(type_of(&[("t.parquet", &file)]), "{id: u8, at: {`0`: f32, `1`: bool}}[n]");
    let files: [(_, &[u8]); 2] = [("year=2023/0.csv", b"id,old\n1,a"), ("year=2024/0.jsonl", b"{\"id\": 1.5}")];
    assert_eq!(type_of(&files), "{id: f64, old: str?, year: i64}[n]");
    assert_eq!(type_of(&[("x.npy", &write("x.npy", &array(F16, 2), "[[1]]"))]), "f16[n, m]");
}
