//! The real surroundings of a process: this machine's clock, randomness, threads and signals.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use sakia_state::proto::{Actor, Member, Process};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub struct ThisHost;

impl sakia_wal::Host for ThisHost {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn thread_time(&self) -> Duration {
        clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Equal for processes that share a loopback interface. Containers have names of their own, and cloned machines ids.
pub fn name() -> String {
    let machine = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    // The machine id is confidential, so only a digest of it goes into the bucket.
    format!("{}/{:08x}", host_name(), sakia_records::crc32c(machine.as_bytes()))
}

/// Tells this host from others, across restarts. It is confidential.
pub fn machine_id() -> String {
    let id = std::fs::read_to_string("/etc/machine-id").ok().filter(|id| !id.trim().is_empty());
    id.unwrap_or_else(host_name)
}

/// Raises the limit on open files, and gives how many Kafka connections leave enough for the store, peers and HTTP.
pub fn room_for_connections(wanted: u64) -> usize {
    const RESERVED_FILES: u64 = 4096;
    let files = rlimit::increase_nofile_limit(wanted + RESERVED_FILES).unwrap_or(1024);
    let connections = wanted.min(files - RESERVED_FILES.min(files / 2));
    if connections < wanted {
        tracing::warn!(files, connections, "the limit on open files (ulimit -n) caps Kafka connections");
    }
    connections as usize
}

/// Cancelled by SIGINT or SIGTERM.
pub fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    watch_signals(None)
}

/// As [`stop_on_signal`], but a second signal ends the process, which may be stuck on its output.
pub fn interruption(exit_code: u8) -> anyhow::Result<CancellationToken> {
    watch_signals(Some(exit_code))
}

fn watch_signals(exit_code_on_second: Option<u8>) -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind).context("cannot watch for signals")?;
        let stop = stop.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if let Some(code) = exit_code_on_second.filter(|_| stop.is_cancelled()) {
                    std::process::exit(code.into());
                }
                stop.cancel();
            }
        });
    }
    Ok(stop)
}

/// A subcommand that holds a bucket's credentials, as the audit trail names it.
pub fn actor(command: &str) -> Actor {
    let process = Some(Process { host: name(), ..Process::default() });
    Actor::process(command, &Member { process, ..Member::default() })
}
