//! CRC-32C (Castagnoli), of bytes that are at hand or that come in runs.

use crc_fast::{CrcAlgorithm, Digest};

/// Polynomials are reflected here: the top bit stands for x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// Entry n is what 2^n further bytes multiply a checksum by.
const SHIFTS: [u32; 64] = {
    let mut shifts = [1 << (31 - 8); 64];
    let mut at = 1;
    while at < shifts.len() {
        shifts[at] = multiply(shifts[at - 1], shifts[at - 1]);
        at += 1;
    }
    shifts
};

/// The CRC-32C of `bytes`.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC-32C of a run of bytes whose own is `first`, followed by `bytes`.
pub fn crc32c_continued(first: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!first).into());
    digest.update(bytes);
    digest.finalize() as u32
}

/// The CRC-32C of two runs of bytes end to end, from that of each. It is cheap enough to do for every batch, which
/// the library's is not: that builds its tables anew on each call.
pub fn crc32c_joined(mut first: u32, second: u32, mut second_length: u64) -> u32 {
    while second_length != 0 {
        first = multiply(first, SHIFTS[second_length.trailing_zeros() as usize]);
        second_length &= second_length - 1;
    }
    first ^ second
}

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        (left, right) = (left << 1, (right >> 1) ^ (POLYNOMIAL * (right & 1)));
    }
    product
}
