//! Values in a folder, by name: `NAME.EXT`, or a `NAME.FIELD.npy` for each leaf of a tuple or a record.

use std::fs;
use std::path::{Path, PathBuf};

use gc_plan::{Element, Input, Value};

use crate::{Cause, EXTENSIONS, Error, Report, file, npy, read, write};

/// Data files that no [`Format`] reads. They get an error, where other files are passed over.
const OTHER_DATA: [&str; 3] = ["parquet", "arrow", "tbl"];

fn leaf_files(folder: &Path, name: &str, element: &Element) -> Vec<PathBuf> {
    element.leaf_paths().iter().map(|path| folder.join(format!("{name}{path}.npy"))).collect()
}

pub fn write_to_folder(folder: &Path, name: &str, element: &Element, value: &Value) -> Result<(), Error> {
    if element.is_sparse() {
        return write(&folder.join(format!("{name}.json")), element, value);
    }
    for (path, column) in leaf_files(folder, name, element).iter().zip(&value.columns) {
        file::write_whole(path, |out| Ok(npy::write(out, &value.shape, column)?)).map_err(|cause| cause.at(path))?;
    }
    Ok(())
}

/// As [`read`], from the input's file or files in a folder, if it has any.
pub fn read_from_folder(folder: &Path, input: &Input, used: &[bool], report: &Report) -> Result<Option<Value>, Error> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(|cause| Cause::from(cause).at(folder))? {
        let entry = entry.map_err(|cause| Cause::from(cause).at(folder))?;
        if let Some((stem, extension)) = entry.file_name().to_string_lossy().split_once('.')
            && stem == input.name
            && (OTHER_DATA.contains(&extension)
                || EXTENSIONS.iter().any(|(known, _)| extension.eq_ignore_ascii_case(known)))
        {
            files.push(entry.path());
        }
    }
    files.sort();
    let fields = match input.element {
        Element::Scalar(_) | Element::Sparse(_) => Vec::new(),
        _ => leaf_files(folder, &input.name, &input.element),
    };
    match (files.as_slice(), fields.iter().find(|field| field.exists())) {
        ([], None) => Ok(None),
        ([], Some(_)) => read_fields(&fields, input, used, report).map(Some),
        ([file], None) => read(file, input, used, report).map(Some),
        ([file], Some(rival)) | ([file, rival, ..], _) => Err(Cause::Rival(rival.clone()).at(file)),
    }
}

fn read_fields(files: &[PathBuf], input: &Input, used: &[bool], report: &Report) -> Result<Value, Error> {
    let mut value = Value { shape: Vec::new(), columns: Vec::new() };
    for ((file, scalar), &is_used) in files.iter().zip(input.element.leaves()).zip(used) {
        let leaf = Input { element: Element::Scalar(scalar), default: None, ..input.clone() };
        let Value { shape, columns } = read(file, &leaf, &[is_used], report)?;
        if !value.columns.is_empty() && shape != value.shape {
            return Err(Cause::FieldShape { shape, other: files[0].clone(), other_shape: value.shape }.at(file));
        }
        value.shape = shape;
        value.columns.extend(columns);
    }
    Ok(value)
}
