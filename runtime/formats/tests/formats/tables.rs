//! Tables in each format. Values are stated as JSON.

use std::path::Path;

use gc_plan::Element::{Date, Decimal, Str};

use crate::*;

pub const NAMES: [&str; 11] = [
    "t.json",
    "t.jsonl",
    "t.ndjson.zst",
    "t.csv",
    "t.csv.gz",
    "t.tbl.gz",
    "t.tsv",
    "t.tbl",
    "t.parquet",
    "t.arrow",
    "t.arrows",
];

pub fn table<const N: usize>(fields: [(&str, Element); N]) -> Input {
    input(Element::Record(fields.map(|(name, field)| (name.to_owned(), field)).into()), 1)
}

pub fn number(scalar: Scalar) -> Element {
    Element::Scalar(scalar)
}

fn orders() -> Input {
    let fields = [("id", number(I32)), ("item", Str), ("price", Decimal(2).optional()), ("day", Date)];
    Input { digits: vec![6], ..table(fields) }
}

const ORDERS: &str = r#"[{"id": 1, "item": "Crème, \"x\"", "price": 1234.50, "day": "2024-03-01"}, {"id": 2000, "item": "", "price": null, "day": "2024-03-15"}]"#;

/// As `read`, with the path in any error.
fn load(path: &Path, input: &Input, used: &[bool], columns: Option<&str>) -> Result<Value, String> {
    gc_formats::read(path, Request { columns, ..request(input, used, &Report::default()) })
        .map_err(|error| error.to_string())
}

#[test]
fn every_kind_of_cell_reads_back() {
    let inner = Element::Tuple(vec![number(F16), number(Bool).optional(), Str.optional()]);
    let wide = table([("a", number(U64)), ("b", number(I8)), ("big", Decimal(3)), ("at", inner), ("x", number(F64))]);
    let rows = [
        r#"{"a": 18446744073709551615, "b": -128, "big": -99999999999999999999999999999999999.999, "at": [0.1, null, " a|\r\n\t"], "x": "nan"}"#,
        r#"{"a": 0, "b": 127, "big": -0.001, "at": ["-inf", true, null], "x": -0.0}"#,
    ];
    for (input, text) in [
        (orders(), ORDERS),
        (orders(), "[]"),
        (
            table([("Sold at (UTC)", Element::Timestamp.optional())]),
            r#"[{"Sold at (UTC)": "0001-01-01T00:00:00.000001Z"}, {"Sold at (UTC)": null}]"#,
        ),
        (wide, &format!("[{}]", rows.join(", "))),
        (table([("a", Str.optional()), ("b", Str.optional())]), r#"[{"a": "", "b": null}, {"a": null, "b": ""}]"#),
        (table([("a", Str.optional())]), r#"[{"a": null}, {"a": " "}, {"a": null}]"#),
        (table([("s", Str)]), r#"[{"s": ""}, {"s": " "}, {"s": "s"}]"#),
        (table([("a", Date.optional()), ("b", Str.optional())]), r#"[{"a": null, "b": null}]"#),
    ] {
        for name in NAMES {
            assert_eq!(read(name, write(name, &input, text), &input), text, "{name}");
        }
    }
}

#[test]
fn a_lone_value_needs_no_quotes() {
    let argument = |element: Element, text| {
        let (input, mut out) = (Input { digits: vec![3], ..input(element, 0) }, Vec::new());
        match json::read_argument(text, &input) {
            Ok(value) => {
                json::write(&mut out, &input.element, &value).map(|()| String::from_utf8(out).unwrap()).unwrap()
            }
            Err(error) => error.to_string(),
        }
    };
    assert_eq!(
        [" a\"", "\"b\"", "null", "7"].map(|text| argument(Str, text)),
        [r#"" a\"""#, "\"b\"", "\"null\"", "\"7\""]
    );
    assert_eq!(argument(Str.optional(), "null"), "null");
    assert_eq!(argument(Date, "1998-12-01"), "\"1998-12-01\"");
    assert_eq!(argument(Decimal(2), ".15e1"), "1.50");
    assert_eq!(argument(Decimal(2), "1.005"), "1.005 has more than 2 digits after the point");
    assert_starts(argument(Decimal(2), "10"), "10 has more than the 3 digits");
    assert_starts(argument(Date, "2023-02-29"), "`2023-02-29` is not a date");
}

#[test]
fn saved_text_reads_as_the_clean_file() {
    for text in [
        "id,item,price,day\n1,@,1234.5,2024-03-01\n2000,,,2024-03-15",
        "id,item,price,day\r1,@,1234.5,2024-03-01\r2000,,,2024-03-15\r",
        "\u{feff}\"Orders;;;\r\n;;;\r\nDAY; Id ;x;Price;Item\r\n01.03.2024;1;5\";1.234,50;@\r\n;;;;\r\n \r\n15.03.2024;2.000;;NA;\r\n",
        "sep=|\nid|item|price|day|\n1.0|@|1 234.500|3/1/2024 0:00|\n2e3|\"\"|\"\"|3/15/2024 0:00|\n",
        "id, item, price, day \n1, @, \"1,234.50\", 1 Mar 2024 \n\"2,000\", , , \"March 15, 2024\"\n",
        "id\titem\tprice\tday\n+1\t@\t1234,5\t2024/3/1\t\n2000\t\t\\N\t20240315\t\n",
    ] {
        assert_eq!(read("t.csv", text.replace('@', r#""Crème, ""x""""#), &orders()), ORDERS, "{text:?}");
    }
}

#[test]
fn other_spellings_keep_their_meaning() {
    let input = table([("x", number(I64))]);
    let rows = "x\n(1)\n2-\n３\n1970-01-01 00:00:01.5\n1970-01-01T01:00:00+01:00";
    assert_eq!(read("t.csv", rows, &input), r#"[{"x": -1}, {"x": -2}, {"x": 3}, {"x": 1500000}, {"x": 0}]"#);
    let spelled = ORDERS.replace("1234.50", r#""1234.5""#).replace("2024-03-15", "15/03/2024");
    assert_eq!(read("t.json", spelled, &orders()), ORDERS);
}

#[test]
fn text_errors_name_the_line_the_column_and_the_text() {
    for (rows, error) in [
        ("1,\"a\r\nb\",x,2024-03-01", "line 3, column 3 (`price`): `x` is not a number"),
        ("\n\n2.5,,,2024-03-01", "line 4, column 1 (`id`): 2.5 is not a whole number"),
        (",a,,2024-03-01", "line 2, column 1 (`id`): the field is empty"),
        ("1,,10000,2024-03-01", "line 2, column 3 (`price`): 10000 has more than the 6 digits"),
        ("1,,\"1,234\",2024-03-01", "line 2, column 3 (`price`): `1,234` may have a decimal mark"),
        ("1,,,01/03/2024", "line 2, column 4 (`day`): `01/03/2024` may have its day or its month first"),
        ("1,,,13/03/24", "line 2, column 4 (`day`): `13/03/24` is not a date"),
        ("1,,,2024-03-01 10:00", "line 2, column 4 (`day`): `2024-03-01 10:00` is not a date"),
        ("1,a,1,5,2024-03-01", "line 2 has 5 fields, but the table has 4 columns"),
        ("1,a,1", "line 2 has 3 fields"),
        ("1,\"a,,2024-03-01\n", "line 2, column 2: a quote is not closed"),
        ("1,\"a\"b,,2024-03-01\n", "line 2, column 2: text follows a closing quote"),
    ] {
        assert_starts(read("t.csv", format!("id,item,price,day\n{rows}"), &orders()), error);
    }
    let csv = |bytes: &[u8]| read("t.csv", bytes, &orders());
    assert_starts(csv(b"Title\nid;item;cost;day\n"), "line 2: there is no column `price` among `id`, `item`, `cost`");
    assert_starts(csv(b"id,item,price,day,id\n"), "line 1: two columns are named `id`");
    assert_starts(csv(b"id,item,price,day\n1,\xe9"), "line 2 is not UTF-8");
    assert_starts(csv(b"i\0d\0"), "line 1 is not UTF-8");
    assert_starts(csv(b""), "line 1: the file is empty");
    assert_starts(read("t.tbl", "1|a|1|\n", &orders()), "line 1 has 3 columns and the input has 4");
}

#[test]
fn columnar_values_convert_where_they_fit() {
    for name in ["t.parquet", "t.arrow"] {
        let file = write(name, &orders(), ORDERS);
        let column = |column, element| read(name, &file, &table([(column, element)]));
        assert_eq!(column("ID", Decimal(1)), r#"[{"ID": 1.0}, {"ID": 2000.0}]"#);
        assert_eq!(column("price", number(F32).optional()), r#"[{"price": 1234.5}, {"price": null}]"#);
        assert_eq!(column("id", number(U8)), "element [1], column `id`: 2000 does not fit `u8`");
        assert_starts(column("price", Decimal(1)), "element [1], column `price`: the value is null");
        assert_starts(column("price", Decimal(0)), "element [0], column `price`: 1234.50 has more than 0 digits");
        assert_starts(column("day", number(I32)), "column `day` holds Date32, which does not convert");
        assert_starts(column("cost", Str), "there is no column `cost`");
        for len in (0..file.len()).step_by(97) {
            assert_starts(read(name, &file[..len], &orders()), "it is truncated");
        }
    }
}

#[test]
fn a_long_table_keeps_its_order_and_few_strings_once() {
    const ROWS: usize = 140_000;
    let (folder, input) = (TempDir::new().unwrap(), table([("id", number(I32)), ("few", Str), ("many", Str)]));
    // Most line ends are within quotes, and one field is longer than a piece.
    let many = |row| if row == 7 { "x,\n".repeat(500_000) } else { format!("{row}\n\n") };
    let rows: String = (0..ROWS).map(|row| format!("{row},{},\"{}\"\n", row % 3, many(row))).collect();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("t.csv"), format!("id,few,many\n{rows}")).unwrap();
    let from_text = load(&path("t.csv"), &input, &[true; 7], None).unwrap();
    gc_formats::write(&path("t.parquet"), &input.element, &from_text).unwrap();
    gc_formats::write(&path("t.csv.gz"), &input.element, &from_text).unwrap();
    let [parquet, gzipped] = ["t.parquet", "t.csv.gz"].map(|name| load(&path(name), &input, &[true; 7], None).unwrap());
    for value in [from_text, parquet, gzipped] {
        let [id, few, _, _, strings, ..] = &value.columns[..] else { unreachable!() };
        assert!(id.iter().eq(0..ROWS as u64));
        assert!((0..ROWS).all(|row| few.string(row) == (row % 3).to_string() && strings.string(row) == many(row)));
        assert_eq!(few.dictionary().unwrap().len(), 3);
    }
    fs::write(path("t.csv"), format!("id,few,many\n{rows}x,,\n")).unwrap();
    let line = 2 + rows.matches('\n').count();
    assert!(load(&path("t.csv"), &input, &[true; 7], None).unwrap_err().contains(&format!("line {line}, column 1")));
}

#[test]
fn a_folder_is_one_table_of_the_columns_in_use() {
    let (inputs, input) = (TempDir::new().unwrap(), table([("id", number(U8)), ("day", Date)]));
    let folder = inputs.path().join("x");
    fs::create_dir(&folder).unwrap();
    assert!(load(&folder, &input, &[true; 2], None).unwrap_err().contains("the folder holds no"));
    fs::write(folder.join("2.tbl"), "never||1|\n").unwrap();
    fs::write(folder.join("10.csv"), "day;id\nnever;2\n").unwrap();
    fs::write(folder.join("11.parquet"), write("t.parquet", &input, r#"[{"id": 3, "day": "2024-03-01"}]"#)).unwrap();
    fs::write(folder.join("_partial.csv"), "").unwrap();
    let ids = load(&folder, &input, &[true, false], Some("day,other,id")).unwrap();
    assert_eq!([ids.columns[0].bytes(), ids.columns[1].bytes()], [&[1, 2, 3][..], &[0; 12]]);

    fs::write(inputs.path().join("x.columns"), "\u{feff}Day, other, ID\r\n").unwrap();
    let read = |used| gc_formats::read_from_folder(inputs.path(), request(&input, used, &Report::default()));
    assert_eq!(read(&[true, false]).unwrap(), Some(ids));
    assert!(read(&[true, true]).unwrap_err().to_string().contains("2.tbl`: line 1, column 1 (`day`): `never`"));
}

#[test]
fn a_table_prints_as_a_table() {
    let printed = gc_formats::summary("t", &orders().element, &value(&orders(), ORDERS), 0);
    let lines = [
        "    id  item          price  day",
        "  ----  ----------  -------  ----------",
        "     1  Crème, \"x\"  1234.50  2024-03-01",
        "  2000                 null  2024-03-15",
    ];
    assert_eq!(printed.lines().skip(1).collect::<Vec<_>>(), lines);
}
