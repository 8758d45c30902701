use super::*;
use crate::limits::Cap;
use crate::proto::setting_change::Operation;
use crate::proto::{
    CommitOffsets, ConfigureCluster, ConfigureGroup, ExpireGroup, GroupCommand, GroupOffset, SetUpCluster,
    SettingChange, group_command,
};
use crate::settings::{ClusterSettings, GroupSettings, Scope, TopicCodec, TopicSettings};

/// An empty value deletes.
fn changes(pairs: &[(&str, &str)]) -> Vec<SettingChange> {
    let change = |&(name, value): &(&str, &str)| {
        let operation = if value.is_empty() { Operation::Delete } else { Operation::Set };
        SettingChange { name: name.into(), operation: operation.into(), value: value.into() }
    };
    pairs.iter().map(change).collect()
}

pub(super) fn founded() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(1, 1, ""));
    cluster.join(&member(1, 1, ""));
    cluster
}

impl Cluster {
    pub(super) fn alter_cluster(&mut self, replace: bool, pairs: &[(&str, &str)]) -> Result<(), Code> {
        self.run(Kind::ConfigureCluster(ConfigureCluster { replace, changes: changes(pairs) })).map(drop)
    }

    fn alter_group(&mut self, group: &str, holder: u32, pairs: &[(&str, &str)]) -> Result<(), Code> {
        let configure = ConfigureGroup { group: group.into(), replace: false, changes: changes(pairs), holder };
        self.run(Kind::ConfigureGroup(configure)).map(drop)
    }

    fn settings_of(&self, topic: &str) -> TopicSettings {
        self.state.topic_named(topic).unwrap().settings
    }
}

#[test]
fn only_the_first_broker_to_set_a_cluster_up_has_any_effect() {
    let mut cluster = founded();
    for (name, history_ms) in [("log.retention.hours", 5), ("num.partitions", 9)] {
        let settings = [(name.into(), "2".into())].into();
        cluster.run(Kind::SetUpCluster(SetUpCluster { settings, history_ms })).unwrap();
        assert_eq!(cluster.state.cluster_overrides().keys().collect::<Vec<_>>(), ["log.retention.hours"]);
        assert_eq!(cluster.state.history_ms(), 5);
    }
}

#[test]
fn each_table_is_sorted_so_that_every_setting_is_found() {
    for scope in [Scope::Cluster, Scope::Topic, Scope::Group] {
        assert!(scope.settings().is_sorted_by(|one, next| one.name < next.name), "{scope:?}");
    }
}

#[test]
fn stating_every_default_of_the_cluster_changes_nothing() {
    let mut cluster = founded();
    cluster.create("t", 1, &[]).unwrap();
    let before = (cluster.settings_of("t"), cluster.state.group_settings("g"));
    let defaults: Vec<_> = Scope::Cluster.settings().iter().filter_map(|it| Some((it.name, it.default?))).collect();
    cluster.alter_cluster(false, &defaults).unwrap();
    assert_eq!((cluster.settings_of("t"), cluster.state.group_settings("g")), before);
    let unflagged = ClusterSettings {
        auto_create_topics: None,
        partitions: None,
        replication_factor: None,
        ..*cluster.state.settings()
    };
    assert_eq!(unflagged, ClusterSettings::default());
    assert_eq!(unflagged.transaction_timeout_max_ms, 3_600_000);
    assert_eq!((unflagged.offsets_retention_ms, unflagged.producer_expiry_ms), (7 * DAY_MS, DAY_MS));
}

#[test]
fn topics_old_and_new_follow_the_clusters_defaults_unless_they_have_their_own() {
    let mut cluster = founded();
    cluster.create("old", 1, &[]).unwrap();
    cluster.create("own", 1, &[("retention.ms", "5")]).unwrap();
    cluster.alter_cluster(false, &[("log.retention.hours", "8760"), ("compression.type", "zstd")]).unwrap();
    cluster.create("new", 1, &[]).unwrap();
    let kept = |cluster: &Cluster| ["old", "own", "new"].map(|topic| cluster.settings_of(topic).retention_ms);
    assert_eq!(kept(&cluster), [Some(365 * DAY_MS), Some(5), Some(365 * DAY_MS)]);
    assert_eq!(cluster.settings_of("own").compression, Some(TopicCodec::Zstd { level: 3 }));

    cluster.alter_cluster(false, &[("log.retention.minutes", "-1")]).unwrap();
    assert_eq!(kept(&cluster), [None, Some(5), None]);
    cluster.alter_cluster(false, &[("log.retention.minutes", "")]).unwrap();
    assert_eq!(kept(&cluster)[0], Some(365 * DAY_MS));
}

#[test]
fn no_slip_shortens_the_clusters_retention() {
    let mut cluster = founded();
    cluster.alter_cluster(false, &[("log.retention.ms", "1000"), ("log.retention.hours", "1")]).unwrap();
    for (replace, pair) in [
        (false, ("log.retention.hours", "8760")),
        (false, ("log.retention.ms", "0")),
        (false, ("log.retention.hour", "8760")),
        (false, ("retention.ms", "8760")),
        (true, ("num.partitions", "3")),
    ] {
        assert_eq!(cluster.alter_cluster(replace, &[pair]), Err(Code::InvalidConfig), "{pair:?}");
    }
    cluster.alter_cluster(false, &[("log.retention.hours", "1"), ("no.such.setting", "")]).unwrap();
    assert_eq!(cluster.facts, []);
    cluster.alter_cluster(false, &[("delete.topic.enable", "false"), ("log.roll.ms", "9")]).unwrap();
    assert_eq!(cluster.alter_cluster(true, &[("log.retention.hours", "8760")]), Err(Code::InvalidConfig));
    cluster.alter_cluster(true, &[("log.retention.hours", "8760"), ("log.roll.hours", "1")]).unwrap();
    let kept = ["delete.topic.enable", "log.retention.hours", "log.roll.hours"];
    assert_eq!(cluster.state.cluster_overrides().keys().collect::<Vec<_>>(), kept);
}

#[test]
fn a_group_has_settings_before_it_exists_within_the_clusters_bounds() {
    let mut cluster = founded();
    let short = [("consumer.session.timeout.ms", "6000")];
    assert_eq!(cluster.alter_group("g", 1, &short), Err(Code::InvalidConfig));
    cluster.alter_cluster(false, &[("group.consumer.min.session.timeout.ms", "1000")]).unwrap();
    assert_eq!(cluster.alter_group("g", 1, &[("consumer.session.timeout.ms", "5000")]), Err(Code::InvalidConfig));
    assert_eq!(cluster.alter_group("", 1, &short), Err(Code::InvalidRequest));
    cluster.alter_group("g", 1, &short).unwrap();
    let times = |session_timeout_ms, heartbeat_interval_ms| GroupSettings { session_timeout_ms, heartbeat_interval_ms };
    assert_eq!(
        [cluster.state.group_settings("g"), cluster.state.group_settings("h")],
        [times(6000, 5000), times(45_000, 5000)]
    );

    cluster.alter_cluster(false, &[("group.consumer.heartbeat.interval.ms", "9000")]).unwrap();
    assert_eq!(cluster.state.group_settings("g"), times(6000, 2000));
    cluster.alter_cluster(false, &[("group.consumer.min.session.timeout.ms", "")]).unwrap();
    assert_eq!(cluster.state.group_settings("g"), times(45_000, 9000));
    assert_eq!(
        cluster.alter_cluster(false, &[("group.consumer.session.timeout.ms", "60001")]),
        Err(Code::InvalidConfig)
    );
    cluster.alter_group("g", 2, &[("consumer.session.timeout.ms", "")]).unwrap();
    assert_eq!(cluster.state.configured_groups().count(), 0);
}

#[test]
fn whoever_configures_the_most_groups_is_refused_first() {
    let mut cluster = founded();
    let group_setting_bytes = Cap { limit: 11_000, reserve: 5000, ..Caps::FULL.group_setting_bytes };
    cluster.caps = Some(Caps { group_setting_bytes, ..Caps::FULL });
    let setting = [("consumer.session.timeout.ms", "50000")];
    let taken = (0..20).filter(|number| cluster.alter_group(&format!("g{number}"), 1, &setting).is_ok()).count();
    assert_eq!((taken, cluster.alter_group("g19", 1, &setting)), (10, Err(Code::PolicyViolation)));
    cluster.alter_group("other", 2, &setting).unwrap();
}

#[test]
fn offsets_last_for_the_clusters_retention_even_after_a_skipped_commit() {
    let mut cluster = founded();
    let partition = PartitionId::new(cluster.create("t", 1, &[]).unwrap(), 0);
    let commit = |cluster: &mut Cluster, at_ms| {
        let offsets = vec![GroupOffset { partition: Some(partition.into()), offset: 5, ..GroupOffset::default() }];
        let commit = CommitOffsets { coordinator: 1, generation: -1, offsets, ..CommitOffsets::default() };
        cluster.now_ms = at_ms;
        cluster.run(GroupCommand::of("g", group_command::Kind::CommitOffsets(commit))).unwrap();
    };
    let is_kept = |cluster: &mut Cluster, at_ms| {
        cluster.now_ms = at_ms;
        cluster.run(GroupCommand::of("g", group_command::Kind::ExpireGroup(ExpireGroup {}))).unwrap();
        cluster.state.group("g").is_some_and(|group| group.offsets.get(partition).is_some())
    };
    cluster.alter_cluster(false, &[("offsets.retention.minutes", "43200")]).unwrap();
    commit(&mut cluster, 0);
    assert!(is_kept(&mut cluster, 30 * DAY_MS));
    commit(&mut cluster, 30 * DAY_MS);
    let skipped_ms = 30 * DAY_MS + 50 * MINUTE_MS;
    commit(&mut cluster, skipped_ms);
    assert_eq!(cluster.facts, []);
    cluster.alter_cluster(false, &[("offsets.retention.minutes", "8")]).unwrap();
    assert!(is_kept(&mut cluster, skipped_ms + 7 * MINUTE_MS));
    assert!(!is_kept(&mut cluster, skipped_ms + 8 * MINUTE_MS));
}
