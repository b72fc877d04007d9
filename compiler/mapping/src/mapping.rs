//! A mapping as a plain value: how each axis of a kernel is split among the grid, a block's threads and each thread's
//! registers.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::str::FromStr;

use gc_ir::{SizeId, Symbols, VECTOR_BYTES, Var};
use itertools::Itertools;

use crate::contraction::Contraction;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    /// Together they cover the kernel's axes, in order.
    pub axes: Vec<Axis>,
    /// The split of the long inner spaces, if they stay inner spaces that several threads can share. With `None` each
    /// becomes a loop in one thread.
    pub lines: Option<Split>,
    /// How many rounds of an innermost loop are unrolled. Its `threads` is 1.
    pub loops: Split,
    /// Whether float sums along an axis stay in `f32` throughout, as those of BLAS do.
    pub has_narrow_sums: bool,
    pub staging: Option<Staging>,
}

/// How a contraction's operands pass through shared memory. A block's threads are those of the splits of its two sides.
#[derive(Clone, Debug, PartialEq)]
pub struct Staging {
    pub contraction: Contraction,
    /// The places of the sides among the mapping's axes.
    pub axes: [usize; 2],
    /// The positions of the fold that are staged at once.
    pub depth: usize,
    /// Whether global memory is accessed in vectors. Otherwise the sides' extents need be no multiples of their splits'.
    pub is_aligned: bool,
    /// The `f16`s that are staged in place of the operands, if tensor cores multiply them.
    pub halves: Option<[Var; 2]>,
}

/// One axis of the kernel, or several adjacent ones that are walked as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub merged: Range<usize>,
    pub split: Split,
}

/// An index is `((tile * repeats + repeat) * threads + thread) * vector + lane`. The grid takes the tiles. `lane` is
/// the place within a vector, not within a warp. The last tile is shifted back to end where the axis does, so it may
/// overlap the one before, and no tile is partial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    /// The adjacent elements of one thread. The extent must be a multiple of it.
    pub vector: usize,
    pub threads: usize,
    pub repeats: usize,
}

impl Split {
    /// One element for each thread.
    pub const NONE: Self = Self { vector: 1, threads: 1, repeats: 1 };

    pub const fn repeats(repeats: usize) -> Self {
        Self { repeats, ..Self::NONE }
    }

    pub const fn vector(vector: usize) -> Self {
        Self { vector, ..Self::NONE }
    }

    /// The elements of one thread.
    pub fn items(self) -> usize {
        self.vector * self.repeats
    }

    /// The elements of one tile.
    pub fn span(self) -> usize {
        self.items() * self.threads
    }
}

impl Mapping {
    /// The mapping that gives each element a thread.
    pub fn plain(rank: usize) -> Self {
        let axes = (0..rank).map(|axis| Axis { merged: axis..axis + 1, split: Split::NONE }).collect();
        Self { axes, lines: None, loops: Split::NONE, has_narrow_sums: false, staging: None }
    }

    /// The longest vector. The kernel may rely on sizes being multiples of it.
    pub fn vector(&self) -> usize {
        if let Some(Staging { contraction, is_aligned, .. }) = &self.staging {
            let narrowest = contraction.sides.iter().map(|side| side.widest).fold(4, usize::min);
            return if *is_aligned { VECTOR_BYTES / narrowest } else { 1 };
        }
        self.axes
            .iter()
            .map(|axis| axis.split)
            .chain(self.lines)
            .fold(self.loops.vector, |most, split| most.max(split.vector))
    }

    pub fn with(&self, axis: usize, split: Split) -> Self {
        let mut mapping = self.clone();
        mapping.axes[axis].split = split;
        mapping
    }

    /// As `gc explain` prints it.
    pub fn describe(&self, shape: &[SizeId], symbols: &Symbols) -> String {
        let axis = |Axis { merged, split }: &Axis| {
            format!("{} by {split}", shape[merged.clone()].iter().map(|&extent| symbols.size_text(extent)).join(" * "))
        };
        let lines = self.lines.map(|split| format!("lines by {split}"));
        let loops = (self.loops != Split::NONE).then(|| format!("loops by {}", self.loops));
        let staging = self.staging.as_ref().map(|Staging { depth, is_aligned, halves, .. }| {
            let [alignment, cores] = [(!is_aligned, ", unaligned"), (halves.is_some(), ", on tensor cores")]
                .map(|(applies, text)| if applies { text } else { "" });
            format!("staged by {depth}{alignment}{cores}")
        });
        self.axes
            .iter()
            .filter(|axis| axis.split != Split::NONE)
            .map(axis)
            .chain(lines)
            .chain(loops)
            .chain(staging)
            .join(", ")
    }
}

impl Display for Split {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}x{}x{}", self.repeats, self.threads, self.vector)
    }
}

/// Replaces the choice of a mapping, so that a benchmark can sweep them. It is written as the splits of the second axis,
/// of the lanes' axis and of the loops, such as `4x1x1,1x1x4,2x1x1`.
#[derive(Clone, Debug)]
pub struct Override {
    pub(crate) second: Split,
    pub(crate) lanes: Split,
    pub(crate) loops: Split,
}

impl FromStr for Override {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_sound = |&count: &usize| count.is_power_of_two() && count <= 256;
        let numbers: Option<Vec<_>> = text.split([',', 'x']).map(|part| part.parse().ok().filter(is_sound)).collect();
        let split = |part: &[usize]| Split { repeats: part[0], threads: part[1], vector: part[2] };
        match numbers {
            Some(all) if all.len() == 9 => {
                Ok(Self { second: split(&all), lanes: split(&all[3..]), loops: split(&all[6..]) })
            }
            _ => Err("write nine powers of two up to 256, such as 4x1x1,1x1x4,2x1x1"),
        }
    }
}
