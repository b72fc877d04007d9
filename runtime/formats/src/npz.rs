//! Reads what `numpy.savez` writes: a zip archive with a `.npy` for each array. Sparse matrices are in `sparse::npz`.

use std::io::{BufReader, Read};

use zip::ZipArchive;

use crate::source::ReadSeek;
use crate::sparse::npz::NpzError;
use crate::{ByteSource, Cause, find_columns};

fn open(source: &ByteSource) -> Result<ZipArchive<impl ReadSeek + use<>>, Cause> {
    Ok(ZipArchive::new(BufReader::new(source.stream(0)?)).map_err(NpzError::from)?)
}

/// The names of the arrays, of which there is at least one.
pub fn names(source: &ByteSource) -> Result<Vec<String>, Cause> {
    let names =
        Vec::from_iter(open(source)?.file_names().filter_map(|name| name.strip_suffix(".npy")).map(String::from));
    if names.is_empty() { Err(Cause::Foreign("a zip archive with no NumPy array")) } else { Ok(names) }
}

/// Whether these are the arrays of `scipy.sparse.save_npz`.
pub fn is_sparse(names: &[String]) -> bool {
    ["format", "shape", "data"].iter().all(|wanted| names.iter().any(|name| name == wanted))
}

fn member<'a>(source: &ByteSource<'a>, name: &str) -> Result<ByteSource<'a>, Cause> {
    let mut bytes = Vec::new();
    open(source)?.by_name(&format!("{name}.npy")).map_err(NpzError::from)?.read_to_end(&mut bytes)?;
    Ok(source.with_contents(bytes))
}

/// Each array's name and its `.npy`.
pub fn members<'a>(source: &ByteSource<'a>) -> Result<Vec<(String, ByteSource<'a>)>, Cause> {
    names(source)?.into_iter().map(|name| member(source, &name).map(|file| (name, file))).collect()
}

/// The `.npy` of the only array, or else of the one that has an input's name.
pub fn array_for<'a>(source: &ByteSource<'a>, input: &str) -> Result<ByteSource<'a>, Cause> {
    let names = names(source)?;
    match find_columns(&[input], &names) {
        _ if is_sparse(&names) => Err(NpzError::Sparse.into()),
        _ if names.len() == 1 => member(source, &names[0]),
        Ok(positions) => member(source, &names[positions[0]]),
        Err(_) => Err(NpzError::Several(names.join("`, `")).into()),
    }
}
