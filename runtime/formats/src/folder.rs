//! Values in a folder, by name: `NAME.EXT`, or a `NAME.FIELD.npy` for each leaf of a tuple or a record.

use std::fs;
use std::path::{Path, PathBuf};

use gc_plan::{Element, Input, Value};

use crate::{Cause, EXTENSIONS, Error, Request, file, is_table, npy, read, write};

fn is_numbers(element: &Element) -> bool {
    element.cells().iter().all(|(cell, _)| matches!(cell, Element::Scalar(_)))
}

fn leaf_files(folder: &Path, name: &str, element: &Element) -> Vec<PathBuf> {
    element.leaf_paths().iter().map(|path| folder.join(format!("{name}{path}.npy"))).collect()
}

pub fn write_to_folder(folder: &Path, name: &str, element: &Element, value: &Value) -> Result<(), Error> {
    if cfg!(feature = "arrow") && is_table(element, value.shape.len()) {
        return write(&folder.join(format!("{name}.parquet")), element, value);
    }
    if !is_numbers(element) {
        return write(&folder.join(format!("{name}.json")), element, value);
    }
    for (path, column) in leaf_files(folder, name, element).iter().zip(&value.columns) {
        file::write_whole(path, |out| Ok(npy::write(out, &value.shape, column)?)).map_err(|cause| cause.at(path))?;
    }
    Ok(())
}

/// As [`read`], from the input's file or files in a folder, if it has any.
pub fn read_from_folder(folder: &Path, request: Request) -> Result<Option<Value>, Error> {
    let (input, mut files) = (request.input, Vec::new());
    for entry in fs::read_dir(folder).map_err(|cause| Cause::from(cause).at(folder))? {
        let entry = entry.map_err(|cause| Cause::from(cause).at(folder))?;
        let is_known = |extension: &str| EXTENSIONS.iter().any(|(known, _)| extension.eq_ignore_ascii_case(known));
        let is_input = match entry.file_name().to_string_lossy().strip_prefix(&input.name) {
            Some("") => is_table(&input.element, input.extents.len()) && entry.path().is_dir(),
            rest => rest.and_then(|rest| rest.strip_prefix('.')).is_some_and(is_known),
        };
        files.extend(is_input.then(|| entry.path()));
    }
    files.sort();
    let has_fields = !input.element.fields().is_empty() && is_numbers(&input.element);
    let fields = if has_fields { leaf_files(folder, &input.name, &input.element) } else { Vec::new() };
    match (files.as_slice(), fields.iter().find(|field| field.exists())) {
        ([], None) => Ok(None),
        ([], Some(_)) => read_fields(&fields, request).map(Some),
        ([file], None) => read(file, request).map(Some),
        ([file], Some(rival)) | ([file, rival, ..], _) => Err(Cause::Rival(rival.clone()).at(file)),
    }
}

fn read_fields(files: &[PathBuf], request: Request) -> Result<Value, Error> {
    let Request { input, used, .. } = request;
    let mut value = Value { shape: Vec::new(), columns: Vec::new() };
    for ((file, scalar), &is_used) in files.iter().zip(input.element.leaves()).zip(used) {
        let leaf = Input { element: Element::Scalar(scalar), default: None, ..input.clone() };
        let Value { shape, columns } = read(file, Request { input: &leaf, used: &[is_used], ..request })?;
        if !value.columns.is_empty() && shape != value.shape {
            return Err(Cause::FieldShape { shape, other: files[0].clone(), other_shape: value.shape }.at(file));
        }
        value.shape = shape;
        value.columns.extend(columns);
    }
    Ok(value)
}
