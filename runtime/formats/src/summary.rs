//! The short print of a value, for people.

use gc_plan::{Element, Value, array_type};

use crate::json::Layout;
use crate::number::Printer;
use crate::sparse;

/// An array of up to this many numbers is shown whole.
const MOST_IN_FULL: usize = 64;
const LINE_WIDTH: usize = 100;

/// A value's name, type and contents, with the middle of each long axis left out.
pub fn summary(name: &str, element: &Element, value: &Value) -> String {
    let heading = format!("{name}: {}", array_type(element, value.shape.iter().map(usize::to_string).collect()));
    if element.is_sparse() {
        let (element, entries) = sparse::as_triples(value);
        return contents(&format!("{heading}, {} of (row, col, value) =", entries.len()), &element, &entries);
    }
    contents(&format!("{heading} ="), element, value)
}

fn contents(heading: &str, element: &Element, value: &Value) -> String {
    if value.is_empty() {
        return format!("{heading} []");
    }
    let edge = match value.shape.len() {
        _ if value.len() * value.columns.len() <= MOST_IN_FULL => MOST_IN_FULL,
        1 if value.columns.len() == 1 => 4,
        0..=2 => 3,
        3 => 2,
        _ => 1,
    };
    let view = View { layout: Layout::new(element, &mut 0), value, edge };
    match view.array(&value.shape, 0, 2) {
        text if text.contains('\n') => format!("{heading}\n  {text}"),
        text => format!("{heading} {text}"),
    }
}

struct View<'a> {
    layout: Layout<'a>,
    value: &'a Value,
    /// How many items show at each end of an axis.
    edge: usize,
}

impl View<'_> {
    /// The sub-array that is number `index` among those of its shape, written from column `indent`.
    fn array(&self, shape: &[usize], index: usize, indent: usize) -> String {
        let [extent, ref inner @ ..] = *shape else { return self.element(&self.layout, index) };
        let item = |at| self.array(inner, index * extent + at, indent + 1);
        let items: Vec<_> = if extent <= 2 * self.edge + 1 {
            (0..extent).map(item).collect()
        } else {
            (0..self.edge).map(item).chain(["...".to_owned()]).chain((extent - self.edge..extent).map(item)).collect()
        };
        let line = items.join(", ");
        if inner.is_empty() && (self.value.columns.len() == 1 || line.len() <= LINE_WIDTH) {
            return format!("[{line}]");
        }
        format!("[{}]", items.join(&format!(",\n {:indent$}", "")))
    }

    fn element(&self, layout: &Layout, index: usize) -> String {
        match layout {
            Layout::Leaf(column) => {
                let column = &self.value.columns[*column];
                Printer::default().print(column.get(index), column.scalar()).to_owned()
            }
            Layout::Tuple(fields) => {
                format!("({})", fields.iter().map(|field| self.element(field, index)).collect::<Vec<_>>().join(", "))
            }
            Layout::Record(fields) => {
                let fields = fields.iter().map(|(name, field)| format!("{name}: {}", self.element(field, index)));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
