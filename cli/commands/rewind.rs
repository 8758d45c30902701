//! Asking a broker about cuts, deleted topics and forks.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail, ensure};
use sakia_client::{Cluster, Error, check, only};
use sakia_protocol::ResponseError::{InvalidRequest, PolicyViolation, UnknownTopicOrPartition};
use sakia_protocol::rewind::{Action, Cut, CutTopic, RewindRequest, RewindResponse};

use super::feature::has_format_feature;

/// Asks again while brokers restart or fail over, up to `--timeout`. Only a cut is never taken twice, as that would
/// add two epochs.
pub(super) async fn ask(cluster: &mut Cluster, request: &RewindRequest) -> anyhow::Result<RewindResponse> {
    // Any other broker would close the connection without a word.
    let remedy = "--bootstrap must name an upgraded Sakia";
    ensure!(has_format_feature(cluster).await?, "the broker that answered has no cuts, forks or undelete; {remedy}");
    if request.action() != Action::TakeCut {
        return Ok(cluster.ask(request, read).await?);
    }
    match cluster.call_any(request).await.and_then(read) {
        Err(error) if error.is_retriable() => {
            Err(anyhow!("{error}; the cut may have been taken all the same, see: sakia cut list"))
        }
        answer => Ok(answer?),
    }
}

fn read(reply: RewindResponse) -> Result<RewindResponse, Error> {
    match check(reply.error_code as i16, Some(&reply.error_message)) {
        // Kafka calls the last of these retriable, but here it has passed a barrier.
        Err(Error::Answered(InvalidRequest | PolicyViolation | UnknownTopicOrPartition, text)) => {
            Err(Error::Fatal(text))
        }
        checked => checked.map(|()| reply),
    }
}

pub(super) fn request(action: Action, name: &str) -> RewindRequest {
    RewindRequest { action: action.into(), name: name.to_owned(), ..RewindRequest::default() }
}

/// Sends a request that is answered with one cut, which must have the topics that it names.
pub(super) async fn ask_for_cut(cluster: &mut Cluster, request: &RewindRequest) -> anyhow::Result<Cut> {
    let cut = only(ask(cluster, request).await?.cuts)?;
    let names: BTreeSet<_> = cut.topics.iter().map(|topic| &topic.name).collect();
    if let Some(name) = request.topics.iter().find(|name| !names.contains(name)) {
        bail!("topic {name:?} is not in cut {0}; see: sakia cut show {0}", reference(&cut));
    }
    Ok(cut)
}

/// These topics as a cut has them. Each must still be the topic that has its name.
pub(super) async fn live_topics(
    cluster: &mut Cluster,
    cut: &str,
    topics: Vec<String>,
) -> anyhow::Result<Vec<CutTopic>> {
    let cut = ask_for_cut(cluster, &RewindRequest { topics, ..request(Action::ShowCut, cut) }).await?;
    if let Some(topic) = cut.topics.iter().find(|topic| topic.is_deleted) {
        bail!(
            "topic {:?} has been deleted since cut {}, and any that has its name now is another; see: sakia topic \
             undelete --help",
            topic.name,
            reference(&cut)
        );
    }
    Ok(cut.topics)
}

/// `NAME@EPOCH`.
pub(super) fn reference(cut: &Cut) -> String {
    format!("{}@{}", cut.name, cut.epoch)
}

/// By partition: the cut's end, or the first offset of the oldest transaction that was open.
pub(super) fn stable_offsets(topic: &CutTopic) -> Vec<i64> {
    let mut offsets = topic.ends.clone();
    for open in &topic.open {
        if let Some(offset) = offsets.get_mut(open.partition as usize) {
            *offset = open.first_offset.min(*offset);
        }
    }
    offsets
}
