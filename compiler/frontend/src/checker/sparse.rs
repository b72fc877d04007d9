//! The rules of `Sparse` and `Spmv`.

use super::nodes::takes;
use super::{Checker, NewNode};
use crate::checked::{Element, NodeKind, Order, Ref, Spmv};
use crate::document::Text;
use crate::error::{Result, invalid};
use crate::typing::{Expected, describe};

impl Checker<'_> {
    pub(super) fn sparse(&mut self, offsets: &Text, col: &Text, entries: &Text, cols: &Text) -> Result<NewNode> {
        let (offsets, col) = (self.integers(offsets, "offsets", "offsets")?, self.integers(col, "col", "columns")?);
        let value = self.list(entries, "value")?;
        let Element::Scalar(entry) = value.element else {
            let Ref { name, element, .. } = value;
            return Err(invalid!(
                entries.span(),
                "a sparse matrix holds numbers or `bool`, but `{name}` holds `{element}`"
            ));
        };
        let cols = self.typer.code(cols, Expected::Integers(1), "`cols`")?;
        Ok(NewNode { kind: NodeKind::Sparse { offsets, col, value, cols }, element: Element::Sparse(entry), rank: 2 })
    }

    pub(super) fn spmv(
        &mut self,
        matrix_text: &Text,
        vector_text: &Text,
        transpose: bool,
        [mul, add]: [&Option<Text>; 2],
        init: &Option<Text>,
        order: Order,
    ) -> Result<NewNode> {
        let matrix = self.typer.reference(matrix_text)?;
        let Element::Sparse(entry) = matrix.element else {
            let has = describe(&matrix.element, matrix.rank);
            return Err(invalid!(matrix_text.span(), "`matrix` needs a sparse matrix, but `{}` is {has}", matrix.name)
                .help("declare an input as `sparse f32[rows, cols]`, or make one with a `Sparse` node"));
        };
        let (entry, vector) = (Element::Scalar(entry), self.list(vector_text, "vector")?);
        let [times, plus] = ["*", "+"].map(|operator| Text::whole(&self.sources.add("a default".into(), operator)));

        let operands = takes([&entry, &vector.element], None);
        let mul =
            self.typer.closure(mul.as_ref().unwrap_or(&times), "mul", operands, Expected::Any).map_err(|error| {
                match mul {
                    Some(_) => error,
                    None => invalid!(
                        vector_text.span(),
                        "`*` cannot multiply the matrix's `{entry}` by the vector's `{}`",
                        vector.element
                    )
                    .help("say how with `mul`"),
                }
            })?;
        let element = mul.gives().clone();
        if add.is_none() && self.combiner_and_init(&plus, "add", &None, &element).is_err() {
            return Err(invalid!(matrix_text.span(), "`+` cannot add the products, which are `{element}`")
                .help("say how with `add`"));
        }
        let (add, init) = self.combiner_and_init(add.as_ref().unwrap_or(&plus), "add", init, &element)?;
        Ok(NewNode {
            kind: NodeKind::Spmv(Spmv { matrix, vector, transpose, mul, add, init, order }),
            element,
            rank: 1,
        })
    }
}
