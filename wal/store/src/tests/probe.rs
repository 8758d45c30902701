use std::collections::VecDeque;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use super::contract::keys;
use crate::{Created, Listed, MemoryStore, Part, Store, StoreError, probe};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    None,
    Unavailable,
    LostReply,
    Silence,
}

/// Meets its first requests with the given faults.
#[derive(Default)]
struct Faulty {
    inner: MemoryStore,
    faults: Mutex<VecDeque<Fault>>,
    /// How many creates of a free key are answered "already exists".
    conflicts: Mutex<u32>,
    overwrites: bool,
    hides_absence: bool,
}

impl Faulty {
    async fn through<T>(&self, request: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let fault = self.faults.lock().pop_front();
        match fault.unwrap_or(Fault::None) {
            Fault::None => request.await,
            Fault::Unavailable => Err(StoreError::Transient("503".into())),
            Fault::LostReply => request.await.and(Err(StoreError::Transient("reset".into()))),
            Fault::Silence => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Store for Faulty {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.through(async {
            if *self.conflicts.lock() > 0 {
                *self.conflicts.lock() -= 1;
                return Ok(Created::AlreadyExists);
            }
            if self.overwrites {
                self.inner.delete(&[key.to_owned()]).await?;
            }
            self.inner.create(key, bytes).await
        })
        .await
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        match self.through(self.inner.get(key, part)).await? {
            None if self.hides_absence => Err(StoreError::Refused("403".into())),
            found => Ok(found),
        }
    }

    fn list(&self, folder: &str) -> BoxStream<'static, Result<Listed, StoreError>> {
        self.inner.list(folder)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        self.through(self.inner.delete(keys)).await
    }
}

#[tokio::test(start_paused = true)]
async fn no_run_of_faults_changes_the_verdict() {
    const REQUESTS: u32 = 7;
    let kinds = [Fault::None, Fault::Unavailable, Fault::LostReply];
    for run in 0..3usize.pow(REQUESTS) {
        let faults: VecDeque<_> = (0..REQUESTS).map(|n| kinds[run / 3usize.pow(n) % 3]).collect();
        let store = |overwrites| Faulty {
            faults: Mutex::new(faults.clone()),
            conflicts: Mutex::new(run as u32 % 2),
            overwrites,
            ..Faulty::default()
        };
        let sound = store(false);
        assert_eq!(probe(&sound, 7).await, Ok(()), "{faults:?}");
        assert_eq!(keys(&sound, "").await, [""; 0], "{faults:?}");

        let verdict = probe(&store(true), 7).await;
        assert!(matches!(&verdict, Err(StoreError::Refused(text)) if text.contains("ignores")), "{faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_keeps_failing_is_given_up_without_a_verdict() {
    for fault in [Fault::Unavailable, Fault::Silence] {
        let store = Faulty { faults: Mutex::new(vec![fault; 1000].into()), ..Faulty::default() };
        assert!(matches!(probe(&store, 7).await, Err(StoreError::Transient(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_missing_key_names_the_permission() {
    let store = Faulty { hides_absence: true, ..Faulty::default() };
    assert!(probe(&store, 7).await.unwrap_err().to_string().contains("s3:ListBucket"));
    assert_eq!(keys(&store, "").await, [""; 0]);
}
