use super::*;
use crate::judge::{Subject, why};
use crate::names::without_names;
use crate::report::documents::{Deliveries, Group, Queue, Queues, Topic, TopicLag};

const CHECKS: [&str; 3] = ["queue-stalled", "queue-redelivering", "queue-giving-up"];

fn workers(still_for_ms: u64, all: u64, repeated: u64, given_up: u64) -> Group {
    let queue = Queue { recent: Deliveries { all, repeated, given_up }, ..Queue::default() };
    let topics = vec![TopicLag { topic: "jobs".into(), lag: 5, uncommitted: 0 }];
    Group { name: "w".into(), lag: 5, still_for_ms: Some(still_for_ms), queue: Some(queue), topics, ..Group::default() }
}

fn told(group: &Group) -> Script {
    let queues = Queues::of(std::slice::from_ref(group));
    Script::heard(&[1, 2]).then([
        put(key("telemetry", 1, "group/w"), group),
        put(key("telemetry", 1, "topic/jobs"), &Topic { name: "jobs".into(), ..Topic::default() }),
        inventory(&Inventory { groups: 1, groups_listed: 1, topics: 1, queues, ..Inventory::default() }),
    ])
}

fn walk(script: &Script, subject: Subject, name: &str) -> Diagnosis {
    why(&script.model(), subject, name, &Limits::default())
}

#[test]
fn each_fault_of_a_queue_is_found_by_every_tool_and_without_names() {
    for (group, expected) in [
        (workers(119_000, 100, 50, 0), ["no", "no", "no"]),
        (workers(0, 4, 3, 0), ["no", "no", "no"]),
        (workers(121_000, 0, 0, 0), ["yes", "no", "no"]),
        (workers(0, 100, 51, 0), ["no", "yes", "no"]),
        (workers(0, 100, 0, 1), ["no", "no", "yes"]),
    ] {
        let script = told(&group);
        let observations = script.observations.iter().map(|it| without_names("", it.clone())).collect();
        let nameless = Script { observations, ..script };
        let walks = [walk(&script, Subject::Group, "w"), walk(&script, Subject::Topic, "jobs")];
        assert!(walks.iter().all(|walk| verdict(walk, "not-committing") != "yes"));
        for diagnosis in walks.into_iter().chain([script.doctor(), nameless.doctor()]) {
            assert_eq!(CHECKS.map(|id| verdict(&diagnosis, id)), expected, "{group:?}");
        }
    }
}

#[test]
fn a_group_from_a_release_without_share_groups_is_no_queue() {
    let old = r#"{"name": "w", "round": 0, "members": 0, "lag": 5, "still_for_ms": 999000, "topics": []}"#;
    let script = told(&serde_json::from_str(old).unwrap());
    let walk = walk(&script, Subject::Group, "w");
    assert_eq!(CHECKS.map(|id| (verdict(&script.doctor(), id), verdict(&walk, id))), [("no", "not asked"); 3]);
    assert_eq!(verdict(&walk, "not-committing"), "yes");
}
