//! NumPy's `.npy`, versions 1 to 3: a magic string, a Python dictionary as text, and the elements.

use std::io::{self, Read, Write};

use gc_plan::{Column, Scalar, Value};

use crate::Cause;
use crate::dense::{Wanted, convert};
use crate::number::excerpt;

const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: usize = 1 << 20;
const TYPE_CODES: [(Scalar, &str); 12] = [
    (Scalar::Bool, "b1"),
    (Scalar::I8, "i1"),
    (Scalar::I16, "i2"),
    (Scalar::I32, "i4"),
    (Scalar::I64, "i8"),
    (Scalar::U8, "u1"),
    (Scalar::U16, "u2"),
    (Scalar::U32, "u4"),
    (Scalar::U64, "u8"),
    (Scalar::F16, "f2"),
    (Scalar::F32, "f4"),
    (Scalar::F64, "f8"),
];

#[derive(Debug, thiserror::Error)]
pub enum NpyError {
    #[error("this is not a .npy file: it does not start as `numpy.save` starts one")]
    Magic,
    #[error("it has .npy version {0}, and only versions 1 to 3 can be read")]
    Version(u8),
    #[error("the file is truncated: it ends in its header")]
    CutHeader,
    #[error("its header is damaged, with no valid `{0}`")]
    Header(&'static str),
    #[error("the file is truncated: shape {shape:?} needs {needed} bytes of data, and it has {found}")]
    CutData { shape: Vec<usize>, needed: u128, found: u64 },
    #[error("it holds complex numbers; save the real and imaginary parts as two arrays")]
    Complex,
    #[error("it holds a structured array; save each field as NAME.FIELD.npy, and use `--inputs`")]
    Structured,
    #[error("its elements are of NumPy's type `{0}`, which is no integer, float of up to 64 bits, or bool")]
    Type(String),
}

struct Header {
    scalar: Scalar,
    is_swapped: bool,
    is_fortran: bool,
    shape: Vec<usize>,
}

impl Header {
    /// Also gives its length.
    fn read(source: &mut impl Read) -> Result<(Self, u64), Cause> {
        let mut taken = 0;
        let mut take = |len: usize| {
            let mut bytes = Vec::new();
            taken += len as u64;
            source.by_ref().take(len as u64).read_to_end(&mut bytes)?;
            if bytes.len() == len { Ok(bytes) } else { Err(Cause::from(NpyError::CutHeader)) }
        };
        for &expected in MAGIC {
            if take(1)? != [expected] {
                return Err(NpyError::Magic.into());
            }
        }
        let len = match take(2)?[0] {
            1 => take(2)?,
            2 | 3 => take(4)?,
            version => return Err(NpyError::Version(version).into()),
        };
        let len = len.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > LONGEST_HEADER {
            return Err(NpyError::Header("length").into());
        }
        Ok((Self::parse(&String::from_utf8_lossy(&take(len)?))?, taken))
    }

    fn parse(text: &str) -> Result<Self, NpyError> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let after = |key: &'static str| Ok(text.split_once(&format!("'{key}':")).ok_or(NpyError::Header(key))?.1);
        let between = |key, open, close| {
            let inside = after(key)?.strip_prefix(open).and_then(|rest| rest.split_once(close));
            Ok(inside.ok_or(NpyError::Header(key))?.0)
        };
        if after("descr")?.starts_with('[') {
            return Err(NpyError::Structured);
        }
        let descr = between("descr", '\'', '\'')?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let scalar = match TYPE_CODES.iter().find(|(_, known)| *known == code) {
            Some((scalar, _)) => *scalar,
            None if code.starts_with('c') => return Err(NpyError::Complex),
            None => return Err(NpyError::Type(excerpt(descr))),
        };
        let is_fortran = match after("fortran_order")?.split([',', '}']).next() {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(NpyError::Header("fortran_order")),
        };
        // Python 2 wrote long integers with an `L`.
        let extents =
            between("shape", '(', ')')?.split_terminator(',').map(|extent| extent.trim_end_matches('L').parse());
        let shape = extents.collect::<Result<_, _>>().map_err(|_| NpyError::Header("shape"))?;
        let is_swapped = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
        Ok(Self { scalar, is_swapped, is_fortran, shape })
    }
}

pub fn read(source: &mut impl Read, file_len: Option<u64>, wanted: Wanted) -> Result<Value, Cause> {
    let (Header { scalar, is_swapped, is_fortran, shape }, taken) = Header::read(source)?;
    wanted.check(scalar, &shape)?;
    let len = shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent));
    let needed = len as u128 * scalar.bytes() as u128;
    if let Some(found) = file_len.map(|len| len.saturating_sub(taken)).filter(|&found| u128::from(found) < needed) {
        return Err(NpyError::CutData { shape, needed, found }.into());
    }
    if !wanted.is_used {
        return Ok(Value { shape, columns: vec![Column::zeroed(wanted.scalar, len)?] });
    }

    let mut column = Column::zeroed(scalar, len)?;
    source.read_exact(column.bytes_mut())?;
    if is_swapped {
        column.bytes_mut().chunks_exact_mut(scalar.bytes()).for_each(<[u8]>::reverse);
    }
    if scalar == Scalar::Bool {
        column.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if is_fortran && shape.len() > 1 && len > 0 {
        column = to_row_major(&column, &shape)?;
    }
    convert(shape, column, wanted.scalar)
}

fn to_row_major(column: &Column, shape: &[usize]) -> Result<Column, Cause> {
    let strides: Vec<usize> = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
    let mut rows = Column::zeroed(column.scalar(), column.len())?;
    let (mut indices, mut from) = (vec![0; shape.len()], 0);
    for to in 0..column.len() {
        rows.set(to, column.get(from));
        for axis in (0..shape.len()).rev() {
            indices[axis] += 1;
            from += strides[axis];
            if indices[axis] < shape[axis] {
                break;
            }
            indices[axis] = 0;
            from -= shape[axis] * strides[axis];
        }
    }
    Ok(rows)
}

pub fn write(out: &mut impl Write, shape: &[usize], column: &Column) -> io::Result<()> {
    let order = match column.scalar().bytes() {
        1 => '|',
        _ if cfg!(target_endian = "little") => '<',
        _ => '>',
    };
    let code: String =
        TYPE_CODES.iter().filter(|(scalar, _)| *scalar == column.scalar()).map(|(_, code)| *code).collect();
    let extents = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({extents}{comma}), }}");
    // The data starts at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let width = (before + header.len() + 1).next_multiple_of(64) - before - 1;
    let header = format!("{header:width$}\n");
    out.write_all(&[MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
    out.write_all(column.bytes())
}
