//! Checks the inputs of a file, and declares the sizes that they bind.

use indexmap::IndexSet;

use super::{Checker, NewNode};
use crate::checked::write::I64;
use crate::checked::{Element, Extent, Input, NodeKind, Value};
use crate::document::{Entries, Text};
use crate::error::{Result, invalid};
use crate::scope::{Meaning, Visibility};
use crate::syntax::{self, Declaration, Name, Parsed};

/// An input as its file declares it.
pub struct Declared {
    pub element: Element,
    pub digits: Vec<u8>,
    /// For each axis a size, if there is one, and what is added to it.
    pub shape: Vec<(Option<Name>, i64)>,
    pub default: Option<Value>,
}

impl Checker<'_> {
    /// The inputs of the outermost file, and the names of its sizes.
    pub(super) fn inputs(&mut self, written: &Entries<Text>) -> Result<(Vec<Input>, Vec<String>)> {
        let (mut inputs, mut sizes) = (Vec::new(), IndexSet::new());
        for (name, text) in written.iter() {
            let Declared { element, digits, shape, default } = self.declared(name, text)?;
            let made = NewNode { kind: NodeKind::Input(inputs.len()), element: element.clone(), rank: shape.len() };
            let node = self.add(name, name.span(), made)?;
            self.typer.scope.declare(name, name.span(), Meaning::Input(node))?;
            for size in shape.iter().filter_map(|(size, _)| size.as_ref()) {
                if let (index, true) = sizes.insert_full(size.text.clone()) {
                    let node = self.add(
                        &size.text,
                        size.span,
                        NewNode { kind: NodeKind::Size(index), element: I64, rank: 0 },
                    )?;
                    self.typer.scope.declare(&size.text, size.span, Meaning::Size(node))?;
                }
            }
            let extent = |(size, plus): (Option<Name>, i64)| Extent {
                size: size.and_then(|size| sizes.get_index_of(&size.text)),
                plus,
            };
            let shape = shape.into_iter().map(extent).collect();
            inputs.push(Input { name: name.to_string(), element, digits, shape, default, node });
        }
        Ok((inputs, sizes.into_iter().collect()))
    }

    pub(super) fn declared(&mut self, name: &Text, text: &Text) -> Result<Declared> {
        self.declaration(text).map_err(|error| error.within("input", name))
    }

    fn declaration(&mut self, text: &Text) -> Result<Declared> {
        let Parsed { root: Declaration { element, digits, shape, default }, names } = syntax::declaration(text)?;
        let Some(written) = default else { return Ok(Declared { element, digits, shape, default: None }) };
        let expected = Some((&element, shape.len()));
        let mut default =
            self.typer.parsed_value(&written, &names, Visibility::Nothing, text.span(), expected, "the default")?.value;
        if let (Value::Array { shape: extents, .. }, syntax::Value::Array { shape: shown, .. }) =
            (&mut default, written)
        {
            for (axis, (extent, (size, plus))) in extents.iter_mut().zip(&shape).enumerate() {
                if axis >= shown.len() {
                    *extent = (*plus).max(0) as usize;
                } else if size.is_none() && *extent as i64 != *plus {
                    return Err(invalid!(
                        text.span(),
                        "axis {axis} has the extent {plus}, but the default's is {extent}"
                    ));
                }
            }
        }
        Ok(Declared { element, digits, shape, default: Some(default) })
    }
}
