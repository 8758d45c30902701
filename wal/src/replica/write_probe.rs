//! A broker whose PUTs fail loses its clients, and so needs a PUT of its own to learn that they work again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::bucket::Bucket;
use crate::bucket::keys::Key;
use crate::host::Host;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const DELETE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn probe_writes(bucket: Arc<Bucket>, host: Arc<dyn Host>) {
    loop {
        sleep(PROBE_INTERVAL).await;
        if bucket.put_trouble().is_some_and(|(failing_for, _)| failing_for >= PROBE_INTERVAL) {
            // Garbage collection clears a key that stays behind, but only one that it can parse.
            let key = Key::Probe(host.random()).text();
            bucket.put(&key, "probe".into()).await;
            let _ = timeout(DELETE_TIMEOUT, bucket.store().delete(&[key])).await;
        }
    }
}
