//! The newest offset of each key, in bounded memory.

use sakia_state::Offset;
use sakia_wal::bucket::frame::sha256;

/// 128 bits of SHA-256, so that nobody can make two keys collide and have one's record dropped for the other's.
type Digest = [u8; 16];

pub(super) struct Keys {
    /// Sorted and unique only after [`Keys::sort`].
    entries: Vec<(Digest, Offset)>,
    entries_max: usize,
}

fn digest(key: &[u8]) -> Digest {
    let hash = sha256(key);
    std::array::from_fn(|at| hash[at])
}

impl Keys {
    pub(super) fn new(bytes_max: u64) -> Self {
        Keys { entries: Vec::new(), entries_max: (bytes_max as usize / size_of::<(Digest, Offset)>()).max(16) }
    }

    /// Says whether there was room.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        if self.entries.len() == self.entries_max {
            self.sort();
            // Sorting again and again for a few free places would cost more than another pass.
            if self.entries.len() > self.entries_max / 8 * 7 {
                return false;
            }
        }
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve_exact(self.entries.len().max(256).min(self.entries_max - self.entries.len()));
        }
        self.entries.push((digest(key), offset));
        true
    }

    pub(super) fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|&(digest, offset)| (digest, std::cmp::Reverse(offset)));
        self.entries.dedup_by_key(|(digest, _)| *digest);
    }

    pub(super) fn newest(&self, key: &[u8]) -> Option<Offset> {
        self.entries.binary_search_by_key(&digest(key), |(digest, _)| *digest).ok().map(|at| self.entries[at].1)
    }
}
