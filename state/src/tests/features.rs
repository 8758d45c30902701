use super::*;
use crate::format::Needs;
use crate::proto::{Actor, ClusterRecord, ConfigureTopic, LevelUpdate, SettingChange, UpdateFeatures, record};
use crate::settings::Scope;
use crate::{FORMAT_FEATURE, Founding, Slot};

const NEW_SETTING: &str = "errors.deadletterqueue.group.enable";

fn old(nonce: u64) -> Member {
    Member { reader_version: 1, software_version: "0.1.0".into(), ..member(nonce, nonce, "") }
}

/// As the last release leaves it, with that release's broker as its one member.
fn founded_at_format_1() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.take_over(&old(1));
    cluster.join(&old(1));
    cluster
}

impl Cluster {
    /// Each row is a name, a level and Kafka's type of update. A refusal gives its message.
    fn update(&mut self, rows: &[(&str, i32, i32)]) -> Result<(), String> {
        let updates =
            rows.iter().map(|&(name, level, update_type)| LevelUpdate { name: name.into(), level, update_type });
        let command = Kind::UpdateFeatures(UpdateFeatures { updates: updates.collect() }).by(Actor::default());
        let outcome = self.entry(|draft| draft.decide(&command.into()).unwrap());
        outcome.into_result().map(drop).map_err(|refusal| refusal.message)
    }

    fn upgrade(&mut self) -> Result<(), String> {
        self.update(&[(FORMAT_FEATURE, 2, 1)])
    }
}

#[test]
fn a_new_cluster_has_its_founders_format_but_none_newer_than_the_deciding_release() {
    for (founder, format) in [(1, 1), (2, 2), (FORMAT_VERSION + 1, FORMAT_VERSION)] {
        let mut cluster = Cluster::default();
        cluster.take_over(&Member { reader_version: founder, ..member(1, 1, "") });
        assert_eq!((cluster.state.format(), cluster.state.feature_epoch()), (format, Slot(1)));
    }
}

#[test]
fn the_format_does_not_rise_by_itself_so_an_old_broker_can_come_back() {
    let mut cluster = founded_at_format_1();
    cluster.join(&member(2, 2, ""));
    cluster.depart(1, false);
    cluster.take_over(&member(2, 2, ""));
    cluster.join(&member(3, 3, ""));
    assert_eq!((cluster.state.format(), cluster.state.format_supported()), (1, 2));
    cluster.join(&old(4));
}

#[test]
fn an_upgrade_waits_for_every_member_and_then_shuts_old_brokers_out() {
    let mut cluster = founded_at_format_1();
    cluster.join(&member(2, 2, ""));
    cluster.join(&old(3));
    assert!(
        cluster
            .upgrade()
            .unwrap_err()
            .contains("broker 1 at machine-1:9092 runs 0.1.0, broker 3 at machine-3:9092 runs")
    );
    cluster.depart(1, false);
    assert!(cluster.upgrade().unwrap_err().contains("to 2: broker 3 at machine-3:9092 runs 0.1.0, which is too old"));
    cluster.depart(3, true);
    cluster.upgrade().unwrap();
    let raised_at = cluster.state.slot();
    let event = cluster.state.audit().waiting().next().unwrap();
    assert_eq!((&*event.action, &*event.details["level"]), ("feature.upgrade", "1 -> 2"));

    assert_eq!(cluster.run(Kind::Join(old(4))), Err(Code::InvalidRequest));
    assert_eq!((cluster.upgrade(), cluster.facts.len()), (Ok(()), 0));
    assert_eq!((cluster.state.format(), cluster.state.feature_epoch()), (2, raised_at));
}

#[test]
fn one_bad_row_undoes_the_others() {
    let mut cluster = founded_at_format_1();
    cluster.depart(1, false);
    let refusal = cluster.update(&[(FORMAT_FEATURE, 2, 1), ("transaction.version", 1, 2)]).unwrap_err();
    assert_eq!(refusal, "cannot set transaction.version to 1: this release has only level 2");
    assert_eq!((cluster.state.format(), cluster.facts.len()), (1, 0));
}

#[test]
fn no_level_falls_and_none_is_made_up() {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(1, 1, ""));
    for (row, reason) in [
        ((FORMAT_FEATURE, 2, 0), "type of update"),
        ((FORMAT_FEATURE, -1, 2), "not negative"),
        ((FORMAT_FEATURE, 3, 1), "levels 1 to 2"),
        ((FORMAT_FEATURE, 1, 1), "no downgrade was asked for"),
        ((FORMAT_FEATURE, 1, 2), "would lose metadata"),
        ((FORMAT_FEATURE, 1, 3), "would lose metadata"),
        (("kraft.version", 1, 1), "no such feature"),
    ] {
        assert!(cluster.update(&[row]).unwrap_err().contains(reason), "{row:?}");
    }
    cluster.update(&[("metadata.version", 27, 1), ("kraft.version", 0, 2)]).unwrap();
    assert_eq!((cluster.state.format(), cluster.facts.len()), (2, 0));
}

#[test]
fn a_setting_of_a_newer_format_is_refused_with_the_remedy_until_the_upgrade() {
    let mut cluster = founded_at_format_1();
    cluster.depart(1, false);
    let topic = cluster.create("t", 1, &[]).unwrap();
    let change = SettingChange { name: NEW_SETTING.into(), value: "true".into(), ..SettingChange::default() };
    let commands = [
        Kind::ConfigureTopic(ConfigureTopic { topic, replace: false, changes: vec![change] }),
        Kind::CreateTopic(new_topic("u", 99, 1, &[(NEW_SETTING, "true")])),
    ];
    for command in commands.clone() {
        let refusal = cluster.entry(|draft| decide_unaudited(draft, command)).into_result().unwrap_err();
        assert_eq!((refusal.code(), cluster.facts.len()), (Code::UnsupportedVersion, 0));
        assert!(refusal.message.starts_with(&format!("{NEW_SETTING} needs bucket format 2")), "{refusal:?}");
        assert!(refusal.message.ends_with("sakia feature upgrade"), "{refusal:?}");
    }
    cluster.upgrade().unwrap();
    commands.into_iter().for_each(|command| drop(cluster.run(command).unwrap()));
}

#[test]
fn no_setting_has_been_added_to_format_1() {
    assert_eq!(Scope::Topic.settings().iter().filter(|setting| setting.format == 1).count(), 36);
}

#[test]
fn a_field_needs_its_format_only_when_it_is_set() {
    let needs = |format_slot| {
        Record { kind: Some(record::Kind::Cluster(ClusterRecord { format_slot, slot: 9, ..Default::default() })) }
            .needs()
    };
    assert_eq!([needs(0), needs(7)], [Needs::FIRST, Needs { format: 2, what: "format slot" }]);
}

#[test]
fn a_copy_has_the_format_of_its_source() {
    let mut cluster = founded_at_format_1();
    let copied_format = |cluster: &Cluster| cluster.state.refounded(Founding::default()).unwrap().format();
    assert_eq!(copied_format(&cluster), 1);
    cluster.depart(1, false);
    cluster.upgrade().unwrap();
    assert_eq!(copied_format(&cluster), 2);
}

#[test]
fn a_copy_that_is_salvaged_with_no_state_has_the_format_that_its_topics_need() {
    for (setting, format) in [("preallocate", 1), (NEW_SETTING, 2)] {
        let settings = [(setting.into(), "true".into())].into();
        let topics = vec![crate::proto::TopicRecord { id: 1, uuid: vec![7; 16], settings, ..Default::default() }];
        assert_eq!(State::default().refounded(Founding { topics, ..Founding::default() }).unwrap().format(), format);
    }
}

/// Moving a new field into a released format would let it past the gate. Add a format's lines when it is released.
#[test]
fn the_list_of_formats_ends_with_this_release_and_its_released_lines_are_unchanged() {
    let formats: Vec<&str> = include_str!("../../proto/formats.txt").split("\nformat ").skip(1).collect();
    assert_eq!(formats.len(), FORMAT_VERSION as usize);
    assert!(formats.iter().zip(1..).all(|(lines, format)| lines.starts_with(&format!("{format}\n"))));
    let released = formats[0].lines().filter(|line| line.starts_with("sakia.")).flat_map(str::bytes);
    assert_eq!(released.fold(0, |sum: u32, byte| sum.wrapping_mul(31).wrapping_add(byte.into())), 1_129_376_105);
}
