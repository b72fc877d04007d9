//! The tables, as text files that `--inputs` reads.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tpchgen::generators::*;

/// The folder of the tables at a scale factor. It is kept for later runs.
pub fn tables(scale: f64) -> PathBuf {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = parent.join(format!("tpch-{scale}"));
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(parent).expect("the target folder can be written");
        generate(scale, unfinished.path()).expect("the tables can be written");
        let renamed = fs::rename(unfinished.path(), &folder);
        assert!(folder.exists(), "neither this run nor another made {}: {renamed:?}", folder.display());
    }
    folder
}

fn generate(scale: f64, folder: &Path) -> io::Result<()> {
    write(&folder.join("region"), "r", "regionkey name comment", RegionGenerator::new(scale, 1, 1).iter())?;
    write(&folder.join("nation"), "n", "nationkey name regionkey comment", NationGenerator::new(scale, 1, 1).iter())?;
    let columns = "suppkey name address nationkey phone acctbal comment";
    write(&folder.join("supplier"), "s", columns, SupplierGenerator::new(scale, 1, 1).iter())?;
    let columns = "custkey name address nationkey phone acctbal mktsegment comment";
    write(&folder.join("customer"), "c", columns, CustomerGenerator::new(scale, 1, 1).iter())?;
    let columns = "partkey name mfgr brand type size container retailprice comment";
    write(&folder.join("part"), "p", columns, PartGenerator::new(scale, 1, 1).iter())?;
    let columns = "partkey suppkey availqty supplycost comment";
    write(&folder.join("partsupp"), "ps", columns, PartSuppGenerator::new(scale, 1, 1).iter())?;
    let columns = "orderkey custkey orderstatus totalprice orderdate orderpriority clerk shippriority comment";
    write(&folder.join("orders"), "o", columns, OrderGenerator::new(scale, 1, 1).iter())?;
    let columns = "orderkey partkey suppkey linenumber quantity extendedprice discount tax returnflag linestatus \
        shipdate commitdate receiptdate shipinstruct shipmode comment";
    write(&folder.join("lineitem"), "l", columns, LineItemGenerator::new(scale, 1, 1).iter())
}

fn write(table: &Path, prefix: &str, columns: &str, mut rows: impl Iterator<Item = impl Display>) -> io::Result<()> {
    let names: Vec<_> = columns.split(' ').map(|column| format!("{prefix}_{column}")).collect();
    fs::write(table.with_extension("columns"), names.join(","))?;
    let mut file = BufWriter::new(File::create(table.with_extension("tbl"))?);
    rows.try_for_each(|row| writeln!(file, "{row}"))?;
    file.flush()
}
