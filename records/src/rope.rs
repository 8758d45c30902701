//! Bytes in pieces, so that a batch goes from where it is stored to a socket without being copied on the way.

use bytes::{Bytes, BytesMut};

/// Below this, a piece of its own costs more than a copy.
const SHARED_BYTES_MIN: usize = 2 << 10;
const ROOM_BYTES_MIN: usize = 128;
const ROOM_BYTES_MAX: usize = 64 << 10;

/// A run of bytes, of which the large parts are shared with their source and the small ones copied.
#[derive(Debug, Clone, Default)]
pub struct Rope {
    pieces: Vec<Bytes>,
    /// The copies since the last piece, and room for more.
    end: BytesMut,
    length: usize,
    copied: usize,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds a copy of `bytes`, and gives it out to be changed.
    pub fn copy(&mut self, bytes: &[u8]) -> &mut [u8] {
        if self.end.capacity() - self.end.len() < bytes.len() {
            self.close_end();
            self.end = BytesMut::with_capacity(self.copied.clamp(ROOM_BYTES_MIN, ROOM_BYTES_MAX).max(bytes.len()));
        }
        let start = self.end.len();
        self.end.extend_from_slice(bytes);
        (self.length, self.copied) = (self.length + bytes.len(), self.copied + bytes.len());
        &mut self.end[start..]
    }

    /// Adds `bytes`. Unless they are few, the whole allocation that they lie in lives for as long as the rope does.
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            self.copy(&bytes);
        } else {
            self.push(bytes);
        }
    }

    pub fn append(&mut self, other: Rope) {
        other.into_pieces().into_iter().for_each(|piece| self.push(piece));
    }

    /// None is empty.
    pub fn into_pieces(mut self) -> Vec<Bytes> {
        self.close_end();
        self.pieces
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut all = Vec::with_capacity(self.length);
        self.pieces.iter().for_each(|piece| all.extend_from_slice(piece));
        all.extend_from_slice(&self.end);
        all
    }

    fn push(&mut self, piece: Bytes) {
        self.close_end();
        self.length += piece.len();
        self.pieces.extend((!piece.is_empty()).then_some(piece));
    }

    fn close_end(&mut self) {
        if !self.end.is_empty() {
            self.pieces.push(self.end.split().freeze());
        }
    }
}

impl From<Vec<u8>> for Rope {
    fn from(bytes: Vec<u8>) -> Self {
        let mut rope = Rope::default();
        rope.push(bytes.into());
        rope
    }
}
