//! JSON, for any value. Numbers go between text and their declared type with nothing in between.

use std::fmt;
use std::io::{self, Write};

use gc_plan::{Column, Element, Scalar, Value};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::de::StrRead;
use serde_json::value::RawValue;

use crate::number::{self, NumberError, Printer};
use crate::{Cause, sparse};

#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", if .element.is_empty() { String::new() } else { format!("element {}: ", .element) })]
pub struct JsonError {
    /// The path to the part at fault, such as `[3].x`.
    pub(crate) element: String,
    /// It names the line and the column.
    pub(crate) cause: serde_json::Error,
}

/// Reads a sparse matrix, or an array of `rank` nested lists. The shape of an empty one ends at its first 0.
pub fn read(text: &str, element: &Element, rank: usize) -> Result<Value, Cause> {
    if let Element::Sparse(scalar) = *element {
        return sparse::json::read(text, scalar);
    }
    let mut array = Array::new(element, rank);
    match parse(text, |json| array.seed().deserialize(json)) {
        Ok(()) => Ok(array.finish()),
        Err(cause) => Err(JsonError { element: array.at_fault(), cause }.into()),
    }
}

pub(crate) fn parse<'a>(
    text: &'a str,
    read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'a>>) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    read(&mut json).and_then(|()| json.end())
}

/// An array that is being read.
pub(crate) struct Array<'a> {
    layout: Layout<'a>,
    state: State,
}

impl<'a> Array<'a> {
    pub fn new(element: &'a Element, rank: usize) -> Self {
        let columns = element.leaves().into_iter().map(Column::new).collect();
        Self {
            layout: Layout::new(element, &mut 0),
            state: State { extents: vec![None; rank], columns, path: Vec::new() },
        }
    }

    pub fn seed(&mut self) -> impl for<'de> DeserializeSeed<'de, Value = ()> {
        Part { state: &mut self.state, layout: &self.layout, axis: 0 }
    }

    /// The path to an error.
    pub fn at_fault(&self) -> String {
        self.state.path.iter().rev().map(String::as_str).collect()
    }

    pub fn finish(self) -> Value {
        Value { shape: self.state.extents.into_iter().flatten().collect(), columns: self.state.columns }
    }
}

/// An element type, with the column of each leaf.
pub(crate) enum Layout<'a> {
    Leaf(usize),
    Tuple(Vec<Layout<'a>>),
    Record(Vec<(&'a str, Layout<'a>)>),
}

impl<'a> Layout<'a> {
    pub fn new(element: &'a Element, leaves: &mut usize) -> Self {
        match element {
            Element::Scalar(_) | Element::Sparse(_) => {
                *leaves += 1;
                Self::Leaf(*leaves - 1)
            }
            Element::Tuple(fields) => Self::Tuple(fields.iter().map(|field| Self::new(field, leaves)).collect()),
            Element::Record(fields) => {
                Self::Record(fields.iter().map(|(name, field)| (name.as_str(), Self::new(field, leaves))).collect())
            }
        }
    }
}

struct State {
    extents: Vec<Option<usize>>,
    columns: Vec<Column>,
    /// The steps to an error, innermost first.
    path: Vec<String>,
}

/// Reads a list along `axis`, or, past the last axis, a part of an element.
struct Part<'s> {
    state: &'s mut State,
    layout: &'s Layout<'s>,
    axis: usize,
}

impl Part<'_> {
    fn is_axis(&self) -> bool {
        self.axis < self.state.extents.len()
    }

    /// Reads the next item of a list, if there is one.
    fn item<'de, A: SeqAccess<'de>>(&mut self, list: &mut A, layout: &Layout, index: usize) -> Result<bool, A::Error> {
        let is_axis = self.is_axis();
        let item = list.next_element_seed(Part { state: self.state, layout, axis: self.axis + 1 });
        let step = || if is_axis { format!("[{index}]") } else { format!(".{index}") };
        item.map(|item| item.is_some()).inspect_err(|_| self.state.path.push(step()))
    }
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.layout {
            _ if self.is_axis() => json.deserialize_seq(self),
            Layout::Tuple(_) => json.deserialize_seq(self),
            Layout::Record(_) => json.deserialize_map(self),
            Layout::Leaf(column) => {
                let column = &mut self.state.columns[*column];
                let bits = leaf(<&RawValue>::deserialize(json)?.get(), column.scalar()).map_err(de::Error::custom)?;
                column.push(bits);
                Ok(())
            }
        }
    }
}

fn leaf(text: &str, scalar: Scalar) -> Result<u64, NumberError> {
    match text {
        r#""nan""# | r#""inf""# | r#""-inf""# => number::parse(text.trim_matches('"'), scalar),
        _ => number::parse(text, scalar),
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.layout {
            Layout::Tuple(fields) if !self.is_axis() => write!(f, "a list of {} fields", fields.len()),
            Layout::Record(_) if !self.is_axis() => write!(f, "an object"),
            _ => write!(f, "a list"),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        let mut len = 0;
        match self.layout {
            Layout::Tuple(fields) if !self.is_axis() => {
                while len < fields.len() && self.item(&mut list, &fields[len], len)? {
                    len += 1;
                }
                while len >= fields.len() && list.next_element::<IgnoredAny>()?.is_some() {
                    len += 1;
                }
                if len != fields.len() {
                    return Err(de::Error::invalid_length(len, &self));
                }
            }
            layout => {
                while self.item(&mut list, layout, len)? {
                    len += 1;
                }
                let extent = *self.state.extents[self.axis].get_or_insert(len);
                if len != extent {
                    return Err(de::Error::custom(format_args!("a list of {len} follows lists of {extent}")));
                }
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Layout::Record(fields) = self.layout else {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        };
        let mut seen = vec![false; fields.len()];
        while let Some(key) = object.next_key::<String>()? {
            let exact = fields.iter().position(|(name, _)| *name == key);
            let Some(index) =
                exact.or_else(|| fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(key.trim())))
            else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            let (name, layout) = &fields[index];
            if std::mem::replace(&mut seen[index], true) {
                return Err(de::Error::custom(format_args!("field `{name}` is given twice")));
            }
            let field = object.next_value_seed(Part { state: self.state, layout, axis: self.axis });
            field.inspect_err(|_| self.state.path.push(format!(".{name}")))?;
        }
        match seen.iter().position(|seen| !seen) {
            Some(index) => Err(de::Error::custom(format_args!("field `{}` is missing", fields[index].0))),
            None => Ok(()),
        }
    }
}

/// Writes a value on one line, with no line end. `out` should be buffered.
pub fn write(out: &mut impl Write, element: &Element, value: &Value) -> io::Result<()> {
    if element.is_sparse() { sparse::json::write(out, value) } else { write_array(out, element, value) }
}

pub(crate) fn write_array(out: &mut impl Write, element: &Element, value: &Value) -> io::Result<()> {
    Writer { out, columns: &value.columns, printer: Printer::default() }.array(
        &Layout::new(element, &mut 0),
        &value.shape,
        &mut 0,
    )
}

/// Writes text as a JSON string.
pub fn write_string(out: &mut impl Write, text: &str) -> io::Result<()> {
    Ok(serde_json::to_writer(out, text)?)
}

struct Writer<'a, W> {
    out: &'a mut W,
    columns: &'a [Column],
    printer: Printer,
}

impl<W: Write> Writer<'_, W> {
    /// Writes `len` items between the two brackets.
    fn list(
        &mut self,
        brackets: &[u8; 2],
        len: usize,
        mut item: impl FnMut(&mut Self, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        self.out.write_all(&brackets[..1])?;
        for index in 0..len {
            if index > 0 {
                self.out.write_all(b", ")?;
            }
            item(self, index)?;
        }
        self.out.write_all(&brackets[1..])
    }

    fn array(&mut self, layout: &Layout, shape: &[usize], next: &mut usize) -> io::Result<()> {
        if let [extent, inner @ ..] = shape {
            return self.list(b"[]", *extent, |this, _| this.array(layout, inner, next));
        }
        *next += 1;
        self.element(layout, *next - 1)
    }

    fn element(&mut self, layout: &Layout, index: usize) -> io::Result<()> {
        match layout {
            Layout::Leaf(column) => {
                let (bits, scalar) = (self.columns[*column].get(index), self.columns[*column].scalar());
                let text = self.printer.print(bits, scalar);
                if number::is_finite(bits, scalar) {
                    self.out.write_all(text.as_bytes())
                } else {
                    write_string(self.out, text)
                }
            }
            Layout::Tuple(fields) => self.list(b"[]", fields.len(), |this, field| this.element(&fields[field], index)),
            Layout::Record(fields) => self.list(b"{}", fields.len(), |this, field| {
                write_string(this.out, fields[field].0)?;
                this.out.write_all(b": ")?;
                this.element(&fields[field].1, index)
            }),
        }
    }
}
