//! A mapping as a plain value: how each axis of a kernel is split among the grid, a block's threads and each thread's
//! registers.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::str::FromStr;

use gc_ir::{Operator, Scalar, SizeId, Sizes, Symbols, VECTOR_BYTES};
use itertools::Itertools;

/// The threads of a block, unless a mapping says otherwise.
pub const BLOCK: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    /// The threads of a block, unless they share inner spaces or a `staging`.
    pub block: usize,
    /// Together they cover the kernel's axes, in order.
    pub axes: Vec<Axis>,
    /// The axis along which memory is read, and the later one along which it is written. If the first is short the grid
    /// walks it first, so that the tiles that share a cache line run together.
    pub transposed: Option<[usize; 2]>,
    /// The split of the long inner spaces, if they stay inner spaces that several threads can share. With `None` each
    /// becomes a loop in one thread.
    pub lines: Option<Split>,
    /// How many rounds of an innermost loop are unrolled. Its `threads` is 1.
    pub loops: Split,
    /// Whether float sums along an axis stay in `f32` throughout, as those of BLAS do.
    pub has_narrow_sums: bool,
    /// Whether the one axis may end in part of a tile, whose elements then get a thread each.
    pub has_tail: bool,
    /// Whether the kernel may need sizes to be multiples of its vectors, so that more of its loads can be joined.
    pub is_aligned: bool,
    /// Whether positions have 64 bits, of which a tile's offsets take no part. With 32, which is faster, no array may
    /// have 2^31 elements.
    pub is_wide: bool,
    /// Whether a block exchanges its threads' short rows in shared memory before it stores them.
    pub stages_stores: bool,
    pub staging: Option<Staging>,
}

/// How a contraction's operands pass through shared memory. A block's threads are those of the splits of its two sides.
#[derive(Clone, Debug, PartialEq)]
pub struct Staging {
    /// The places of the sides among the mapping's axes.
    pub axes: [usize; 2],
    /// The positions of the fold that are staged at once.
    pub depth: usize,
    /// The longest vector in which global memory is accessed. With 1 the sides may have any extents, even less than a
    /// tile's.
    pub vector: usize,
    /// The type of the factors, if tensor cores multiply them.
    pub factors: Option<Scalar>,
    /// Whether the factors are copied straight from global to shared memory, several slabs ahead.
    pub is_direct: bool,
    /// Whether the result goes to global memory, in vectors if there are any.
    pub is_stored: bool,
    pub min_blocks_per_sm: u32,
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
        Self {
            block: BLOCK,
            axes,
            transposed: None,
            lines: None,
            loops: Split::NONE,
            has_narrow_sums: false,
            has_tail: false,
            is_aligned: true,
            is_wide: false,
            stages_stores: false,
            staging: None,
        }
    }

    /// The longest vector. The kernel may rely on sizes being multiples of it.
    pub fn vector(&self) -> usize {
        if let Some(staging) = &self.staging {
            return staging.vector;
        } else if !self.is_aligned {
            return 1;
        }
        self.axes
            .iter()
            .map(|axis| axis.split)
            .chain(self.lines)
            .fold(self.loops.vector, |most, split| most.max(split.vector))
    }

    /// The number of tiles along each of its axes.
    pub fn tiles(&self, shape: &[SizeId], sizes: &mut Sizes) -> Vec<SizeId> {
        let tiles = |axis: &Axis| {
            let extent = sizes.product(&shape[axis.merged.clone()]);
            sizes.apply_constant(Operator::DivCeil, extent, axis.split.span() as i64)
        };
        self.axes.iter().map(tiles).collect()
    }

    pub fn with(&self, axis: usize, split: Split) -> Self {
        let mut mapping = self.clone();
        mapping.axes[axis].split = split;
        mapping
    }

    /// As `gc explain` prints it.
    pub fn describe(&self, shape: &[SizeId], symbols: &Symbols) -> String {
        let axis =
            |Axis { merged, split }: &Axis| format!("{} by {split}", symbols.product_text(&shape[merged.clone()]));
        let lines = self.lines.filter(|&split| split != Split::NONE).map(|split| format!("lines by {split}"));
        let loops = (self.loops != Split::NONE).then(|| format!("loops by {}", self.loops));
        let staging = self.staging.as_ref().map(|Staging { depth, vector, factors, .. }| {
            let [alignment, cores] = [(*vector == 1, ", unaligned"), (factors.is_some(), ", on tensor cores")]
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
            .chain((!self.is_aligned).then(|| "unaligned".into()))
            .chain((self.is_wide && !self.has_tail).then(|| "in 64 bits".into()))
            .chain(self.stages_stores.then(|| "stores staged".into()))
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

const MOST_FORCED_ITEMS: usize = 256;

impl Override {
    /// Whether its splits make a block whose threads can share out the loads of a contraction's slabs.
    pub(crate) fn can_stage(&self) -> bool {
        let is_side = |split: Split| split.threads >= 8 && split.vector <= 4 && [64, 128, 256].contains(&split.span());
        is_side(self.second) && is_side(self.lanes) && [128, 256].contains(&(self.second.threads * self.lanes.threads))
    }
}

impl FromStr for Override {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_sound = |count: &usize| (1..=256).contains(count);
        let numbers: Option<Vec<_>> = text.split([',', 'x']).map(|part| part.parse().ok().filter(is_sound)).collect();
        let all =
            numbers.filter(|all| all.len() == 9).ok_or("write nine numbers up to 256, such as 4x1x1,1x1x4,2x1x1")?;
        let [second, lanes, loops] =
            [0, 3, 6].map(|at| Split { repeats: all[at], threads: all[at + 1], vector: all[at + 2] });
        if ![second, lanes, loops].iter().all(|split| split.vector.is_power_of_two() && split.vector <= VECTOR_BYTES) {
            return Err("a vector must be 1, 2, 4, 8 or 16");
        } else if second.items() * lanes.items() > MOST_FORCED_ITEMS {
            return Err("a thread can take at most 256 elements");
        }
        Ok(Self { second, lanes, loops })
    }
}
