//! Inputs of any length.

use crate::engine;

/// Any pure function of an index: the same index always gives the same value.
pub struct Function<F> {
    id: u64,
    row: F,
}

impl<T, F: Fn(usize) -> T> Function<F> {
    /// `row` builds the value at one index from `any`. What it assumes is assumed of every index that is read.
    pub fn any(row: F) -> Self {
        Self { id: engine::new_function(), row }
    }

    pub fn at(&self, index: usize) -> T {
        engine::enter_row(self.id, index);
        let value = (self.row)(index);
        engine::leave_row();
        value
    }
}

/// Any sequence of any length, for a kernel that takes a length and an accessor.
pub struct Table<F> {
    pub len: usize,
    rows: Function<F>,
}

impl<T, F: Fn(usize) -> T> Table<F> {
    /// `row` is as for [`Function::any`].
    #[track_caller]
    pub fn any(row: F) -> Self {
        Self { len: engine::draw_len(), rows: Function::any(row) }
    }

    /// Reading past the end fails the proof, as it would panic with a slice.
    #[track_caller]
    pub fn at(&self, index: usize) -> T {
        assert!(index < self.len, "read past the end of a table");
        self.rows.at(index)
    }
}
