use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::throttle::*;

proofs!(
    token_bucket_refill_pays_back_the_rate_times_the_time,
    token_bucket_refill_is_the_same_however_time_is_sliced,
    token_bucket_charge_loses_no_byte,
    token_bucket_delay_is_the_shortest_that_ends_the_overdraft,
);

fn earned(bytes_per_second: u64, ms: u64) -> u128 {
    u128::from(bytes_per_second).wrapping_mul(u128::from(ms))
}

fn token_bucket_refill_pays_back_the_rate_times_the_time() {
    let (taken, rate, elapsed_ms): (u64, u64, u64) = any();
    let after = token_bucket_refill(TokenBucket { taken }, rate, elapsed_ms).taken;
    assert!(after <= taken);
    let repaid = u128::from(taken - after);
    assert!((repaid == earned(rate, elapsed_ms)) | ((after == 0) & (repaid < earned(rate, elapsed_ms))));
}

fn token_bucket_refill_is_the_same_however_time_is_sliced() {
    let ((taken, rate), (first_ms, second_ms)): ((u64, u64), (u64, u64)) = any();
    assume(first_ms <= u64::MAX - second_ms);
    let bucket = TokenBucket { taken };
    let sliced = token_bucket_refill(token_bucket_refill(bucket, rate, first_ms), rate, second_ms);
    assert!(sliced.taken == token_bucket_refill(bucket, rate, first_ms + second_ms).taken);
    cover((sliced.taken > 0) & (sliced.taken < taken));
}

fn token_bucket_charge_loses_no_byte() {
    let (taken, bytes): (u64, u32) = any();
    let after = token_bucket_charge(TokenBucket { taken }, bytes).taken;
    let added = wide(after) - wide(taken);
    let owed = 1000 * wide(bytes);
    assert!((added == owed) | ((after == u64::MAX) & (added < owed)));
}

/// A wait is at least the delay exactly if, after it, what is still taken is within one second's worth.
fn token_bucket_delay_is_the_shortest_that_ends_the_overdraft() {
    let (taken, rate, wait_and_burst_ms): (u64, u64, u64) = any();
    assume(wait_and_burst_ms >= 1000);
    let is_enough = (rate == 0) | (u128::from(taken) <= earned(rate, wait_and_burst_ms));
    assert!(is_enough == (wait_and_burst_ms - 1000 >= token_bucket_delay(TokenBucket { taken }, rate)));
}
