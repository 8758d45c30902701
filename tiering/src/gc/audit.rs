//! The sequencer copies administrative changes to the audit chain, and signs it if it has a key and may. No floor passes
//! a change that it has not copied, so what it may not sign it copies unsigned.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::proto::{Actor, AuditEvent, AuditTip, audit_command};
use sakia_state::{AUDIT_ACCEPT_ACTION, AUDIT_NOTES_FORMAT, State};
use sakia_wal::bucket::BucketError;
use sakia_wal::journal::{AuditSeal, AuditSigner, TipName, next_audit_events};
use sakia_wal::{Finding, Findings, Node};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

/// With this much waiting, the copy does not wait for its interval.
const URGENT_BYTES: usize = 1 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Copier {
    node: Arc<Node>,
    signer: Option<AuditSigner>,
    /// Where this process last left the chain.
    copied: AuditTip,
    /// The accepted object that an event already tells of.
    announced: Option<TipName>,
}

pub(super) async fn copy_for_ever(node: Arc<Node>, copier: Arc<Mutex<Copier>>, interval: Duration) {
    let has_waiting = |state: &State, bytes| state.is_sequencer(node.nonce()) && state.audit().waiting_bytes() >= bytes;
    loop {
        node.when(|state| has_waiting(state, 1).then_some(())).await;
        // The changes of one interval share an object.
        let _ = timeout(interval, node.when(|state| has_waiting(state, URGENT_BYTES).then_some(()))).await;
        if copier.lock().await.copy().await == Some(false) {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Tells of a chain that may not be signed, and signs one that was accepted, without waiting for the next change.
pub(super) async fn review_for_ever(node: Arc<Node>, copier: Arc<Mutex<Copier>>) {
    if copier.lock().await.signer.is_none() {
        return;
    }
    let standing = |state: &State| {
        let leads = state.is_sequencer(node.nonce()) && state.member(node.nonce()).is_some();
        leads.then(|| (state.audit().tip().objects, state.format()))
    };
    loop {
        let reviewed = node.when(standing).await;
        let mut copier = copier.lock().await;
        if matches!(copier.admit(&node.state()).await, Ok(Some(seal)) if !seal.is_routine) {
            copier.copy().await;
        }
        drop(copier);
        let changed = node.when(|state| (standing(state) != Some(reviewed)).then_some(()));
        let _ = timeout(Findings::RAISE_INTERVAL, changed).await;
    }
}

impl Copier {
    pub(crate) fn new(node: &Arc<Node>, signer: Option<AuditSigner>) -> Self {
        Copier { node: Arc::clone(node), signer, copied: AuditTip::default(), announced: None }
    }

    /// The next sequencer could not vouch for what this one leaves waiting.
    pub(crate) async fn finish(&mut self) {
        while self.signer.is_some() && self.copy().await == Some(true) {}
    }

    /// Says whether the chain has grown, or `None` if there was nothing to do.
    async fn copy(&mut self) -> Option<bool> {
        let state = Some(self.node.state()).filter(|state| state.is_sequencer(self.node.nonce()))?;
        state.audit().waiting().next()?;
        if let Err(error) = self.extend(&state).await {
            metrics::counter!("sakia_audit_failures_total").increment(1);
            tracing::error!(%error, "cannot extend the audit chain; garbage collection waits until it can");
        }
        Some(self.node.state().audit().tip() != state.audit().tip())
    }

    async fn extend(&mut self, state: &State) -> Result<(), BucketError> {
        let seal = self.admit(state).await?;
        let Some((tip, is_ours)) = self.node.journal().extend_audit(state.audit(), seal.as_ref()).await? else {
            return Ok(());
        };
        let name = TipName::from(&tip);
        if let Some((signer, seal)) = self.signer.as_mut().zip(seal) {
            // An object that another sequencer stored first holds the same events, so the next signature may cover it.
            signer.accepted = (!is_ours).then_some(seal.anchor);
            signer.checked = is_ours.then_some(name);
        }
        let _ = timeout(COMMIT_TIMEOUT, self.node.submit(audit_command::Kind::Copied(tip.clone()).into())).await;
        if self.signer.is_some() && *self.node.state().audit().tip() == tip {
            tracing::info!(tip = %name, "the audit chain has grown");
        }
        self.copied = tip;
        Ok(())
    }

    /// Leave to sign the next object. If a signature is wanted and there is no leave, a finding says why.
    async fn admit(&mut self, state: &State) -> Result<Option<AuditSeal>, BucketError> {
        let node = &self.node;
        let tip = state.audit().tip();
        let raise = |why: &str| {
            node.findings().raise(Finding::AuditUnsigned, format!("the audit chain is not being signed: {why}"));
        };
        let can_be_signed = state.format() >= AUDIT_NOTES_FORMAT;
        let Some(signer) = &mut self.signer else {
            if can_be_signed && *tip != self.copied && node.journal().is_audit_signed(tip).await? {
                raise("it was until now, and this broker has no --audit-sign-key");
            }
            return Ok(None);
        };
        if !can_be_signed {
            raise("that needs bucket format 2; run: sakia feature upgrade");
            return Ok(None);
        }
        let foreign = next_audit_events(state.audit()).filter(|event| !node.has_decided(event));
        let seal = match signer.admit(node.journal(), tip, foreign.last().map(|event| event.sequence)).await? {
            Ok(seal) => seal,
            Err(why) => {
                raise(&why);
                return Ok(None);
            }
        };
        node.findings().clear(Finding::AuditUnsigned);
        if !seal.is_routine && self.announced != Some(seal.anchor) {
            let event = AuditEvent {
                actor: Some(Actor::process("serve", node.member())),
                action: AUDIT_ACCEPT_ACTION.into(),
                resource: "cluster".into(),
                details: [("tip".into(), seal.anchor.to_string())].into(),
                ..AuditEvent::default()
            };
            self.announced = (timeout(COMMIT_TIMEOUT, node.note(event)).await == Ok(true)).then_some(seal.anchor);
        }
        Ok(Some(seal))
    }
}
