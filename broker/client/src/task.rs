//! Background work that ends with its owner.

use futures::FutureExt;
use futures::future::RemoteHandle;
use sakia_wal::Host;

/// Runs `work` as a task of `host`. Awaiting the handle gives its result, and dropping the handle ends it.
pub fn spawn<T: Send + 'static>(host: &dyn Host, work: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = work.remote_handle();
    host.spawn(Box::pin(task));
    handle
}
