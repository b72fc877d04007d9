//! Arrow's own files, also known as Feather. Its streams are read too.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::FileWriter;
use gc_plan::{Element, Value};

use super::export::Export;
use super::{ArrowError, Leaf, by_columns, decode, load};
use crate::table::Table;
use crate::{Cause, Report, Source};

const FILE_MAGIC: &[u8] = b"ARROW1";
const STREAM_MAGIC: &[u8] = &[0xff; 4];

pub fn read(table: &mut Table, path: &Path, report: &Report) -> Result<(), Cause> {
    let mut start = Vec::new();
    File::open(path)?.take(FILE_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_stream = start.starts_with(STREAM_MAGIC);
    if !is_stream && start != FILE_MAGIC {
        return Err(ArrowError::Damaged("it does not start as an Arrow file does".to_owned()).into());
    }
    let schema = decode(|| match File::open(path)? {
        file if is_stream => StreamReader::try_new_buffered(file, None).map(|reader| reader.schema()),
        file => FileReader::try_new_buffered(file, None).map(|reader| reader.schema()),
    })?;
    let leaves = Leaf::in_use(table, schema.fields())?;
    let is_used = |&root: &usize| leaves.iter().any(|leaf| leaf.path[0] == *schema.field(root).name());
    let roots = Some((0..schema.fields().len()).filter(is_used).collect());

    let source = BufReader::new(Source::open(path, report)?);
    let mut reader: Box<dyn Iterator<Item = _>> = if is_stream {
        Box::new(decode(|| StreamReader::try_new(source, roots))?)
    } else {
        Box::new(decode(|| FileReader::try_new(source, roots))?)
    };
    let batches = std::iter::from_fn(|| decode(|| reader.next().transpose()).transpose());
    load(table, batches, 0, |table, batch: Result<RecordBatch, _>| {
        let batch = batch?;
        by_columns(table, batch.num_rows(), |index, piece| leaves[index].import(&batch, piece))
    })
}

pub fn write(out: &mut impl Write, element: &Element, value: &Value) -> Result<(), ArrowError> {
    let export = Export::new(element, value);
    let written = FileWriter::try_new(out, &export.schema).and_then(|mut writer| {
        export.batches().into_iter().try_for_each(|rows| writer.write(&export.batch(rows)?))?;
        writer.finish()
    });
    written.map_err(|cause| ArrowError::Encode(cause.to_string()))
}
