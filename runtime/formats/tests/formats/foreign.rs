//! Parquet and Arrow files as only other programs write it.

use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{Field, Schema};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::tables::{number, table};
use crate::*;

#[test]
fn a_page_must_match_its_checksum() {
    // By PyArrow, with `write_page_checksum` and no compression. Its one number is spelled `aaaa`.
    let (mut file, input) = (*include_bytes!("checksum.parquet"), table([("x", number(I32))]));
    assert_eq!(read("t.parquet", file, &input), r#"[{"x": 1633771873}]"#);
    let at = file.windows(4).position(|bytes| bytes == b"aaaa").unwrap();
    file[at] += 1;
    let error = read("t.parquet", file, &input);
    assert!(error.contains("damaged") && error.contains("checksum"), "{error}");
}

#[test]
fn an_old_timestamp_in_a_struct_may_be_of_any_year() {
    const JULIAN_DAY_OF_9999_12_31: u32 = 5_373_484;
    let schema = parse_message_type("message m { required group valid { required int96 until; } }").unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, JULIAN_DAY_OF_9999_12_31])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let input = table([("valid", table([("until", Element::Date)]).element)]);
    assert_eq!(read("t.parquet", file.into_inner().unwrap(), &input), r#"[{"valid": {"until": "9999-12-31"}}]"#);
}

/// A Parquet file of a column `x`, whose Arrow metadata says that it was `original` before it was stored.
fn parquet(stored: ArrayRef, original: Field) -> Vec<u8> {
    let (batch, mut properties) = (RecordBatch::try_from_iter([("x", stored)]).unwrap(), WriterProperties::new());
    add_encoded_arrow_schema_to_metadata(&Schema::new(vec![original]), &mut properties);
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// What Parquet gives for a field and its values, which an Arrow file must give too.
#[track_caller]
fn read_field(field: Field, column: ArrayRef, element: Element) -> String {
    let batch = RecordBatch::try_new(Schema::new(vec![field.clone()]).into(), vec![column.clone()]).unwrap();
    let mut ipc = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    ipc.write(&batch).unwrap();
    let input = table([("x", element)]);
    let found = read("t.parquet", parquet(column, field), &input);
    assert_eq!(found, read("t.arrow", ipc.into_inner().unwrap(), &input));
    found
}

#[track_caller]
fn read_column(column: impl Array + 'static, element: Element) -> String {
    read_field(Field::new("x", column.data_type().clone(), true), Arc::new(column), element)
}

#[test]
fn a_time_is_in_microseconds_whatever_its_unit() {
    for found in [
        read_column(DurationSecondArray::from(vec![-1]), number(I64)),
        read_column(DurationMillisecondArray::from(vec![-1000]), number(I64)),
        read_column(DurationMicrosecondArray::from(vec![-1_000_000]), number(I64)),
        read_column(DurationNanosecondArray::from(vec![-1_000_000_000]), number(I64)),
        read_column(TimestampSecondArray::from(vec![-1]).with_timezone("Asia/Tokyo"), number(I64)),
        read_column(Date64Array::from(vec![-1000]), number(I64)),
    ] {
        assert_eq!(found, r#"[{"x": -1000000}]"#);
    }
    let waits = Arc::new(DurationSecondArray::from(vec![2])) as ArrayRef;
    let nested = StructArray::try_from(vec![("wait", waits)]).unwrap();
    assert_eq!(read_column(nested, table([("wait", number(I64))]).element), r#"[{"x": {"wait": 2000000}}]"#);
    assert!(read_column(DurationSecondArray::from(vec![i64::MAX]), number(I64)).contains("that fits `i64`"));
    assert_starts(read_column(DurationSecondArray::from(vec![1]), number(F64)), "column `x` holds Duration");
    assert_starts(read_column(Time32SecondArray::from(vec![1]), number(I32)), "column `x` holds Time32");
}

#[test]
fn a_timestamp_is_a_date_at_midnight_in_its_own_zone() {
    // In UTC.
    const MARCH_1_2024: i64 = 1_709_251_200;
    const NOVEMBER_4_2018: i64 = 1_541_289_600;
    let at = |seconds: i64, zone: &str| TimestampMillisecondArray::from(vec![1000 * seconds]).with_timezone(zone);
    for (hours, zone) in [(5, "America/New_York"), (-9, "Asia/Tokyo"), (-2, "+02:00"), (0, "Etc/UTC")] {
        assert_eq!(read_column(at(MARCH_1_2024 + 3600 * hours, zone), Element::Date), r#"[{"x": "2024-03-01"}]"#);
    }
    assert!(read_column(at(MARCH_1_2024, "America/New_York"), Element::Date).contains("is no midnight"));
    assert_starts(read_column(at(MARCH_1_2024, "Mars/Olympus"), Element::Date), "column `x` holds Timestamp");
    // Its clocks went from 23:59 to 01:00.
    assert_eq!(
        read_column(at(NOVEMBER_4_2018 + 3 * 3600, "America/Sao_Paulo"), Element::Date),
        r#"[{"x": "2018-11-04"}]"#
    );

    // PyArrow stores seconds as milliseconds.
    let original = TimestampSecondArray::from(vec![0]).with_timezone("Asia/Tokyo").data_type().clone();
    let file = parquet(Arc::new(at(MARCH_1_2024 - 9 * 3600, "UTC")), Field::new("x", original, true));
    assert_eq!(read("t.parquet", file, &table([("x", Element::Date)])), r#"[{"x": "2024-03-01"}]"#);
    let text = "x\n2024-03-01 00:00:00-05:00";
    assert_eq!(read("t.csv", text, &table([("x", Element::Date)])), r#"[{"x": "2024-03-01"}]"#);
}

#[test]
fn a_uuid_is_its_usual_text() {
    let column = FixedSizeBinaryArray::try_from_iter([b"\x00\xff23456789abcdef"].into_iter()).unwrap();
    let extension = std::collections::HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
    let field = Field::new("x", column.data_type().clone(), true).with_metadata(extension);
    assert_eq!(read_field(field, Arc::new(column), Element::Str), r#"[{"x": "00ff3233-3435-3637-3839-616263646566"}]"#);
}

#[test]
fn the_schema_that_is_written_does_not_depend_on_the_values() {
    let input = table([("sum", Element::Decimal(2)), ("name", Element::Str)]);
    for rows in ["[]", r#"[{"sum": 1, "name": ""}]"#, r#"[{"sum": 12345678901234567890123, "name": "x"}]"#] {
        let file = std::io::Cursor::new(write("t.arrow", &input, rows));
        let schema = arrow_ipc::reader::FileReader::try_new(file, None).unwrap().schema();
        let types: Vec<_> = schema.fields().iter().map(|field| field.data_type().clone()).collect();
        assert_eq!(types, [arrow_schema::DataType::Decimal128(38, 2), arrow_schema::DataType::Utf8]);
    }
}
