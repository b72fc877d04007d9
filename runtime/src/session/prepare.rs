//! Carries out a program's preparations, on the inputs as the host holds them.

use std::borrow::Cow;

use gc_cocktail::{Capacity, Cocktail, Matrix, Share, SparseFormat};
use gc_plan::{CocktailPlaces, Column, LeafId, MatrixLayout, Preparation};

use super::RunError;
use super::machine::Machine;
use super::packing::{Bounds, Packed};

/// How inputs are to be laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Preferences {
    /// Whether a binding will be run many times, so that a costly layout pays.
    pub is_reused: bool,
    /// The format of sparse matrices, in place of the mix that is predicted to be fastest.
    pub sparse_format: Option<SparseFormat>,
    /// Whether a table's columns keep their full width.
    pub no_pack: bool,
}

/// How a sparse matrix has been laid out.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixProfile {
    pub name: String,
    pub shares: Vec<Share>,
}

impl Machine<'_> {
    /// `leaves` are the columns of all the inputs.
    pub fn prepare(
        &mut self,
        leaves: &mut [Cow<Column>],
        preferences: Preferences,
    ) -> Result<Vec<MatrixProfile>, RunError> {
        let is_in_loop = |preparation: &_| matches!(preparation, Preparation::Matrix(layout) if layout.is_in_loop);
        let lays_out = match preferences.sparse_format {
            Some(format) => format != SparseFormat::Csr,
            None => preferences.is_reused || self.program.prepare.iter().any(is_in_loop),
        };
        let mut matrices = Vec::new();
        for preparation in &self.program.prepare {
            let leaf = |LeafId(id)| &*leaves[id as usize];
            match preparation {
                Preparation::Length { of, len } => self.set(*len, leaf(*of).len() as i64),
                Preparation::Bounds { of, least, most } => {
                    let bounds = Bounds::of(leaf(*of));
                    self.set(*least, bounds.least);
                    self.set(*most, bounds.most);
                }
                Preparation::Allowance { factor, .. } => self.set(*factor, 1),
                Preparation::Matrix(layout) => {
                    let source = layout.source.map(leaf);
                    let shares = if lays_out { self.lay_out(layout, source, preferences.sparse_format)? } else { None };
                    let shares = shares.unwrap_or_else(|| vec![Share::of_compressed_rows(source)]);
                    matrices.push(MatrixProfile { name: layout.name.clone(), shares });
                }
                Preparation::Pack { of, base, halvings } => {
                    if !preferences.no_pack
                        && let Some(packed) = Packed::of(leaf(*of))
                    {
                        self.set(*base, packed.base);
                        self.set(*halvings, packed.halvings.into());
                        leaves[of.0 as usize] = Cow::Owned(packed.words);
                    }
                }
            }
        }
        Ok(matrices)
    }

    /// Gives what the cocktail is made of, if there is one. An invalid matrix is left for the run to report.
    fn lay_out(
        &mut self,
        layout: &MatrixLayout,
        source: [&Column; 3],
        format: Option<SparseFormat>,
    ) -> Result<Option<Vec<Share>>, RunError> {
        let no_room = |cause| RunError::Layout { name: layout.name.clone(), cause };
        let Some(mut matrix) = Matrix::checked(source, self.evaluate(&layout.cols)).map_err(no_room)? else {
            return Ok(None);
        };
        if layout.transposed {
            matrix = matrix.transposed().map_err(no_room)?;
        }
        let mut shares = None;
        if let Some(places) = &layout.cocktail {
            let (blocks, slices) =
                (self.device.multiprocessors(), self.evaluate(&places.resident_slices).max(1) as usize);
            let capacity = Capacity { slots: places.slots.max(1) as usize, blocks, slices };
            shares = Some(self.load_cocktail(places, Cocktail::mix(&matrix, capacity, format).map_err(no_room)?)?);
        }
        for (buffer, column) in layout.rows.iter().zip(matrix.into_columns()) {
            buffer.map_or(Ok(()), |buffer| self.load(buffer, column))?;
        }
        self.set(layout.is_ready, 1);
        Ok(shares)
    }

    fn load_cocktail(&mut self, places: &CocktailPlaces, cocktail: Cocktail) -> Result<Vec<Share>, RunError> {
        let Cocktail { slices, rest, starts, counts, shares } = cocktail;
        places.counts.iter().zip(counts).for_each(|(&register, count)| self.set(register, count as i64));
        let buffers = places.slices.into_iter().chain(places.rest).chain([places.starts]);
        for (buffer, column) in buffers.zip(slices.into_iter().chain(rest).chain([starts])) {
            self.load(buffer, Cow::Owned(column))?;
        }
        Ok(shares)
    }
}
