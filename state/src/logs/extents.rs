//! A log's extents, as a list to which the next entry can add without copying what earlier states still hold.

use std::fmt;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use imbl::Vector;

use crate::Extent;

const CELLS: usize = 16;

/// Extents in the order of their offsets. A clone is cheap, and never sees a later change.
///
/// Pushing onto a shared [`Vector`] copies its last chunk, and so touches up to 64 extents that are in no CPU cache.
/// The newest extents therefore go into cells that are written once, and each clone counts how many of them are its own.
#[derive(Clone, Default)]
pub struct Extents {
    older: Arc<Vector<Arc<Extent>>>,
    cells: Option<Arc<[OnceLock<Arc<Extent>>; CELLS]>>,
    filled: usize,
}

impl Extents {
    pub fn len(&self) -> usize {
        self.older.len() + self.filled
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Option<&Arc<Extent>> {
        match index.checked_sub(self.older.len()) {
            None => self.older.get(index),
            Some(cell) => self.own_cells().get(cell)?.get(),
        }
    }

    pub fn last(&self) -> Option<&Arc<Extent>> {
        self.get(self.len().checked_sub(1)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Extent>> {
        self.older.iter().chain(self.own_cells().iter().filter_map(OnceLock::get))
    }

    pub(crate) fn push(&mut self, extent: Arc<Extent>) {
        // A draft that was thrown away may have taken the next cell.
        let refused = match self.cells.get_or_insert_default().get(self.filled) {
            Some(cell) => cell.set(extent).err(),
            None => Some(extent),
        };
        match refused {
            Some(extent) => self.edit().push_back(extent),
            None => self.filled += 1,
        }
    }

    /// All of them, for any other change.
    pub(crate) fn edit(&mut self) -> &mut Vector<Arc<Extent>> {
        let older = Arc::make_mut(&mut self.older);
        let filled = std::mem::take(&mut self.filled);
        if let Some(cells) = self.cells.take() {
            older.extend(cells[..filled].iter().filter_map(OnceLock::get).cloned());
        }
        older
    }

    fn own_cells(&self) -> &[OnceLock<Arc<Extent>>] {
        self.cells.as_ref().map_or(&[], |cells| &cells[..self.filled])
    }
}

impl Index<usize> for Extents {
    type Output = Arc<Extent>;

    fn index(&self, index: usize) -> &Arc<Extent> {
        self.get(index).unwrap_or_else(|| &self.older[index])
    }
}

impl PartialEq for Extents {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Extents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}
