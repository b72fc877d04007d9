//! Which files of a folder are read: all its data, once, or else there is an error.

use std::path::Path;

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
    for name in ["b.feather", "part-0", "b.csv.zst", "b.parquet.gz", "b.json", "b.txt", "c/b.xlsx"] {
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
    for names in ["x.feather", "X.csv.zst", "x", "x.2024.csv"] {
        assert_starts(find(names, "y"), "it is named for this input");
    }
    assert!(find("x.csv x.csv.gz", "y").contains("is for the same input"));
    assert_eq!([find("X.csv", "X"), find("x.md x.columns xs.csv", "y")], ["nothing"; 2]);
}
