//! Parquet's row groups: their bounds, and skipping them.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::*;
use gc_formats::Batches;
use gc_plan::Element::{Date, Decimal, Str};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataBuilder, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;

use crate::batches::shown;
use crate::tables::{number, table};
use crate::*;

/// Writes a column `x`. `claimed` replaces the statistics of each group.
fn save(path: &Path, column: impl Array + 'static, group: usize, claimed: Option<Statistics>) {
    let batch = RecordBatch::try_from_iter([("x", Arc::new(column) as ArrayRef)]).unwrap();
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(group)).set_statistics_truncate_length(Some(3));
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let metadata = writer.close().unwrap();
    if let Some(claimed) = claimed {
        let mut groups = metadata.row_groups().to_vec();
        for chunk in groups.iter_mut().map(|group| &mut group.columns_mut()[0]) {
            *chunk = chunk.clone().into_builder().set_statistics(claimed.clone()).build().unwrap();
        }
        let metadata = ParquetMetaDataBuilder::new(metadata.file_metadata().clone()).set_row_groups(groups).build();
        ParquetMetaDataWriter::new(File::options().append(true).open(path).unwrap(), &metadata).finish().unwrap();
    }
}

/// The bounds of each two rows, with `!` where they are known to have no nulls.
fn bounds(column: impl Array + 'static, claimed: Option<Statistics>, element: Element) -> String {
    let (folder, report, input) = (TempDir::new().unwrap(), Report::default(), table([("x", element.clone())]));
    save(&folder.path().join("t.parquet"), column, 2, claimed);
    let found =
        Batches::open(folder.path(), request(&input, &[true; 4], &report)).unwrap().statistics().unwrap().unwrap();
    assert!(found.min.holds(&input.element) && found.max.holds(&input.element));
    let group = |group: usize| {
        let [min, max] = [&found.min, &found.max].map(|end| shown(&input, &end.rows(group..group + 1)));
        let range = format!("{}..{}", &min[7..min.len() - 2], &max[7..max.len() - 2]);
        let mark = if element.is_optional() && found.is_known[0][group] { "!" } else { "" };
        format!("{}{mark}", if found.is_known[element.leaves().len() - 1][group] { &range } else { "?" })
    };
    (0..found.min.len()).map(group).collect::<Vec<_>>().join(" ")
}

#[test]
fn bounds_come_in_the_declared_type() {
    let integers = || Int32Array::from(vec![Some(3), Some(-2), None, Some(300), None, None]);
    assert_eq!(bounds(integers(), None, number(I64).optional()), "-2..3! 300..300 ?");
    assert_eq!(bounds(integers(), None, number(I8)), "-2..3 ? ?");
    assert_eq!(bounds(integers(), None, Decimal(1)), "-2.0..3.0 300.0..300.0 ?");
    assert_eq!(bounds(UInt32Array::from(vec![1, u32::MAX]), None, number(I64)), "1..4294967295");
    assert_eq!(bounds(UInt64Array::from(vec![1, u64::MAX]), None, number(U64)), "1..18446744073709551615");
    assert_eq!(bounds(Int8Array::from(vec![-1, 1]), None, number(F32)), "-1.0..1.0");
    assert_eq!(bounds(BooleanArray::from(vec![true, false, true]), None, number(Bool)), "false..true true..true");
    assert_eq!(bounds(Date32Array::from(vec![1, -1]), None, Date), r#""1969-12-31".."1970-01-02""#);
    assert_eq!(bounds(TimestampMillisecondArray::from(vec![2, 1]), None, number(I64)), "1000..2000");
    assert_eq!(bounds(DurationSecondArray::from(vec![2, 1]), None, number(I64)), "1000000..2000000");
    for digits in [5, 15, 30] {
        let decimals = Decimal128Array::from(vec![250, -300]).with_precision_and_scale(digits, 2).unwrap();
        assert_eq!(bounds(decimals, None, Decimal(1)), "-3.0..2.5");
    }
    assert_eq!(bounds(Float64Array::from(vec![f64::NAN, 1.5, f64::NAN]), None, number(F32)), "1.5..1.5 ?");
    assert_eq!(bounds(StringArray::from(vec!["é", "z", "abcd", "abcz"]), None, Str), r#""z".."é" "abc".."abd""#);
    assert_eq!(bounds(StringArray::from(vec!["1 Mar 2024", "2 Jan 2024"]), None, Date), "?");
}

#[test]
fn doubtful_bounds_are_unknown() {
    let legacy = |min, max| Some(Statistics::int32(Some(min), Some(max), None, None, true));
    assert_eq!(bounds(Int32Array::from(vec![1, -1]), legacy(-1, 1), number(I32).optional()), "-1..1!");
    assert_eq!(bounds(UInt32Array::from(vec![1, u32::MAX]), legacy(-1, 1), number(U32)), "?");
    let legacy = Statistics::byte_array(Some("é".into()), Some("z".into()), None, None, true);
    assert_eq!(bounds(StringArray::from(vec!["é", "z"]), Some(legacy), Str), "?");
    let cut = Statistics::byte_array(Some(vec![0xc3].into()), Some("ê".into()), None, None, false);
    assert_eq!(bounds(StringArray::from(vec!["é"]), Some(cut), Str), "?");
    let [min, max] = [vec![0u8], vec![1]].map(|bytes| Some(bytes.into()));
    let decimals = Decimal128Array::from(vec![256]).with_precision_and_scale(30, 0).unwrap();
    assert_eq!(bounds(decimals, Some(Statistics::fixed_len_byte_array(min, max, None, None, false)), Decimal(0)), "?");

    let inverted = Statistics::int32(Some(9), Some(1), None, None, false);
    assert_eq!(bounds(Int32Array::from(vec![1, 9]), Some(inverted), number(I32)), "?");
    let inverted = Statistics::byte_array(Some("z".into()), Some("a".into()), None, None, false);
    assert_eq!(bounds(StringArray::from(vec!["a", "z"]), Some(inverted), Str), "?");

    let floats = |min, max| {
        let claimed = Statistics::double(Some(min), Some(max), None, None, false);
        bounds(Float64Array::from(vec![0.0, -0.0]), Some(claimed), number(F64))
    };
    assert_eq!([floats(0.0, -0.0), floats(0.0, f64::NAN), floats(1.0, -1.0)], ["-0.0..0.0", "?", "?"]);
}

#[test]
fn skipped_groups_are_not_read_but_are_counted() {
    let (folder, input, report) = (TempDir::new().unwrap(), table([("x", number(I64))]), Report::default());
    let path = |name: &str| folder.path().join(name);
    save(&path("1.parquet"), Int64Array::from_iter_values(0..50_000), 2000, None);
    save(&path("2.parquet"), Int64Array::from_iter_values(50_000..200_000), 2000, None);
    let mut batches = Batches::open(folder.path(), request(&input, &[true], &report)).unwrap();
    let min = batches.statistics().unwrap().unwrap().min;
    batches.skip(&min.columns[0].iter().map(|min| ![48_000, 50_000, 90_000].contains(&min)).collect::<Vec<_>>());
    let mut found = Vec::new();
    while let Some(batch) = batches.next(3000).unwrap() {
        found.push(batch.first_row..batch.first_row + batch.value.len() as u64);
        assert!(batch.value.columns[0].iter().eq(found[found.len() - 1].clone()));
    }
    assert_eq!(found, [48_000..51_000, 51_000..52_000, 90_000..92_000]);
    assert_eq!(batches.shape().unwrap(), [200_000]);
    let size: u64 = ["1.parquet", "2.parquet"].iter().map(|name| path(name).metadata().unwrap().len()).sum();
    assert_eq!(report.read_bytes.load(Relaxed), report.total_bytes.load(Relaxed));
    assert!((size * 2 / 100..size * 5 / 100).contains(&report.read_bytes.load(Relaxed)));

    fs::write(path("3.csv"), "x\n1").unwrap();
    assert!(Batches::open(folder.path(), request(&input, &[true], &report)).unwrap().statistics().unwrap().is_none());
}
