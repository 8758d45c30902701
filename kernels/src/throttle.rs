//! A token bucket that may be overdrawn. A token is a thousandth of a byte, so a rate in bytes a second is also one in
//! tokens a millisecond, and nothing is ever rounded away.

/// A full bucket holds this long's worth of its rate.
pub const BURST_MS: u64 = 1000;
const TOKENS_PER_BYTE: u64 = 1000;

/// How many tokens have been taken and not yet paid back. The default is a full bucket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TokenBucket {
    pub taken: u64,
}

/// The bucket `elapsed_ms` later.
pub fn token_bucket_refill(bucket: TokenBucket, bytes_per_second: u64, elapsed_ms: u64) -> TokenBucket {
    // It cannot wrap, as each factor has half the bits.
    let earned = (bytes_per_second as u128).wrapping_mul(elapsed_ms as u128);
    TokenBucket { taken: (bucket.taken as u128).saturating_sub(earned) as u64 }
}

/// The bucket after `bytes` have passed. They always do, since a batch cannot be split.
pub fn token_bucket_charge(bucket: TokenBucket, bytes: u32) -> TokenBucket {
    TokenBucket { taken: bucket.taken.saturating_add(bytes as u64 * TOKENS_PER_BYTE) }
}

/// Milliseconds until the bucket is no longer overdrawn. A rate of 0 stands for no quota.
pub fn token_bucket_delay(bucket: TokenBucket, bytes_per_second: u64) -> u64 {
    if bytes_per_second == 0 || bucket.taken == 0 {
        return 0;
    }
    let last_ms = (bucket.taken as u128 - 1) / bytes_per_second as u128;
    (last_ms as u64).saturating_sub(BURST_MS - 1)
}
