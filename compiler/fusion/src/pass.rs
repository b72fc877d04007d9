//! One walk of an inner space along an axis, in which a kernel computes what needs other elements of the same line.

use gc_ir::{Kind, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    pub axis: usize,
    pub reverse: bool,
}

impl Pass {
    pub fn forward(axis: usize) -> Self {
        Self { axis, reverse: false }
    }

    /// Through the rows of a node that has any.
    pub fn by_rows(node: &Node) -> Self {
        Self::forward(node.shape.len().saturating_sub(1))
    }

    /// That of a fold or a scan along an axis.
    pub fn of(node: &Node) -> Option<Self> {
        match &node.kind {
            Kind::Fold { axis, .. } => axis.map(Self::forward),
            Kind::Scan(scan) => scan.axis.map(|axis| Self { axis, reverse: scan.reverse }),
            _ => None,
        }
    }

    /// Whether a node can take its elements as this pass meets them.
    pub fn suits(self, node: &Node) -> bool {
        match &node.kind {
            Kind::Generate | Kind::Scatter(_) => true,
            Kind::Fold { axis: None, combiner, .. } => combiner.commutative,
            _ => Self::of(node) == Some(self),
        }
    }
}
