//! Waiting in virtual time, with a deadline.

use std::time::Duration;

use tokio::time::sleep;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HOUR / 3, future).await.expect("it did not happen in time")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            sleep(SECOND / 10).await;
        }
    })
    .await;
}
