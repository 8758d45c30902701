//! Rule R7: shows that a store does what the journal relies on, before anything is trusted to it.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::{Created, Part, Store, StoreError};

const FIRST: Bytes = Bytes::from_static(b"sakia probe: first");
const SECOND: Bytes = Bytes::from_static(b"sakia probe: second");

/// How long one step may keep failing.
const STEP_TIMEOUT: Duration = Duration::from_secs(20);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// Checks that a second create of one key fails, that a missing key reads as absent, and that deletes are allowed.
///
/// `nonce` must be unique to this process. A store that keeps failing gives [`StoreError::Transient`], which says
/// nothing about its fitness.
pub async fn probe(store: &dyn Store, nonce: u64) -> Result<(), StoreError> {
    let keys = [format!("probes/{nonce:016x}")];
    if let Err(error) = check(store, &keys[0]).await {
        // The first failure is the one to report, and GC clears a key that stays behind.
        let _ = timeout(PAUSE_MAX * 2, store.delete(&keys)).await;
        return Err(error);
    }
    persist(|| store.delete(&keys)).await
}

async fn check(store: &dyn Store, key: &str) -> Result<(), StoreError> {
    persist(|| create_first(store, key)).await?;

    // A failed attempt proves nothing either way, so only a definite answer ends this step.
    let second = persist(|| store.create(key, SECOND)).await?;
    if second == Created::Stored || persist(|| store.get(key, Part::Whole)).await? != Some(FIRST) {
        return Err(ignores_conditions(key));
    }

    let missing = format!("{key}-missing");
    match persist(|| store.get(&missing, Part::Whole)).await {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Err(StoreError::Refused(format!(
            "the store returned an object for {missing}, which was never written; check that the endpoint is S3 \
             itself, with no cache or web server before it"
        ))),
        Err(StoreError::Refused(cause)) => Err(StoreError::Refused(format!(
            "a missing key must answer 404, which on S3 takes the s3:ListBucket permission on the bucket: {cause}"
        ))),
        Err(transient) => Err(transient),
    }
}

/// Succeeds once the key is seen to hold our bytes, whichever attempt put them there (R3).
async fn create_first(store: &dyn Store, key: &str) -> Result<(), StoreError> {
    let created = store.create(key, FIRST).await?;
    match (store.get(key, Part::Whole).await?, created) {
        (Some(bytes), _) if bytes == FIRST => Ok(()),
        (Some(_), _) => Err(StoreError::Refused(format!(
            "{key} does not read back as it was written; check that the endpoint is S3 itself, with no cache or \
             web server before it"
        ))),
        (None, Created::AlreadyExists) => Err(StoreError::Transient(format!("creating {key} met a conflict"))),
        (None, Created::Stored) => Err(StoreError::Refused(format!(
            "the store accepted {key} and then said that it is absent; use a store whose reads see every finished \
             write, such as Amazon S3 or MinIO"
        ))),
    }
}

fn ignores_conditions(key: &str) -> StoreError {
    StoreError::Refused(format!(
        "the store ignores conditional writes: a second create of {key} with If-None-Match took effect, so \
         acknowledged records could be overwritten; use a store that honours it, such as Amazon S3 or a current \
         MinIO, and check that no proxy drops the header"
    ))
}

/// Repeats a step through transient failures, for at most [`STEP_TIMEOUT`] and one more attempt.
async fn persist<T, F>(attempt: impl Fn() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let started = Instant::now();
    let mut pause = PAUSE_MIN;
    let mut warned = false;
    loop {
        let cause = match timeout(ATTEMPT_TIMEOUT, attempt()).await {
            Ok(Err(StoreError::Transient(cause))) => cause,
            Ok(answer) => return answer,
            Err(_) => format!("no answer within {ATTEMPT_TIMEOUT:?}; check the store's address and the network"),
        };
        if started.elapsed() >= STEP_TIMEOUT {
            return Err(StoreError::Transient(format!("the store kept failing for {STEP_TIMEOUT:?}: {cause}")));
        }
        if pause == PAUSE_MAX && !std::mem::replace(&mut warned, true) {
            tracing::warn!(%cause, "the store is failing; trying for up to {STEP_TIMEOUT:?}");
        }
        sleep(pause).await;
        pause = (pause * 2).min(PAUSE_MAX);
    }
}
