//! Which files of a folder are read: all its data, once, or else there is an error.

use std::path::Path;

use gc_formats::Batches;
use gc_plan::Element::{Date, Decimal, Str};

use crate::batches::shown;
use crate::tables::{number, table};
use crate::*;

fn ids() -> Input {
    table([("id", number(I8))])
}

/// A folder with these files. Each one that can hold a table has a row with its position.
fn folder_of(names: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (index, path) in names.split(' ').map(|name| folder.path().join(name)).enumerate() {
        if gc_formats::write(&path, &ids().element, &value(&ids(), &format!(r#"[{{"id": {index}}}]"#))).is_err() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "other").unwrap();
        }
    }
    folder
}

fn read_ids(path: impl AsRef<Path>) -> Result<Vec<u8>, String> {
    let value = gc_formats::read(path.as_ref(), request(&ids(), &[true], &Report::default()));
    value.map(|value| value.columns[0].bytes().to_vec()).map_err(|error| error.to_string())
}

#[test]
fn only_what_is_plainly_no_data_is_passed_over() {
    let others = "README README.txt LICENSE about.md x.columns _SUCCESS .a.csv.crc _temporary/0.csv";
    assert_eq!(read_ids(folder_of(&format!("a.csv.gz b.csv c/d.TSV.GZ {others}"))), Ok(vec![0, 1, 2]));
    for name in ["b.orc", "b.csv.xz", "b.npy", "b.txt", "c/b.xlsx"] {
        let error = read_ids(folder_of(&format!("a.csv {name}"))).unwrap_err();
        assert!(error.contains(&format!("{name}`: it is in a table's folder")), "{error}");
    }
}

#[test]
#[cfg(unix)]
fn a_linked_folder_is_read_once() {
    let folder = folder_of("t/a/0.csv other/1.csv");
    let link = |target, name| std::os::unix::fs::symlink(target, folder.path().join("t").join(name)).unwrap();
    link("../other", "b");
    link("a", "latest");
    link("..", "a/up");
    assert_eq!(read_ids(folder.path().join("t")), Ok(vec![0, 1]));
    link("..", "outside");
    assert!(read_ids(folder.path().join("t")).unwrap_err().contains("outside`: it is a link to a folder that holds"));
    link("gone", "broken");
    assert!(read_ids(folder.path().join("t")).unwrap_err().contains("broken`"));
}

#[test]
fn a_table_with_a_log_is_refused_by_name() {
    for (names, part, kind) in [
        ("t/year=1/a.parquet t/_delta_log/0.json", "t/year=1", "Delta Lake"),
        ("t/data/a.parquet t/metadata/v1.metadata.json", "t/data", "Iceberg"),
        ("t/a.parquet t/.hoodie/hoodie.properties", "t", "Hudi"),
    ] {
        let folder = folder_of(names);
        for path in ["", "t", part] {
            assert!(read_ids(folder.path().join(path)).unwrap_err().contains(kind), "{kind} from `{path}`");
        }
    }
}

#[test]
fn a_file_that_is_named_for_an_input_is_never_ignored() {
    let find = |names: &str, other_input: &str| {
        let (input, report, folder) = (ids(), Report::default(), folder_of(names));
        let all_inputs = &[ids(), Input { name: other_input.into(), ..ids() }];
        match gc_formats::read_from_folder(folder.path(), Request { all_inputs, ..request(&input, &[true], &report) }) {
            Ok(found) => found.map_or("nothing".into(), |value| shown(&input, &value)),
            Err(error) => error.cause.to_string(),
        }
    };
    for names in ["x.csv.gz", "X.csv", "X/a.csv", "x.csv X.tsv x.xlsx x.old.csv"] {
        assert_eq!(find(names, "y"), r#"[{"id": 0}]"#, "{names}");
    }
    for names in ["x.orc", "X.csv.xz", "x.2024.csv"] {
        assert_starts(find(names, "y"), "it is named for this input");
    }
    assert!(find("x.csv x.csv.gz", "y").contains("is for the same input"));
    assert_eq!([find("X.csv", "X"), find("x.md x.columns xs.csv", "y")], ["nothing"; 2]);
}

/// A folder with these files and their contents.
pub fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (path, bytes) in files.iter().map(|(name, bytes)| (folder.path().join(name), bytes)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn read_table(path: impl AsRef<Path>, input: &Input) -> String {
    let value = gc_formats::read(path.as_ref(), request(input, &[true; 64], &Report::default()));
    value.map_or_else(|error| error.cause.to_string(), |value| shown(input, &value))
}

#[test]
fn a_file_with_no_extension_or_a_wrong_one_is_known_by_its_start() {
    let names = ["t.parquet", "t.arrow", "t.arrows", "t.csv", "t.csv.gz", "t.jsonl.zst", "t.json"];
    let folder = TempDir::new().unwrap();
    for (index, name) in names.iter().enumerate() {
        let bytes = write(name, &ids(), &format!(r#"[{{"id": {index}}}]"#));
        fs::write(folder.path().join(format!("part-{index}")), bytes).unwrap();
    }
    assert_eq!(read_ids(&folder), Ok(vec![0, 1, 2, 3, 4, 5, 6]));
    assert_eq!(read_ids(folder.path().join("part-4")), Ok(vec![4]));
    for (old, new) in [("part-0", "part-0.csv"), ("part-1", "part-1.parquet"), ("part-3", "part-3.c000")] {
        fs::rename(folder.path().join(old), folder.path().join(new)).unwrap();
    }
    assert_eq!(read_ids(&folder), Ok(vec![0, 1, 2, 3, 4, 5, 6]));
    fs::write(folder.path().join("part-7"), b"Obj\x01").unwrap();
    assert!(read_ids(&folder).unwrap_err().contains("part-7`: it is an Avro file"));
}

#[test]
fn a_glob_reads_each_match_once() {
    let folder = folder_of("a/2.csv a/10.csv a/_tmp/3.csv b/c/4.parquet b/5.csv b/README.md");
    let read = |pattern| read_ids(folder.path().join(pattern));
    assert_eq!([read("*/*.csv"), read("**/*"), read("[b]")], [vec![0, 1, 4], vec![0, 1, 4, 3], vec![4, 3]].map(Ok));
    assert!(read("*.tsv").unwrap_err().contains("no file of a table matches"));
    let (input, report, output_files) = (ids(), Report::default(), &[folder.path().join("a/out.csv")]);
    let read = |pattern| {
        gc_formats::read(&folder.path().join(pattern), Request { output_files, ..request(&input, &[true], &report) })
    };
    assert!(read("a/*.csv").unwrap_err().to_string().contains("this run would write"));
    assert!(read("a/[0-9]*.csv").is_ok());
}

#[test]
fn partitions_are_columns() {
    let folder = folder_with(&[
        ("id=9/t/Day=2024-03-01/city=S%C3%A3o%2F1/0.csv", b"id\n1\n2"),
        ("id=9/t/Day=2024-03-02/city=__HIVE_DEFAULT_PARTITION__/0.jsonl", b"{\"id\": 3}"),
    ]);
    let input = table([("day", Date), ("id", number(I8)), ("city", Str.optional())]);
    let rows = [(1, 1, "\"São/1\""), (1, 2, "\"São/1\""), (2, 3, "null")]
        .map(|(day, id, city)| format!(r#"{{"day": "2024-03-0{day}", "id": {id}, "city": {city}}}"#));
    let read = |path, input| read_table(folder.path().join("id=9").join(path), input);
    assert_eq!([read("t", &input), read("t/*/*/0.*", &input)], [(); 2].map(|()| format!("[{}]", rows.join(", "))));
    assert_eq!(read("t/Day=2024-03-02", &input), format!("[{}]", rows[2]));
    assert_starts(read("t", &table([("city", Str)])), "its partition `city`: the value is null");
}

#[test]
fn a_pruned_partition_is_never_opened() {
    let folder = folder_with(&[("k=1/0.parquet", b"damaged"), ("k=2/0.csv", b"id,price\n7,1")]);
    let (input, report) = (table([("k", number(I8)), ("id", number(I8)), ("price", Decimal(37))]), Report::default());
    let mut batches = Batches::open(folder.path(), request(&input, &[true; 4], &report)).unwrap();
    let bounds = batches.partition_statistics().unwrap();
    assert_starts(shown(&input, &bounds.min), r#"[{"k": 1, "id": -128, "price": -9.999"#);
    assert_starts(shown(&input, &bounds.max), r#"[{"k": 1, "id": 127, "price": 9.999"#);
    batches.skip_files(&[true, false]);
    assert_starts(shown(&input, &batches.next(9).unwrap().unwrap().value), r#"[{"k": 2, "id": 7,"#);
}

#[test]
fn a_part_may_be_empty_or_lack_an_optional_column() {
    let other_columns = write("t.parquet", &table([("other", Date)]), "[]");
    let folder = folder_with(&[
        ("0.parquet", &write("t.parquet", &ids(), r#"[{"id": 0}]"#)),
        ("1.csv", b"id\n1"),
        ("2.csv", b"note,id\nlate,2"),
        ("3.jsonl", b"{\"id\": 3}"),
        ("4.parquet", &other_columns),
        ("5.parquet", b""),
        ("6.csv", b"\n"),
        ("7.json", b""),
    ]);
    let read = |name, element| read_table(&folder, &table([("id", number(I8)), (name, element)]));
    let rows = [(0, "null"), (1, "null"), (2, "\"late\""), (3, "null")]
        .map(|(id, note)| format!(r#"{{"id": {id}, "note": {note}}}"#));
    assert_eq!(read("note", Str.optional()), format!("[{}]", rows.join(", ")));
    assert_starts(read("note", Str), "there is no column `note`");
    assert_starts(read("remark", Str.optional()), "there is no column `remark`");
    let notes = table([("note", Str.optional())]);
    assert_eq!(read_table(&folder, &notes), r#"[{"note": null}, {"note": null}, {"note": "late"}, {"note": null}]"#);
    fs::write(folder.path().join("8.csv"), "headless,8").unwrap();
    assert!(read_table(&folder, &notes).contains("if the file has no header"));
}
