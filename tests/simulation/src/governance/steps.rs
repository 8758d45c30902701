//! The approvers' keys, and the Governance API as `sakia freeze` and `sakia approval` use it.

use std::sync::{Arc, LazyLock};

use sakia_protocol::ResponseError::*;
use sakia_protocol::governance::{GovernanceRequest, GovernanceResponse};
use sakia_state::proto::permit::Action;
use sakia_state::proto::{Permit, Policy, Proposal, Statement, Step, step};
use sakia_state::signing::SigningKey;

use crate::clients::Client;
use crate::run::{Check, Dice};

/// A policy registers all but one.
static KEYS: LazyLock<Vec<SigningKey>> =
    LazyLock::new(|| (1..=4).filter_map(|number| SigningKey::from_seed(&[number; 32])).collect());
const ATTEMPTS: usize = 4;

pub(super) fn any_policy(dice: &Dice, prefixes: &[&str]) -> Policy {
    let stranger = dice.within(0..KEYS.len() as u64) as usize;
    let registered = KEYS.iter().enumerate().filter(|(number, _)| *number != stranger);
    Policy {
        approvers: registered.map(|(number, key)| (format!("approver{number}"), key.public().into())).collect(),
        prefixes: prefixes.iter().map(|prefix| (*prefix).into()).collect(),
        approvals: dice.pick(&[1, 1, 2]),
    }
}

/// The registered keys in some order, and how many of them a permit needs.
pub(super) fn approvers(client: &Client) -> (Vec<&'static SigningKey>, usize) {
    let state = client.world.witness.lock().state();
    let policy = state.policy();
    let mut keys: Vec<_> = KEYS.iter().filter(|key| policy.approvers.values().any(|it| *it == key.public())).collect();
    let turn = client.dice().within(0..keys.len() as u64) as usize;
    keys.rotate_left(turn);
    (keys, policy.approvals as usize + 1)
}

/// `Some(None)` is a refusal. With `None` the request may yet take effect.
pub(super) async fn ask(client: &mut Client, request: &GovernanceRequest) -> Option<Option<GovernanceResponse>> {
    for _ in 0..ATTEMPTS {
        let Some(response) = client.call(0, request).await else { continue };
        let handled = [RequestTimedOut, KafkaStorageError, PolicyViolation, InvalidRequest, ResourceNotFound];
        match client.error(&response.error_message, response.error_code as i16, &handled) {
            Some(RequestTimedOut | KafkaStorageError) => client.back_off().await,
            error => return Some(error.is_none().then_some(response)),
        }
    }
    None
}

pub(super) fn unsigned(kind: step::Kind) -> GovernanceRequest {
    GovernanceRequest { step: Some(Step { kind: Some(kind) }), ..GovernanceRequest::default() }
}

async fn statement(client: &mut Client, step: Option<Step>) -> Option<Statement> {
    let GovernanceResponse { cluster_id, cluster_ms, slot, .. } = ask(client, &GovernanceRequest::default()).await??;
    Some(Statement { cluster_id, time_ms: cluster_ms, slot, step })
}

pub(super) async fn signed(client: &mut Client, kind: step::Kind, key: &SigningKey) -> Option<GovernanceRequest> {
    let request = unsigned(kind);
    let signature = statement(client, request.step.clone()).await?.sign(key);
    client.world.witness.lock().permits.signed(&signature, request.step.as_ref()?);
    Some(GovernanceRequest { signature: Some(signature), ..request })
}

/// A copy of the step may come again much later.
pub(super) async fn take(client: &mut Client, request: &GovernanceRequest) -> Option<Option<GovernanceResponse>> {
    client.echo(0, request);
    ask(client, request).await
}

/// A proposal that an operator sees through.
pub(super) struct Motion {
    pub proposal: Proposal,
    /// The steps so far, as they were sent.
    pub steps: Vec<GovernanceRequest>,
    /// The proposer's is the first.
    keys: Vec<&'static SigningKey>,
    needed: usize,
}

impl Motion {
    pub async fn propose(client: &mut Client, permit: Permit) -> Option<Motion> {
        let (keys, needed) = approvers(client);
        let proposer = *keys.first()?;
        let permit = ask(client, &GovernanceRequest { permit: Some(permit), ..Default::default() }).await??.permit;
        let proposal = Proposal { id: client.dice().roll() as u32, permit, reason: "it is time".into() };
        let request = signed(client, step::Kind::Propose(proposal.clone()), proposer).await?;
        take(client, &request).await??;
        Some(Motion { proposal, steps: vec![request], keys, needed })
    }

    /// Each approver comes by a broker of its own.
    pub async fn approve(&mut self, client: &mut Client) -> Option<()> {
        for key in self.keys.iter().take(self.needed).skip(1) {
            client.hang_up();
            let request = signed(client, step::Kind::Approve(self.proposal.clone()), key).await?;
            take(client, &request).await??;
            self.steps.push(request);
        }
        Some(())
    }

    /// An approval by the proposer, by a stranger, for another cluster, or with the signature of another step.
    pub async fn cheat(&self, client: &mut Client) -> Option<()> {
        let kind = step::Kind::Approve(self.proposal.clone());
        let stranger = KEYS.iter().find(|key| self.keys.iter().all(|it| it.public() != key.public()))?;
        let request = match client.dice().within(0..4) {
            0 => signed(client, kind, self.keys[0]).await?,
            1 => signed(client, kind, stranger).await?,
            choice => {
                let request = unsigned(kind);
                let mut statement = statement(client, request.step.clone()).await?;
                match choice {
                    2 => statement.cluster_id.reverse(),
                    _ => statement.step = unsigned(step::Kind::Withdraw(self.proposal.id)).step,
                }
                GovernanceRequest { signature: Some(statement.sign(self.keys[1])), ..request }
            }
        };
        if take(client, &request).await?.is_none() {
            client.world.run.count("false approvals refused");
        }
        Some(())
    }

    pub async fn withdraw(&self, client: &mut Client) -> Option<()> {
        let kind = step::Kind::Withdraw(self.proposal.id);
        let key = client.dice().pick(&self.keys);
        let request = if client.dice().percent(50) { signed(client, kind, key).await? } else { unsigned(kind) };
        take(client, &request).await?.map(drop)
    }

    /// A loss that the permit covers has just been refused, and not for a freeze.
    pub fn check_refusal(&self, client: &Client, part: i32) {
        let id = self.proposal.id;
        let has_stood = {
            let permits = &client.world.witness.lock().permits;
            permits.has_stood(id, part, client.asked_at) && !permits.is_overtaken(id)
        };
        client.demand(!has_stood, Check::StaleNo, format_args!("the permit of {:?} does not work", self.proposal));
    }
}

/// Takes a step that needs a permit.
pub(super) async fn take_by_permit(client: &mut Client, permit: Permit, kind: step::Kind) -> Option<()> {
    let mut motion = Motion::propose(client, permit).await?;
    motion.approve(client).await?;
    let answer = take(client, &unsigned(kind)).await?;
    if answer.is_none() {
        motion.check_refusal(client, 0);
    }
    answer.map(drop)
}

/// It tries with no permit first, which works only while there is no policy.
pub(super) async fn change_policy(client: &mut Client, policy: Policy) -> Option<()> {
    let world = Arc::clone(&client.world);
    let kind = step::Kind::Configure(policy.clone());
    if ask(client, &unsigned(kind.clone())).await?.is_some() {
        return Some(());
    }
    world.run.count("policies refused");
    take_by_permit(client, Permit { policy: Some(policy), ..Permit::of(Action::ConfigureApprovals, "") }, kind).await
}
