//! A fork's brokers: they report that it is attached, and once it is to detach, each copies a part of what it shares.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use sakia_archive::ArchiveError;
use sakia_archive::detach::{COPIES_AT_ONCE, Shared, Standing};
use sakia_records::crc32c;
use sakia_state::proto::command;
use sakia_state::proto::fork_fact::{Kind, Phase};
use sakia_wal::{Finding, Findings};
use tokio::time::{Instant, sleep, timeout};

use crate::rewinder::{Rewinder, Task};

const PAUSE_MIN: Duration = Duration::from_millis(250);
/// While other brokers copy, the pause after a listing is this many times as long as that took.
const PAUSE_FACTOR: u32 = 4;

pub(crate) fn phase_command(phase: Phase) -> command::Kind {
    Kind::Phase(phase.into()).into()
}

pub(crate) async fn run(rewinder: Arc<Rewinder>) {
    let node = &rewinder.node;
    let attached = metrics::gauge!("sakia_fork_attached");
    attached.set(f64::from(node.bucket().is_attached()));
    if node.bucket().parents().next().is_none() {
        return;
    }
    while node.state().fork_phase() != Phase::Detached {
        let attempt = rewinder.step().await;
        rewinder.note(Task::Detach, attempt).await;
        let is_asked = node.when(|state| (state.fork_phase() != Phase::Attached).then_some(()));
        let _ = timeout(Findings::RAISE_INTERVAL, is_asked).await;
        sleep(PAUSE_MIN).await;
    }
    // If this fails, the first read that misses the parent finds out.
    let _ = node.bucket().check_attached().await;
    attached.set(0);
    [Finding::ForkAttached, Finding::ForkUnpinned].into_iter().for_each(|finding| node.findings().clear(finding));
}

impl Rewinder {
    async fn step(&self) -> Result<(), ArchiveError> {
        let is_attached = self.node.bucket().check_attached().await?;
        if is_attached && self.node.state().fork_phase() == Phase::Attached {
            return self.report_attached().await;
        }
        let mut shared = None;
        if is_attached {
            let began = Instant::now();
            let listed = shared.insert(self.archive.shared().await?);
            let pause = began.elapsed() * PAUSE_FACTOR;
            *self.shared_bytes.lock() = Some(listed.bytes());
            if !listed.objects.is_empty() {
                if !self.copy_own(listed).await? {
                    sleep(pause).await;
                }
                return Ok(());
            }
        }
        if self.node.is_sequencer() {
            self.archive.finish_detach(shared, &self.own_actor()).await?;
            self.execute(phase_command(Phase::Detached).by(self.own_actor())).await?;
        }
        Ok(())
    }

    /// Gives why the fork's records are not safe, if they are not.
    pub(crate) async fn check_pins(&self) -> Result<Option<String>, ArchiveError> {
        for parent in self.node.bucket().needed_parents().collect::<Vec<_>>() {
            match self.archive.standing(parent).await? {
                Standing::Pinned | Standing::Unneeded => {}
                Standing::Unpinned => return Ok(Some(format!("its pin in {} is released or expired", parent.store))),
                Standing::Gone => return Ok(Some(format!("its parent {} is gone", parent.store))),
            }
        }
        Ok(None)
    }

    async fn report_attached(&self) -> Result<(), ArchiveError> {
        let findings = self.node.findings();
        let expires_ms = self.node.bucket().parents().find_map(|parent| parent.expires_ms);
        let minutes = expires_ms.map(|expires_ms| expires_ms.saturating_sub(self.node.now().wall_ms).max(0) / 60_000);
        let expiry = minutes.map(|minutes| format!("; its pin expires in {minutes} minutes")).unwrap_or_default();
        let evidence = format!("this cluster is a fork, and needs its parent until sakia fork detach{expiry}");
        findings.raise(Finding::ForkAttached, evidence);
        if self.node.is_sequencer() && self.check_pins().await?.is_some() {
            findings.raise(Finding::ForkUnpinned, "a parent of this fork is gone, or no longer has its pin");
        }
        Ok(())
    }

    /// Says whether any were this broker's. An object that fails holds up no other.
    async fn copy_own(&self, shared: &mut Shared) -> Result<bool, ArchiveError> {
        let state = self.node.state();
        let steering = state.steering(None);
        let owner = |key: &str| steering.owner(crc32c(key.as_bytes()).into()).map(|owner| owner.member.nonce());
        let mut own = std::mem::take(&mut shared.objects);
        own.retain(|listed| owner(&listed.key) == Some(self.node.nonce()));
        drop(state);
        let mut result = Ok(!own.is_empty());
        let copies = stream::iter(own).map(|listed| async move {
            let _memory = self.jobs.borrow(listed.size.min(self.jobs.job_bytes())).await;
            let _room =
                self.node.room().admit_segment(listed.size).map_err(|full| ArchiveError::Refused(full.to_string()))?;
            self.node.bucket().adopt(&listed).await?;
            metrics::counter!("sakia_detach_bytes_total").increment(listed.size);
            self.shared_bytes.lock().iter_mut().for_each(|bytes| *bytes = bytes.saturating_sub(listed.size));
            Ok::<_, ArchiveError>(())
        });
        let mut copies = copies.buffer_unordered(COPIES_AT_ONCE);
        while let Some(copied) = copies.next().await {
            result = copied.and(result);
        }
        result
    }
}
