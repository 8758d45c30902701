//! `sakia group`: lists, describes, configures, rewinds and deletes consumer groups and share groups.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail};
use clap::{Args, Subcommand};
use sakia_client::{
    Cluster, EARLIEST, Error, Isolation, LATEST, Offsets, Partition, SHARE, ShareOffsets, Start, Topic,
};
use sakia_protocol::ResponseError;
use sakia_protocol::rewind::CutTopic;

use super::arguments::{group_name, start};
use super::config::{Config, OneGroup};
use super::connect::Connect;
use super::consent::{Consent, counted};
use super::rewind::{live_topics, stable_offsets};
use crate::output;

/// List, describe, configure, rewind and delete consumer groups and share groups
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia group list --lag
  sakia group describe billing
  sakia group reset-offsets billing --to 2h --dry-run")]
pub struct Group {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the groups
    #[command(after_help = "Example:\n  sakia group list --lag")]
    List {
        /// Show each group's total lag too, which takes a request for each
        #[arg(long)]
        lag: bool,
    },

    /// Show a group's members, and its offset and lag in each partition
    #[command(after_help = "Example:\n  sakia group describe billing")]
    Describe {
        /// The group to show
        #[arg(value_parser = group_name)]
        group: String,
    },

    /// Show or change a group's settings, also before it exists
    Config(Config<OneGroup>),

    ResetOffsets(Reset),

    /// Delete a group that has no members, and its offsets
    #[command(after_help = "Example:\n  sakia group delete billing")]
    Delete {
        /// The group to delete
        #[arg(value_parser = group_name)]
        group: String,

        /// Succeed if there is no such group
        #[arg(long)]
        if_exists: bool,

        #[command(flatten)]
        consent: Consent,
    },
}

/// Move the offsets of a group that has no members
#[derive(Debug, Args)]
#[command(after_help = "An offset outside a partition becomes that partition's nearer end.

Examples:
  sakia group reset-offsets billing --to earliest --dry-run
  sakia group reset-offsets billing --topic orders --to 2026-01-31T12:00:00Z
  sakia group reset-offsets billing --topic orders --partition 2 --shift -100
  sakia group reset-offsets billing --to-cut before-deploy
  sakia group reset-offsets workers --share --topic jobs --to earliest")]
struct Reset {
    /// The group to move; with --topic it may be new
    #[arg(value_parser = group_name)]
    group: String,

    /// earliest, latest, an offset, a time (2026-01-31T12:00:00Z), or how long ago (10m)
    #[arg(long, value_name = "START", value_parser = start, required_unless_present_any = ["shift", "to_cut"])]
    to: Option<Start>,

    /// Move to this cut's ends or, where a transaction was open at it, to that one's first offset
    #[arg(long, value_name = "NAME[@EPOCH]", conflicts_with_all = ["to", "shift"])]
    to_cut: Option<String>,

    /// Move each offset by this much; a negative count goes back
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true, conflicts_with = "to")]
    shift: Option<i64>,

    /// Move only this topic; may be repeated [default: each topic in which the group has an offset]
    #[arg(short, long)]
    topic: Vec<String>,

    /// Move only this partition of the topics; may be repeated
    #[arg(short, long, value_name = "NUMBER", requires = "topic", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,

    /// Create a share group, and not a consumer group, if the group is new
    #[arg(long)]
    share: bool,

    /// Show the new offsets and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    consent: Consent,
}

impl Group {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        match self.action {
            Action::List { lag } => list(cluster, lag).await,
            Action::Describe { group } => describe(cluster, &group).await,
            Action::Config(config) => config.run(cluster).await,
            Action::ResetOffsets(reset) => reset.run(cluster).await,
            Action::Delete { group, if_exists, consent } => match delete(cluster, &group, consent).await? {
                true => output::line(&format!("deleted group {group}")),
                false if if_exists => output::line(&format!("group {group} does not exist")),
                false => Err(no_such_group(&group)),
            },
        }
    }
}

/// The two kinds of group, whose offsets mean different things.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Consumer,
    Share,
}

impl Kind {
    fn of(protocol: &str) -> Kind {
        if protocol == SHARE { Kind::Share } else { Kind::Consumer }
    }

    /// On a scheduled topic, a consumer group stops at the first record that is not due, and a share group goes past it.
    async fn ends(
        self,
        cluster: &mut Cluster,
        topic: &mut Topic,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>, Error> {
        match self {
            Kind::Consumer => cluster.offsets(topic, LATEST, Isolation::Uncommitted, partitions).await,
            Kind::Share => cluster.log_ends(topic, partitions).await,
        }
    }

    fn offset_noun(self) -> &'static str {
        match self {
            Kind::Consumer => "committed offset",
            Kind::Share => "start offset",
        }
    }
}

/// How far a group has come.
struct Progress {
    offsets: Offsets,
    /// Of a share group. It finishes records in any order, so its lag does not follow from its offsets.
    lags: Option<Offsets>,
}

impl Progress {
    /// With `stable`, waits for any transaction that is committing offsets of the group to end.
    async fn read(cluster: &mut Cluster, name: &str, kind: Kind, stable: bool) -> Result<Progress, Error> {
        let mut group = cluster.group(name);
        if kind == Kind::Consumer {
            return Ok(Progress { offsets: group.committed(stable).await?, lags: None });
        }
        let ShareOffsets { starts, lags } = group.share_offsets().await?;
        Ok(Progress { offsets: starts, lags: Some(lags) })
    }

    fn lag(&self, partition: &Partition, ends: &Offsets) -> Option<i64> {
        match &self.lags {
            Some(lags) => lags.get(partition).copied(),
            None => Some(ends.get(partition)?.saturating_sub(*self.offsets.get(partition)?).max(0)),
        }
    }

    fn total_lag(&self, ends: &Offsets) -> Option<i64> {
        self.offsets.keys().filter_map(|partition| self.lag(partition, ends)).reduce(i64::saturating_add)
    }
}

/// Returns whether there was such a group.
async fn delete(cluster: &mut Cluster, name: &str, consent: Consent) -> anyhow::Result<bool> {
    let failed = || format!("cannot delete group {name:?}");
    let Some(group) = cluster.group(name).describe().await.with_context(failed)? else { return Ok(false) };
    if !group.members.is_empty() {
        return Err(has_members(name));
    }
    let kind = Kind::of(group.protocol);
    let offsets = Progress::read(cluster, name, kind, false).await.with_context(failed)?.offsets;
    let topics: BTreeSet<_> = offsets.keys().map(|(topic, _)| topic).collect();
    consent.ask(&format!(
        "This deletes group {name}, with {} in {}.",
        counted(offsets.len(), kind.offset_noun()),
        counted(topics.len(), "topic")
    ))?;
    match cluster.group(name).delete().await {
        Err(Error::Answered(ResponseError::GroupIdNotFound, _)) => Ok(false),
        Err(Error::Answered(ResponseError::NonEmptyGroup, _)) => Err(has_members(name)),
        deleted => deleted.map(|()| true).with_context(failed),
    }
}

fn no_such_group(group: &str) -> anyhow::Error {
    anyhow!("group {group:?} does not exist; see: sakia group list")
}

fn has_members(group: &str) -> anyhow::Error {
    anyhow!("group {group:?} has members; stop its consumers first (`sakia group describe` shows them)")
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// The end of each partition of the topics that `partitions` name and that still exist.
async fn ends(
    cluster: &mut Cluster,
    kind: Kind,
    partitions: impl Iterator<Item = &Partition>,
) -> Result<Offsets, Error> {
    let mut ends = Offsets::new();
    for name in partitions.map(|(topic, _)| topic).collect::<BTreeSet<_>>() {
        if let Some(mut topic) = cluster.find_topic(name).await? {
            let all = topic.partitions();
            let found = kind.ends(cluster, &mut topic, &all).await?;
            ends.extend(found.into_iter().map(|(index, end)| ((name.clone(), index), end)));
        }
    }
    Ok(ends)
}

async fn list(cluster: &mut Cluster, with_lag: bool) -> anyhow::Result<()> {
    let groups = cluster.groups().await?.into_iter();
    if !with_lag {
        return output::table(["GROUP", "STATE", "PROTOCOL"], groups.map(|(name, it)| [name, it.state, it.protocol]));
    }
    let mut listed = Vec::new();
    for (name, listing) in groups {
        listed.push((Progress::read(cluster, &name, Kind::of(&listing.protocol), false).await?, name, listing));
    }
    let ends = ends(cluster, Kind::Consumer, listed.iter().flat_map(|(progress, ..)| progress.offsets.keys())).await?;
    let rows =
        listed.into_iter().map(|(progress, name, it)| [name, it.state, it.protocol, cell(progress.total_lag(&ends))]);
    output::table(["GROUP", "STATE", "PROTOCOL", "LAG"], rows)
}

async fn describe(cluster: &mut Cluster, name: &str) -> anyhow::Result<()> {
    let group = cluster.group(name).describe().await?.ok_or_else(|| no_such_group(name))?;
    let kind = Kind::of(group.protocol);
    let progress = Progress::read(cluster, name, kind, false).await?;
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for member in &group.members {
        member.partitions.iter().for_each(|owned| owners.entry(owned).or_default().push(&member.id));
    }
    let partitions: BTreeSet<_> = progress.offsets.keys().chain(owners.keys().copied()).collect();
    let ends = ends(cluster, kind, partitions.iter().copied()).await?;

    output::line(&format!("group: {name}"))?;
    output::line(&format!("state: {}", group.state))?;
    output::line(&format!("protocol: {}", group.protocol))?;
    output::line(&format!("assignor: {}", cell(Some(&group.assignor).filter(|name| !name.is_empty()))))?;
    output::line(&format!("lag: {}", cell(progress.total_lag(&ends))))?;
    if !partitions.is_empty() {
        let rows = partitions.into_iter().map(|it| {
            let lag = cell(progress.lag(it, &ends));
            let owner = match kind {
                Kind::Consumer => cell(owners.get(it).and_then(|owners| owners.last())),
                Kind::Share => owners.get(it).map_or(0, Vec::len).to_string(),
            };
            [it.0.clone(), it.1.to_string(), cell(progress.offsets.get(it)), cell(ends.get(it)), lag, owner]
        });
        let header = match kind {
            Kind::Consumer => ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"],
            Kind::Share => ["TOPIC", "PARTITION", "START", "END", "LAG", "MEMBERS"],
        };
        output::line("")?;
        output::table(header, rows)?;
    }
    if !group.members.is_empty() {
        let rows = group.members.into_iter().map(|it| [it.id, it.client, it.host, it.partitions.len().to_string()]);
        output::line("")?;
        output::table(["MEMBER", "CLIENT", "HOST", "PARTITIONS"], rows.collect::<BTreeSet<_>>())?;
    }
    Ok(())
}

impl Reset {
    async fn run(self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let name = &self.group;
        let described = cluster.group(name).describe().await?;
        let kind = match &described {
            Some(group) => Kind::of(group.protocol),
            None if self.share => Kind::Share,
            None => Kind::Consumer,
        };
        if self.share && kind != Kind::Share {
            bail!("group {name:?} is a consumer group; leave out --share, or choose another name");
        }
        let is_live = described.as_ref().is_some_and(|group| !group.members.is_empty());
        if is_live && !self.dry_run {
            return Err(has_members(name));
        }
        let old = Progress::read(cluster, name, kind, !self.dry_run).await?.offsets;
        let topics: BTreeSet<_> = match self.topic.is_empty() {
            true if described.is_none() && !self.share => return Err(no_such_group(name)),
            true => old.keys().map(|(topic, _)| topic).collect(),
            false => self.topic.iter().collect(),
        };
        let mut new = Offsets::new();
        if let Some(reference) = self.to_cut.as_ref().filter(|_| !topics.is_empty()) {
            let mut found = live_topics(cluster, reference, topics.iter().copied().cloned().collect()).await;
            if self.topic.is_empty() && topics.len() > 1 {
                found = found.context("cannot move the group in all its topics, of which --topic chooses some");
            }
            for topic in found? {
                new.extend(self.plan_to_cut(cluster, &topic).await?);
            }
        } else {
            for topic in topics {
                new.extend(self.plan(cluster, kind, topic, &old).await?);
            }
        }
        if new.is_empty() {
            bail!("group {name:?} has no {} to move; give --topic and --to", kind.offset_noun());
        }
        if !self.dry_run {
            self.ask(kind, &old, &new)?;
            let moved = match kind {
                Kind::Consumer => cluster.group(name).commit(&new).await,
                Kind::Share => cluster.group(name).set_start_offsets(&new).await,
            };
            match moved {
                Err(Error::Answered(ResponseError::UnknownMemberId | ResponseError::NonEmptyGroup, _)) => {
                    return Err(has_members(name));
                }
                other => other.with_context(|| format!("cannot move the offsets of group {name:?}"))?,
            }
        }
        let rows =
            new.iter().map(|(it, offset)| [it.0.clone(), it.1.to_string(), cell(old.get(it)), offset.to_string()]);
        output::table(["TOPIC", "PARTITION", "OLD", "NEW"], rows)?;
        match (self.dry_run, is_live) {
            (false, _) => Ok(()),
            (true, false) => output::line("Nothing was changed: this is a dry run."),
            (true, true) => {
                output::line("Nothing was changed: this is a dry run. Stop the consumers before the real one.")
            }
        }
    }

    /// Nothing is lost where the group had no offset, or where a consumer group keeps the one that it has.
    fn ask(&self, kind: Kind, old: &Offsets, new: &Offsets) -> anyhow::Result<()> {
        let moves = new.iter().filter_map(|(partition, offset)| Some(offset - old.get(partition)?));
        let moves: Vec<i64> = moves.filter(|by| *by != 0 || kind == Kind::Share).collect();
        if moves.is_empty() {
            return Ok(());
        }
        let records = |direction: i64| {
            let counts = moves.iter().filter(|by| by.signum() == direction).map(|by| by.unsigned_abs() as usize);
            counted(counts.fold(0, usize::saturating_add), "record")
        };
        let forgotten = match kind {
            Kind::Consumer => "",
            Kind::Share => " It also forgets which later records are finished, and their delivery counts.",
        };
        self.consent.ask(&format!(
            "This replaces {} of group {}, which will skip {} and read {} again.{forgotten}",
            counted(moves.len(), kind.offset_noun()),
            self.group,
            records(1),
            records(-1)
        ))
    }

    async fn chosen(&self, cluster: &mut Cluster, name: &str) -> Result<(Topic, Vec<i32>), Error> {
        let topic = cluster.topic(name, false).await?;
        self.partition.iter().try_for_each(|&index| topic.require(index))?;
        let chosen = |index: &i32| self.partition.is_empty() || self.partition.contains(index);
        let partitions = topic.leaders.keys().copied().filter(chosen).collect();
        Ok((topic, partitions))
    }

    /// The group is to read all that the cut lacks, which is the whole of a partition that was added since.
    async fn plan_to_cut(&self, cluster: &mut Cluster, cut: &CutTopic) -> anyhow::Result<Offsets> {
        let name = &cut.name;
        let (mut topic, partitions) = self.chosen(cluster, name).await?;
        let stable = stable_offsets(cut);
        let mut new = Offsets::new();
        for (index, start) in cluster.offsets(&mut topic, EARLIEST, Isolation::Uncommitted, &partitions).await? {
            let at_cut = |offsets: &[i64]| offsets.get(index as usize).copied().unwrap_or_default();
            let offset = at_cut(&stable).max(at_cut(&cut.starts));
            if offset < start {
                bail!(
                    "the cut is at offset {offset} of partition {index} of {name}, and all before {start} has been \
                     deleted since; --to earliest moves to what is left"
                );
            }
            if offset < at_cut(&cut.ends) {
                output::note(&format!(
                    "A transaction was open at the cut in partition {index} of {name}. So that nothing is skipped, the \
                     group goes to offset {offset} and not to {}, and may read some records of the cut again.",
                    at_cut(&cut.ends)
                ));
            }
            new.insert((name.clone(), index), offset);
        }
        Ok(new)
    }

    /// The new offsets in one topic. A shift leaves out the partitions that have no offset.
    async fn plan(&self, cluster: &mut Cluster, kind: Kind, name: &str, old: &Offsets) -> Result<Offsets, Error> {
        let (mut topic, partitions) = self.chosen(cluster, name).await?;
        let ends = kind.ends(cluster, &mut topic, &partitions).await?;
        let mut offsets =
            async |time_ms| cluster.offsets(&mut topic, time_ms, Isolation::Uncommitted, &partitions).await;
        let starts = offsets(EARLIEST).await?;
        let at_time =
            if let Some(Start::TimeMs(time_ms)) = self.to { offsets(time_ms).await? } else { BTreeMap::new() };
        let moved = partitions.iter().filter_map(|index| {
            let partition = (name.to_owned(), *index);
            let start = starts[index];
            let end = ends[index];
            let wanted = match self.to {
                Some(Start::Beginning) => start,
                Some(Start::Offset(offset)) => offset,
                Some(Start::TimeMs(_)) if at_time[index] >= 0 => at_time[index],
                Some(Start::TimeMs(_) | Start::Latest) => end,
                None => old.get(&partition)?.saturating_add(self.shift?),
            };
            Some((partition, wanted.min(end).max(start)))
        });
        Ok(moved.collect())
    }
}
