//! The queries from their SQL.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use gc::Graph;
use gc_run::command::InputArguments;
use gc_sql::{Catalog, Files};
use libtest_mimic::Failed;

use crate::{FULL_TABLES, Query, SMALL_TABLES};

/// For small tables: the literals that `small_query` has other parameters for, each with its query and its new text.
const CHANGES: &[(usize, &str, &str)] = &[
    (8, "BRAZIL", "UNITED STATES"),
    (17, "Brand#23", "Brand#32"),
    (17, "MED BOX", "LG PKG"),
    (18, "300", "250"),
    (20, "forest%", "f%"),
    (20, "CANADA", "UNITED STATES"),
    (21, "SAUDI ARABIA", "UNITED STATES"),
];

pub fn small(number: i32) -> Result<Query, Failed> {
    static GRAPHS: LazyLock<Vec<String>> = LazyLock::new(|| translate(&SMALL_TABLES, CHANGES));
    load(&GRAPHS[number as usize - 1], &SMALL_TABLES)
}

pub fn full(number: i32) -> Result<Query, Failed> {
    static GRAPHS: LazyLock<Vec<String>> = LazyLock::new(|| translate(&FULL_TABLES, &[]));
    load(&GRAPHS[number as usize - 1], &FULL_TABLES)
}

fn load(graph: &str, tables: &Path) -> Result<Query, Failed> {
    Query::new(Graph::check_text("tpch.sql".as_ref(), graph, &[])?, tables, &[])
}

/// The graphs of all the queries. They share a catalog, so that each table is measured once.
fn translate(tables: &Path, changes: &[(usize, &str, &str)]) -> Vec<String> {
    let read = |name| fs::read_to_string(gc_tests::root().join("bench").join(name)).expect("the SQL can be read");
    let mut queries: Vec<_> =
        read("tpch.sql").replace("{fraction}", "0.0001").split(';').take(22).map(String::from).collect();
    for &(number, old, new) in changes {
        queries[number - 1] = queries[number - 1].replace(old, new);
    }
    queries[0].insert_str(0, &read("tpch_tables.sql"));
    let catalog =
        Catalog::new(Files(InputArguments { input_folder: Some(tables.into()), ..InputArguments::default() }));
    queries
        .iter()
        .map(|query| gc_sql::translate("tpch.sql", query, &catalog).unwrap_or_else(|error| panic!("{error}")))
        .collect()
}
