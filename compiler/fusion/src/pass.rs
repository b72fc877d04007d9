//! A *pass* is one loop along an axis, inside a kernel. Folds and scans along that axis, and the maps that use them,
//! can share a pass if they go in the same direction.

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

    /// The forward pass along a node's last axis.
    pub fn by_rows(node: &Node) -> Self {
        Self::forward(node.shape.len().saturating_sub(1))
    }

    /// The pass that a fold or a scan along an axis needs.
    pub fn of(node: &Node) -> Option<Self> {
        match &node.kind {
            Kind::Fold { axis, .. } => axis.map(Self::forward),
            Kind::Scan(scan) => scan.axis.map(|axis| Self { axis, reverse: scan.reverse }),
            _ => None,
        }
    }

    /// Whether a node can consume its elements in the order in which this pass visits them.
    pub fn suits(self, node: &Node) -> bool {
        match &node.kind {
            Kind::Generate | Kind::Scatter(_) => true,
            Kind::Fold { axis: None, combiner, .. } => combiner.commutative,
            _ => Self::of(node) == Some(self),
        }
    }
}
