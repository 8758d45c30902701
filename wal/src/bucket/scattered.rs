//! An object in the making, whose large batches stay in the buffers that they came in.

use bytes::Bytes;

/// Below this, a piece of its own costs more than a copy.
pub const SHARED_BYTES_MIN: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct Scattered {
    /// All the bytes that are not shared. What is added here comes after everything else.
    pub copied: Vec<u8>,
    /// Each with how many copied bytes come before it.
    shared: Vec<(usize, Bytes)>,
    shared_bytes: usize,
}

impl Scattered {
    pub fn length(&self) -> usize {
        self.copied.len() + self.shared_bytes
    }

    /// The whole allocation that `bytes` lie in lives for as long as the object does.
    pub fn share(&mut self, bytes: Bytes) {
        self.shared_bytes += bytes.len();
        self.shared.push((self.copied.len(), bytes));
    }

    /// Goes back to a length that it once had.
    pub fn truncate(&mut self, length: usize) {
        while let Some((_, bytes)) = self.shared.pop_if(|(before, _)| *before + self.shared_bytes > length) {
            self.shared_bytes -= bytes.len();
        }
        self.copied.truncate(length - self.shared_bytes);
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        let mut copied = Bytes::from(self.copied);
        let mut taken = 0;
        let mut pieces = Vec::with_capacity(2 * self.shared.len() + 1);
        for (before, bytes) in self.shared {
            pieces.extend([copied.split_to(before - taken), bytes]);
            taken = before;
        }
        pieces.push(copied);
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }
}

impl From<Vec<u8>> for Scattered {
    fn from(copied: Vec<u8>) -> Self {
        Scattered { copied, ..Scattered::default() }
    }
}
