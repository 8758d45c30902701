//! The newest offset of each key, in bounded memory.

use ring::digest::{Context, SHA256};
use sakia_records::{BatchError, Outline};
use sakia_state::Offset;

/// 128 bits of SHA-256, so that nobody can make two keys collide and have one's record dropped for the other's.
pub(super) type Digest = [u64; 2];

/// A digest, and one more than its offset. A free one is all zeros, so a table costs only the memory that keys touch.
type Cell = [u64; 3];

/// With no hashing between them, the processor waits for the cells of several keys at once.
const DIGESTS_AT_ONCE: usize = 64;

/// A hash table of a fixed size, since one that doubles would need three times the memory while it does.
pub(super) struct Keys {
    cells: Vec<Cell>,
    room: usize,
    /// Random and odd, so that no choice of keys crowds one part of the table.
    multiplier: u64,
}

/// The records of a batch, each with the digest of its key.
pub(super) fn outlines(
    batch: &[u8],
    decompressed_bytes_max: usize,
) -> impl Iterator<Item = Result<Outline<Digest>, BatchError>> {
    let digest = |key: Context| {
        let hash = key.finish();
        std::array::from_fn(|at| u64::from_le_bytes(hash.as_ref().as_chunks().0[at]))
    };
    let read = sakia_records::outlines(batch, decompressed_bytes_max, || Context::new(&SHA256), Context::update);
    let mut digested = read.map(move |read| {
        read.map(|Outline { offset, key, has_value }| Outline { offset, key: key.map(digest), has_value })
    });
    let some = move || Some(digested.by_ref().take(DIGESTS_AT_ONCE).collect()).filter(|some: &Vec<_>| !some.is_empty());
    std::iter::from_fn(some).flatten()
}

impl Keys {
    /// For at most `count` keys, or as many as fit in `bytes_max`.
    pub(super) fn new(count: u64, bytes_max: u64, random: u64) -> Self {
        let cells = count.saturating_mul(2).min(bytes_max / size_of::<Cell>() as u64).max(16) as usize;
        Keys { cells: vec![[0; 3]; cells], room: cells / 8 * 7, multiplier: random | 1 }
    }

    /// The cell that has the key, or else the free one in which it belongs.
    fn place(&self, key: Digest) -> usize {
        let mut at = ((u128::from(key[0].wrapping_mul(self.multiplier)) * self.cells.len() as u128) >> 64) as usize;
        while self.cells[at][2] != 0 && self.cells[at][..2] != key {
            at = if at + 1 == self.cells.len() { 0 } else { at + 1 };
        }
        at
    }

    /// Offsets must come in rising order. Says whether there was room.
    pub(super) fn insert(&mut self, key: Digest, offset: Offset) -> bool {
        let at = self.place(key);
        let Some(room) = self.room.checked_sub((self.cells[at][2] == 0).into()) else { return false };
        self.room = room;
        self.cells[at] = [key[0], key[1], offset.0.cast_unsigned() + 1];
        true
    }

    pub(super) fn newest(&self, key: Digest) -> Option<Offset> {
        self.cells[self.place(key)][2].checked_sub(1).map(|offset| Offset(offset.cast_signed()))
    }
}
