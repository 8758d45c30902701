//! Which changes need a permit, and how far a permit reaches.

use super::*;
use crate::proto::permit::Action;
use crate::proto::setting_change::Operation;
use crate::proto::{
    ConfigureCluster, ConfigureTopic, CutDefinition, CutName, HoldHistory, Permit, SetHistory, SettingChange,
    TakeDueCuts, cut_command, tiering_command,
};

/// Each is `NAME=VALUE`, or a name to delete.
fn changes(words: &str) -> Vec<SettingChange> {
    let change = |word: &str| match word.split_once('=') {
        Some((name, value)) => {
            SettingChange { name: name.into(), value: value.into(), operation: Operation::Set.into() }
        }
        None => SettingChange { name: word.into(), operation: Operation::Delete.into(), ..SettingChange::default() },
    };
    words.split_whitespace().map(change).collect()
}

fn of_topic(words: &str) -> Kind {
    Kind::ConfigureTopic(ConfigureTopic { topic: 1, replace: false, changes: changes(words) })
}

fn of_cluster(words: &str) -> Kind {
    Kind::ConfigureCluster(ConfigureCluster { replace: false, changes: changes(words) })
}

fn for_topic(words: &str) -> Permit {
    Permit { changes: changes(words), ..Permit::of(Action::ConfigureTopic, "t") }
}

impl Cluster {
    /// Whether the command is refused for the lack of a permit. Otherwise it has been carried out.
    fn guards(&mut self, command: Kind) -> bool {
        let code = self.run(command).err();
        assert!(code.is_none_or(|code| code == Code::PolicyViolation), "{code:?}");
        code.is_some()
    }

    #[track_caller]
    fn needs(&mut self, permit: Permit, command: Kind) {
        assert!(self.guards(command.clone()), "it needs no permit");
        let id = self.permit(permit).id;
        assert!(!self.guards(command), "the permit does not cover it");
        assert!(self.state.proposals().any(|it| it.id() == id && !it.spent.is_empty()), "the permit is not spent");
    }
}

#[test]
fn every_setting_by_which_records_go_sooner_needs_a_permit_and_the_way_back_none() {
    let (mut cluster, _) = Cluster::guarding(&["t"]);
    let lowered = [
        "cleanup.policy=compact,delete",
        "delete.retention.ms=1",
        "max.compaction.lag.ms=5",
        "min.cleanable.dirty.ratio=0.1",
        "retention.bytes=1",
        "retention.ms=1",
        "segment.bytes=100",
        "segment.ms=1",
    ];
    for words in lowered {
        cluster.needs(for_topic(words), of_topic(words));
        assert!(!cluster.guards(of_topic(words.split('=').next().unwrap())));
    }
    for (harmless, harmful) in [
        ("min.compaction.lag.ms=9", "min.compaction.lag.ms=8"),
        ("retention.ms=-1 max.message.bytes=1", "retention.ms"),
        ("cleanup.policy=", "cleanup.policy=delete"),
        ("compression.type=zstd delivery.mode=scheduled", "retention.bytes=9"),
        ("retention.bytes=10", "compression.type=uncompressed"),
        ("retention.bytes=11", "delivery.mode=immediate"),
    ] {
        assert!(!cluster.guards(of_topic(harmless)), "{harmless}");
        cluster.needs(for_topic(harmful), of_topic(harmful));
    }
    assert!(!cluster.guards(of_topic("retention.ms=-1")));
    assert!(cluster.guards(Kind::ConfigureTopic(ConfigureTopic { topic: 1, replace: true, changes: Vec::new() })));
}

#[test]
fn a_permit_for_settings_covers_no_more_than_its_approver_read() {
    let (mut cluster, _) = Cluster::guarding(&["t"]);
    cluster.permit(for_topic("retention.ms=1000"));
    for words in ["retention.ms=999", "retention.ms=1000 retention.bytes=1", "cleanup.policy=compact"] {
        assert!(cluster.guards(of_topic(words)), "{words}");
    }
    assert!(!cluster.guards(of_topic("retention.ms=2000 max.message.bytes=1")));
    assert!(cluster.guards(of_topic("retention.ms=1000")));
}

#[test]
fn a_permit_is_void_once_the_same_words_would_destroy_more() {
    let for_cluster = |words| Permit { changes: changes(words), ..Permit::of(Action::ConfigureCluster, "") };
    let (mut cluster, _) = Cluster::guarding(&["t"]);
    assert!(!cluster.guards(of_cluster("log.retention.ms=604800000")));
    cluster.permit(for_cluster("log.retention.ms"));
    assert!(!cluster.guards(of_cluster("log.retention.ms=604800000 log.retention.minutes=1")));
    assert!(cluster.guards(of_cluster("log.retention.ms")));

    assert!(!cluster.guards(of_topic("retention.ms=604800000")));
    let effects = |cluster: &mut Cluster| cluster.permit(for_cluster("log.retention.ms")).permit.unwrap().effects;
    assert_eq!(effects(&mut cluster), ["changes retention.ms: 604800000 -> 60000, for later topics"]);
    assert!(!cluster.guards(of_topic("retention.ms")) && cluster.guards(of_cluster("log.retention.ms")));
    assert_eq!(effects(&mut cluster), ["changes retention.ms: 604800000 -> 60000, for t and later topics"]);
    cluster.create("t.later", 1, &[]).unwrap();
    assert!(!cluster.guards(of_cluster("log.retention.ms")));

    let take = |pin| Kind::from(cut_command::Kind::Take(CutDefinition { name: "c".into(), pin, ..Default::default() }));
    let hold = |for_ms| Kind::from(tiering_command::Kind::Hold(HoldHistory { for_ms }));
    assert!(cluster.state.complete_permit(&Permit::of(Action::ReleaseHold, "")).is_err());
    cluster.run(Kind::SetHistory(SetHistory { window_ms: MINUTE_MS, may_shorten: false })).unwrap();
    assert!(!cluster.guards(take(false)) && !cluster.guards(hold(MINUTE_MS)));
    cluster.permit(Permit::of(Action::DeleteCut, "c"));
    cluster.permit(Permit::of(Action::ReleaseHold, ""));
    assert!(!cluster.guards(take(true)) && !cluster.guards(hold(DAY_MS)));
    assert!(cluster.guards(cut_command::Kind::Delete(CutName::parse("c").unwrap()).into()) && cluster.guards(hold(0)));
}

#[test]
fn the_clusters_defaults_are_guarded_in_every_spelling_also_for_topics_to_come() {
    let (mut cluster, _) = Cluster::guarding(&["later"]);
    assert!(!cluster.guards(of_topic("retention.ms=1")));
    assert!(!cluster.guards(of_cluster("log.retention.hours=1000 num.partitions=3")));
    for words in
        ["log.retention.hours", "log.retention.minutes=1", "log.retention.bytes=1", "log.cleanup.policy=compact"]
    {
        let permit = Permit { changes: changes(words), ..Permit::of(Action::ConfigureCluster, "") };
        cluster.needs(permit, of_cluster(words));
    }

    // Here it is only a topic's own size limit that makes the codec count.
    let (mut cluster, _) = Cluster::guarding(&["t"]);
    cluster.needs(for_topic("retention.bytes=9"), of_topic("retention.bytes=9"));
    assert!(cluster.guards(of_cluster("compression.type=uncompressed")));
}

#[test]
fn the_history_its_hold_and_pinned_cuts_are_guarded() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    let window = |window_ms| Kind::SetHistory(SetHistory { window_ms, may_shorten: true });
    let hold = |for_ms| Kind::from(tiering_command::Kind::Hold(HoldHistory { for_ms }));
    assert!(!cluster.guards(window(DAY_MS)) && !cluster.guards(hold(DAY_MS)) && !cluster.guards(hold(1)));
    assert_eq!(cluster.state.history_hold(0).unwrap().until_ms, DAY_MS);
    cluster.needs(Permit::of(Action::ReleaseHold, ""), hold(0));
    cluster.permit(Permit { window_ms: 1000, ..Permit::of(Action::ShortenHistory, "") });
    assert_eq!([999, 2000, 1000].map(|ms| cluster.guards(window(ms))), [true, false, true]);

    cluster.create("other", 1, &[]).unwrap();
    let nightly = CutDefinition { name: "c".into(), every_ms: MINUTE_MS, keep: 3, topics: Vec::new(), pin: true };
    let define = |definition: CutDefinition| Kind::from(cut_command::Kind::Define(definition));
    let delete = |name: &str| Kind::from(cut_command::Kind::Delete(CutName::parse(name).unwrap()));
    assert!(!cluster.guards(define(nightly.clone())));
    for _ in 0..4 {
        cluster.now_ms += MINUTE_MS;
        cluster.append_one(batch(at, 1)).unwrap();
        assert!(!cluster.guards(cut_command::Kind::TakeDue(TakeDueCuts {}).into()));
    }
    let sooner = [
        CutDefinition { keep: 2, ..nightly.clone() },
        CutDefinition { every_ms: 1000, ..nightly.clone() },
        CutDefinition { topics: vec!["other".into()], ..nightly.clone() },
    ];
    assert!(!cluster.guards(define(CutDefinition { keep: 4, ..nightly.clone() })));
    assert!(sooner.iter().all(|it| cluster.guards(define(it.clone()))));
    assert!(!cluster.guards(define(CutDefinition { every_ms: 0, ..nightly.clone() })));
    assert!(sooner.iter().all(|it| cluster.guards(define(it.clone()))), "it is the same after a stop");
    cluster.permit(Permit { id: 3, ..Permit::of(Action::DeleteCut, "c") });
    assert_eq!(["c", "c@2", "c@3"].map(|name| cluster.guards(delete(name))), [true, true, false]);
    cluster.needs(Permit::of(Action::DeleteCut, "c"), delete("c"));

    for harmless in [CutDefinition { pin: false, ..nightly }, sooner[2].clone()] {
        assert!(!cluster.guards(cut_command::Kind::Take(harmless).into()) && !cluster.guards(delete("c")));
    }
}

#[test]
fn a_grace_period_ends_only_with_a_permit_also_by_a_longer_retention() {
    let (source, at) = Cluster::guarding(&["t"]);
    let mut copy = source.restored();
    copy.serve(2);
    let longer = "retention.ms=700000000";
    copy.permit(for_topic("segment.ms=1"));
    copy.clone().needs(for_topic(longer), of_topic(longer));
    assert!(!copy.clone().guards(of_topic("retention.ms=-1")));
    assert!(!copy.expires(at));
    copy.needs(Permit::of(Action::EndGrace, ""), Kind::end_grace());
    assert!(copy.expires(at), "retention itself needs no permit");
}

#[test]
fn clearing_a_freeze_needs_a_permit_wherever_it_may_cover_a_guarded_topic() {
    let (mut cluster, _) = Cluster::guarding(&["tt"]);
    for (scope, is_guarded) in [("*", true), ("t*", true), ("ttt*", true), ("t", false), ("u*", false)] {
        cluster.freeze(scope);
        assert_eq!(cluster.guards(cluster.request(cluster.clearing(scope), None)), is_guarded, "{scope}");
    }
    let permit = Permit { is_prefix: true, ..Permit::of(Action::ClearFreeze, "t") };
    cluster.needs(permit, cluster.request(cluster.clearing("t*"), None));
}
