//! `sakia freeze` and `sakia approval`, and how they ask a broker and sign.

mod approval;
mod freeze;
mod permit;

use std::path::Path;

use anyhow::ensure;
use clap::Args;
use sakia_client::{Cluster, Error, check};
use sakia_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};
use sakia_protocol::governance::{GovernanceRequest, GovernanceResponse};
use sakia_state::proto::{Statement, Step, TopicScope, step};
use sakia_state::signing::SigningKey;

pub use self::approval::Approval;
pub use self::freeze::Command as Freeze;
use super::feature::has_format_feature;
use super::keys;

/// Which topics a freeze is of.
#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
struct Scope {
    /// This topic
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    topic: Option<String>,

    /// All topics whose names begin so, later ones too
    #[arg(long, value_parser = prefix)]
    prefix: Option<String>,

    /// All topics, later ones too
    #[arg(long)]
    all: bool,
}

/// An unset variable of a script must not stand for every topic.
fn prefix(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty; see --help for how to name all topics") } else { name(text) }
}

/// Lists show a prefix with a `*`.
fn name(text: &str) -> Result<String, &'static str> {
    if text.contains('*') {
        Err("no topic has a * in its name; give a prefix without it, to --prefix")
    } else {
        Ok(text.into())
    }
}

impl From<Scope> for TopicScope {
    fn from(Scope { topic, prefix, .. }: Scope) -> Self {
        TopicScope { is_prefix: topic.is_none(), name: topic.or(prefix).unwrap_or_default() }
    }
}

fn read_key(path: &Path) -> anyhow::Result<SigningKey> {
    keys::read_private("--key", path)
}

/// Asks again while brokers restart or fail over, up to `--timeout`. No step does anything the second time.
async fn ask(cluster: &mut Cluster, request: &GovernanceRequest) -> anyhow::Result<GovernanceResponse> {
    // Any other broker would close the connection without a word.
    let remedy = "--bootstrap must name an upgraded Sakia";
    ensure!(has_format_feature(cluster).await?, "the broker that answered has no freezes or approvals; {remedy}");
    let read = |reply: GovernanceResponse| match check(reply.error_code as i16, Some(&reply.error_message)) {
        Err(Error::Answered(InvalidConfig | InvalidRequest | PolicyViolation, text)) => Err(Error::Fatal(text)),
        checked => checked.map(|()| reply),
    };
    Ok(cluster.ask(request, read).await?)
}

/// The reply to a step of a proposal has the proposals.
async fn take(cluster: &mut Cluster, kind: step::Kind, key: Option<&SigningKey>) -> anyhow::Result<GovernanceResponse> {
    let lists_proposals = !matches!(kind, step::Kind::Freeze(_) | step::Kind::Clear(_));
    let step = Some(Step { kind: Some(kind) });
    let mut request = GovernanceRequest { step: step.clone(), lists_proposals, ..GovernanceRequest::default() };
    if let Some(key) = key {
        let GovernanceResponse { cluster_id, cluster_ms, slot, .. } = ask(cluster, &Default::default()).await?;
        request.signature = Some(Statement { cluster_id, time_ms: cluster_ms, slot, step }.sign(key));
    }
    ask(cluster, &request).await
}
