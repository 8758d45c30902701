//! What a process gets from its surroundings (R13). Timers are Tokio's, which the simulation makes virtual.

use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use sakia_state::limits::Caps;

pub trait Host: Send + Sync + 'static {
    /// Milliseconds since 1970. It may jump either way, so a broker decides by `Node::now` (R14).
    fn now_ms(&self) -> i64;

    /// The processor time that the calling thread has used. Where it stands still, requests cost their clients nothing.
    fn thread_time(&self) -> Duration {
        Duration::ZERO
    }

    fn random(&self) -> u64;

    /// Runs a task until it ends or the process does.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs long work where it holds up no task. Time stands still for it in a simulation, so there it runs at once.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    /// The limits on the state. Only the simulation has others, which are small enough for it to reach.
    fn caps(&self) -> Caps {
        Caps::FULL
    }
}

impl dyn Host {
    /// The result of work that is run by [`Host::spawn_blocking`], unless it panicked.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::new(move || drop(sender.send(work()))));
        receiver.await.ok()
    }

    pub fn random_u128(&self) -> u128 {
        u128::from(self.random()) << 64 | u128::from(self.random())
    }
}
