//! `sakia approval`: the approvers, and the steps of a proposal.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_client::Cluster;
use sakia_protocol::governance::{GovernanceRequest, GovernanceResponse};
use sakia_state::PermitStatus;
use sakia_state::proto::permit::Action::{ConfigureTopic, DeleteRecords, DeleteTopic};
use sakia_state::proto::{Permit, Policy, Proposal, ProposalRecord, governance_command, step};
use sakia_state::signing::SigningKey;
use sakia_store::{Location, OpenOptions};

use super::permit::{Approvers, Proposed};
use super::{ask, read_key, take};
use crate::commands::connect::Connect;
use crate::commands::consent::{Consent, counted};
use crate::commands::tree::{self, Fields, Node, fields};
use crate::commands::{offline, stored};
use crate::output;
use crate::wal::Access;

/// Make it take two people to destroy data: one proposes, and another approves
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia approval configure --approver alice=alice.pub --approver bob=bob.pub --approver carol=carol.pub
  sakia approval propose delete-topic orders --reason 'ticket 52' --key alice.key
  sakia approval approve 5c1f09ab --key bob.key
  kafka-topics.sh --bootstrap-server 127.0.0.1:9092 --delete --topic orders")]
pub struct Approval {
    #[command(subcommand)]
    action: Action,

    /// Print JSON, with times in milliseconds
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Register the approvers and the guarded prefixes. Any later change needs a proposal
    #[command(after_help = "Examples:
  openssl genpkey -algorithm ed25519 -out alice.key && openssl pkey -in alice.key -pubout -out alice.pub
  sakia approval configure --approver alice=alice.pub --approver bob=bob.pub --prefix billing.")]
    Configure(Approvers),

    /// Ask for a permit for one action on one target. It can be approved and spent for 30 minutes
    #[command(
        after_help = "Example:\n  sakia approval propose delete-topic orders --reason 'ticket 52' --key alice.key"
    )]
    Propose {
        #[command(subcommand)]
        proposed: Proposed,

        /// Why, in up to 1,024 bytes; required
        #[arg(long, global = true, value_name = "TEXT")]
        reason: Option<String>,

        /// Your private key, as an approver; required
        #[arg(long, global = true, value_name = "FILE")]
        key: Option<PathBuf>,
    },

    /// Read another person's proposal, and sign it
    #[command(after_help = "Example:\n  sakia approval approve 5c1f09ab --key bob.key")]
    Approve {
        /// As `sakia approval list` shows it
        #[arg(value_parser = proposal_id)]
        id: u32,

        /// Your private key, as an approver
        #[arg(long, value_name = "FILE")]
        key: PathBuf,

        #[command(flatten)]
        consent: Consent,
    },

    /// End a proposal that has not been spent
    #[command(after_help = "Example:\n  sakia approval withdraw 5c1f09ab")]
    Withdraw {
        /// As `sakia approval list` shows it
        #[arg(value_parser = proposal_id)]
        id: u32,

        /// An approver's private key, in place of Alter on the cluster
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },

    /// List the approvers, the guarded prefixes and the recent proposals
    #[command(after_help = "Example:\n  sakia approval list --json")]
    List,

    /// Drop all approvers with the bucket's credentials, when too many keys are lost
    #[command(after_help = "Example:\n  sakia approval reset --store s3://logs/prod")]
    Reset {
        /// The cluster's store
        #[arg(long)]
        store: Location,

        /// The KMS key with which the brokers encrypt new objects
        #[arg(long, value_name = "KEY", env = "SAKIA_SSE_KMS_KEY")]
        sse_kms_key: Option<String>,

        /// The AWS profile for the WAL store, if not the one that the cluster recorded
        #[arg(long, value_name = "NAME", env = "SAKIA_WAL_PROFILE")]
        wal_profile: Option<String>,

        #[command(flatten)]
        consent: Consent,
    },
}

fn proposal_id(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim(), 16).or(Err("an id has 8 hexadecimal digits; see: sakia approval list"))
}

impl Approval {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = async || self.connect.cluster().await;
        let (id, reply) = match self.action {
            Action::List => return list(listed(&mut cluster().await?).await?, self.json),
            Action::Configure(approvers) => {
                let policy = approvers.policy()?;
                if policy.approvers.len() == policy.approvals as usize + 1 {
                    output::note("Every approver is needed. If a key is lost, only `sakia approval reset` helps.");
                }
                let reply = take(&mut cluster().await?, step::Kind::Configure(policy), None).await;
                return list(reply.context("cannot configure approvals")?, self.json);
            }
            Action::Reset { store, sse_kms_key, wal_profile, consent } => {
                let options =
                    OpenOptions { sse_kms_key: sse_kms_key.filter(|it| !it.is_empty()), ..Default::default() };
                let profile = wal_profile.filter(|name| !name.is_empty());
                let wal = Access { options, home: Some(store.clone()), profile, ..Access::default() };
                let journal = stored::open(&store, &wal).await.with_context(|| format!("cannot open {store}"))?;
                consent
                    .ask("This drops all approvers, so nothing is guarded. Running brokers stall for some seconds.")?;
                let reset = governance_command::Kind::Reset(true).into();
                offline::commit(journal.bucket(), reset, "approval", self.connect.timeout).await?;
                return list(GovernanceResponse::default(), self.json);
            }
            Action::Propose { proposed, reason, key } => {
                let (reason, key) = reason.zip(key).context("a proposal needs --reason and your --key")?;
                let (permit, key) = (proposed.permit()?, read_key(&key)?);
                propose(&mut cluster().await?, permit, reason, &key).await.context("cannot propose")?
            }
            Action::Approve { id, key, consent } => {
                let key = read_key(&key)?;
                (id, approve(&mut cluster().await?, id, &key, consent).await.context("cannot approve")?)
            }
            Action::Withdraw { id, key } => {
                let key = key.as_deref().map(read_key).transpose()?;
                let reply = take(&mut cluster().await?, step::Kind::Withdraw(id), key.as_ref()).await;
                (id, reply.context("cannot withdraw")?)
            }
        };
        tree::print(shown(find(&reply, id)?, &reply), self.json)
    }
}

async fn listed(cluster: &mut Cluster) -> anyhow::Result<GovernanceResponse> {
    let request = GovernanceRequest { lists_proposals: true, ..GovernanceRequest::default() };
    ask(cluster, &request).await.context("cannot list the proposals")
}

fn find(reply: &GovernanceResponse, id: u32) -> anyhow::Result<&ProposalRecord> {
    let record = reply.proposals.iter().find(|record| record.id() == id);
    record.with_context(|| format!("there is no proposal {id:08x}; see: sakia approval list"))
}

async fn propose(
    cluster: &mut Cluster,
    permit: Permit,
    reason: String,
    key: &SigningKey,
) -> anyhow::Result<(u32, GovernanceResponse)> {
    let permit =
        ask(cluster, &GovernanceRequest { permit: Some(permit), ..GovernanceRequest::default() }).await?.permit;
    let id = rand::random();
    let reply = take(cluster, step::Kind::Propose(Proposal { id, permit, reason }), Some(key)).await?;
    let (record, policy) = (find(&reply, id)?, reply.policy.clone().unwrap_or_default());
    let is_of_topic = |it: &&Permit| matches!(it.action(), DeleteTopic | DeleteRecords | ConfigureTopic);
    if let Some(permit) = record.permit().filter(is_of_topic).filter(|it| !policy.guards(&it.name)) {
        output::note(&format!("Topic {} is not guarded, so this needs no permit.", permit.name));
    }
    let others = counted(record.missing_approvals(&policy), "other approver");
    output::note(&format!("{others} must now run: sakia approval approve {id:08x} --key FILE"));
    Ok((id, reply))
}

/// It signs the very proposal that it has shown.
async fn approve(
    cluster: &mut Cluster,
    id: u32,
    key: &SigningKey,
    consent: Consent,
) -> anyhow::Result<GovernanceResponse> {
    let reply = listed(cluster).await?;
    let record = find(&reply, id)?;
    let proposal = record.proposal.clone().unwrap_or_default();
    let permit = proposal.permit.clone().unwrap_or_default();
    ensure!(
        sakia_state::proto::permit::Action::try_from(permit.action).is_ok(),
        "upgrade sakia, to read this proposal"
    );
    output::note(&format!("{} gives the reason: {:?}", proposer(record), proposal.reason));
    permit.terms().iter().for_each(|(name, value)| output::note(&format!("  {name}: {value}")));
    permit.effects.iter().for_each(|effect| output::note(&format!("It {effect}.")));
    consent.ask(&format!("This approves {} on {}.", permit.action_name(), permit.target()))?;
    take(cluster, step::Kind::Approve(proposal), Some(key)).await
}

fn proposer(record: &ProposalRecord) -> &str {
    record.proposer.as_ref().map_or("", |proposer| &proposer.signer)
}

fn shown(record: &ProposalRecord, reply: &GovernanceResponse) -> Fields {
    let Proposal { id, permit, reason } = record.proposal.clone().unwrap_or_default();
    let permit = permit.unwrap_or_default();
    let policy = reply.policy.clone().unwrap_or_default();
    fields! {
        id: format!("{id:08x}"),
        status: match record.status(&policy, reply.cluster_ms) {
            PermitStatus::Pending => "pending",
            PermitStatus::Approved => "approved",
            PermitStatus::Spent => "spent",
            PermitStatus::Withdrawn => "withdrawn",
            PermitStatus::Expired => "expired",
        },
        action: permit.action_name(),
        target: permit.target(),
        terms: permit.terms().into_iter().map(|(name, value)| (name.into(), value.into())).collect::<Fields>(),
        effects: permit.effects.iter().map(String::as_str).collect::<Node>(),
        reason: reason,
        proposer: proposer(record),
        approved_by: record.approvals.iter().map(|approval| approval.signer.as_str()).collect::<Node>(),
        expires_ms: Node::TimeMs(reply.wall_ms + (record.expires_ms - reply.cluster_ms)),
        spent_in_entry: record.spent.values().max().copied(),
    }
}

fn list(mut reply: GovernanceResponse, json: bool) -> anyhow::Result<()> {
    reply
        .unused_prefixes
        .iter()
        .for_each(|prefix| output::note(&format!("No topic has the guarded prefix {prefix:?} yet.")));
    reply.proposals.sort_by_key(|record| record.expires_ms);
    let Policy { approvers, prefixes, approvals } = reply.policy.clone().unwrap_or_default();
    let approver = |(name, key): &(String, Vec<u8>)| fields! { name: name.as_str(), key: hex::encode(key) };
    let all = fields! {
        approvers: Node::table(approvers.into_iter().collect(), approver),
        approvals: approvals,
        guarded: prefixes.iter().map(|prefix| format!("{prefix}*")).collect::<Node>(),
        proposals: reply.proposals.iter().map(|record| shown(record, &reply)).collect::<Node>(),
    };
    tree::print(all, json)
}
