//! A sparse matrix in JSON: `{"shape": [rows, cols], "entries": [[row, col, value], …]}`.

use std::fmt;
use std::io::{self, Write};

use gc_plan::{Element, Scalar, Value};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::Cause;
use crate::json::{self, Array};

const KEYS: [&str; 2] = ["shape", "entries"];

pub fn read(text: &str, scalar: Scalar) -> Result<Value, Cause> {
    let tuple = |scalars: &[Scalar]| Element::Tuple(scalars.iter().copied().map(Element::Scalar).collect());
    let elements = [tuple(&[Scalar::U64; 2]), tuple(&[Scalar::I64, Scalar::I64, scalar])];
    let mut parts = [Array::new(&elements[0], 0), Array::new(&elements[1], 1)];
    let mut at_fault = String::new();
    json::parse(text, |json| json.deserialize_map(Matrix { parts: &mut parts, at_fault: &mut at_fault }))
        .map_err(|cause| json::JsonError { element: at_fault, cause })?;
    let [shape, entries] = parts.map(|part| part.finish().columns);
    let entry = |at| (entries[0].get(at) as i64, entries[1].get(at) as i64, entries[2].get(at));
    super::from_unchecked([0, 1].map(|axis| shape[axis].get(0) as usize), scalar, (0..entries[0].len()).map(entry))
}

struct Matrix<'a, 'e> {
    /// One for each of the [`KEYS`].
    parts: &'a mut [Array<'e>; 2],
    at_fault: &'a mut String,
}

impl<'de> Visitor<'de> for Matrix<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a sparse matrix, as {"shape": [rows, cols], "entries": [[row, col, value], …]}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let mut seen = [false; 2];
        while let Some(key) = object.next_key::<String>()? {
            let Some(index) = KEYS.iter().position(|known| known.eq_ignore_ascii_case(key.trim())) else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            if std::mem::replace(&mut seen[index], true) {
                return Err(de::Error::duplicate_field(KEYS[index]));
            }
            let part = &mut self.parts[index];
            object.next_value_seed(part.seed()).inspect_err(|_| *self.at_fault = key + &part.at_fault())?;
        }
        seen.iter().position(|seen| !seen).map_or(Ok(()), |index| Err(de::Error::missing_field(KEYS[index])))
    }
}

pub fn write(out: &mut impl Write, matrix: &Value) -> io::Result<()> {
    let (element, entries) = super::as_triples(matrix);
    write!(out, r#"{{"shape": {:?}, "entries": "#, matrix.shape)?;
    json::write_array(out, &element, &entries)?;
    write!(out, "}}")
}
