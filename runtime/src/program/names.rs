//! Resolves the names and paths that a library's caller gives for inputs and outputs, and assembles an input that is
//! given field by field.

use gc_plan::{Element, Input, name};

use super::Program;
use crate::error::unknown_name;
use crate::{Array, Error, ErrorKind, Field, Leaf};

/// The index of the input or output that a path starts with, and the field if the path names one.
pub fn find<'a>(
    kind: &str,
    path: &str,
    all: impl Iterator<Item = (&'a String, &'a Element)> + Clone,
) -> Result<(usize, Option<Field>), Error> {
    let fitting =
        all.clone().enumerate().filter_map(|(index, known)| Some((index, known, name::strip(path, known.0)?)));
    let Some((index, (name, element), rest)) = fitting.max_by_key(|(_, (name, _), _)| name.len()) else {
        let known: Vec<_> = all.map(|(name, _)| name.clone()).collect();
        let name = path.split_once('.').map_or(path, |(name, _)| name);
        return Err(ErrorKind::Input.because(unknown_name(kind, name, &known)));
    };
    let missing = |rest| ErrorKind::Input.because(format!("{kind} `{name}` holds `{element}`, which has no `{rest}`"));
    Ok((index, rest.map(|rest| Field::find(element, rest).ok_or_else(|| missing(rest))).transpose()?))
}

impl Program {
    /// The index of the input that a path starts with, and the field if the path names one.
    #[doc(hidden)]
    pub fn find_input(&self, path: &str) -> Result<(usize, Option<Field>), Error> {
        find("input", path, self.signature().inputs.iter().map(|input| (&input.name, &input.element)))
    }
}

/// For each input of the signature, its array if the caller gave one. The arrays are ready to be read.
pub fn gather<'a>(
    program: &Program,
    given: impl IntoIterator<Item = (&'a str, Array)>,
) -> Result<Vec<Option<Array>>, Error> {
    let signature = program.signature();
    let (mut arrays, mut parts) = (vec![None; signature.inputs.len()], Vec::new());
    for (path, array) in given {
        let (index, field) = program.find_input(path)?;
        let input = &signature.inputs[index];
        let element = field.as_ref().map_or(&input.element, |field| &field.element);
        if !array.leaves.iter().map(Leaf::scalar).eq(element.leaves()) {
            return wrong(format!(
                "input `{path}` holds `{element}`, but its value is stored as `{}`",
                array.type_name()
            ));
        }
        array.wait_if_pinned()?;
        match field {
            Some(field) => parts.push((index, field, array)),
            None if arrays[index].is_some() => return wrong(format!("input `{path}` is given twice")),
            None => arrays[index] = Some(array),
        }
    }
    parts.sort_by_key(|(index, field, _)| (*index, field.leaves.start));
    for fields in parts.chunk_by(|a, b| a.0 == b.0) {
        let (index, input) = (fields[0].0, &signature.inputs[fields[0].0]);
        if arrays[index].is_some() {
            return wrong(format!("input `{}` is given twice", input.name));
        }
        arrays[index] = Some(join(input, fields)?);
    }
    Ok(arrays)
}

/// Assembles an input from its fields, which are sorted by their first leaf.
fn join(input: &Input, fields: &[(usize, Field, Array)]) -> Result<Array, Error> {
    let (name, (_, first, Array { shape, .. })) = (&input.name, &fields[0]);
    if input.element.is_sparse() {
        return wrong(format!("input `{name}` is a sparse matrix, which is given whole"));
    }
    let mut leaves = Vec::new();
    for (_, field, array) in fields {
        if field.leaves.start < leaves.len() {
            return wrong(format!("input `{name}.{}` is given twice", field.name));
        } else if array.shape != *shape {
            let (one, other, found) = (&first.name, &field.name, &array.shape);
            return wrong(format!("input `{name}.{one}` has shape {shape:?}, but `{name}.{other}` has {found:?}"));
        } else if field.leaves.start == leaves.len() {
            leaves.extend_from_slice(&array.leaves);
        }
    }
    let Some((_, missing)) = input.element.cells().into_iter().find(|(_, cell)| cell.start == leaves.len()) else {
        return Ok(Array { shape: shape.clone(), leaves });
    };
    // The main leaf of a cell has the shortest path.
    let path = input.element.leaf_paths()[missing].iter().min_by_key(|path| path.len()).cloned().unwrap_or_default();
    wrong(format!("input `{name}{path}` is missing"))
}

fn wrong<T>(message: String) -> Result<T, Error> {
    Err(ErrorKind::Input.because(message))
}
