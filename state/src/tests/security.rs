use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sakia_kernels::authz::AclEffect;

use super::Cluster;
use crate::proto::security_command::Kind;
use crate::proto::{
    Acl, AclList, AclOperation, Code, PatternType, Permission, ResourceType, UserChange, Verifier, command,
};
use crate::security::Asker;

fn run(cluster: &mut Cluster, kind: Kind) -> Result<(), Code> {
    let command = command::Kind::from(kind);
    cluster
        .entry(|draft| super::decide_unaudited(draft, command))
        .into_result()
        .map(drop)
        .map_err(|refusal| refusal.code())
}

fn acl(permission: Permission, pattern_type: PatternType, name: &str) -> Acl {
    Acl {
        principal: "User:a".into(),
        resource_type: ResourceType::Topic.into(),
        resource_name: name.into(),
        pattern_type: pattern_type.into(),
        host: "*".into(),
        operation: AclOperation::Write.into(),
        permission: permission.into(),
    }
}

fn with_acls(acls: Vec<Acl>) -> Cluster {
    let mut cluster = Cluster::default();
    run(&mut cluster, Kind::CreateAcls(AclList { acls })).unwrap();
    cluster
}

const ASKER: Asker = Asker { principal: "User:a", host: "::ffff:10.0.0.1", superuser: false };

fn any_acl() -> impl Strategy<Value = Acl> {
    let who = (prop::sample::select(vec!["User:a", "User:ab", "User:*"]), "\\*|10\\.0\\.0\\.[12]");
    // Not topics, whose names are ASCII.
    let resource_type = prop::sample::select(vec![ResourceType::Group as i32, ResourceType::TransactionalId as i32]);
    (who, resource_type, "[aéè*]{1,3}", 3..5, 2..9, 2..4).prop_map(
        |(who, resource_type, name, pattern_type, op, permission)| {
            let principal = who.0.into();
            let host = who.1;
            Acl { principal, resource_type, resource_name: name, pattern_type, host, operation: op, permission }
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_index_decides_as_reading_every_acl_does(
        acls in prop::collection::vec(any_acl(), 0..80),
        names in prop::collection::vec("[aéè*]{0,4}", 20),
    ) {
        let cluster = with_acls(acls.clone());
        for (name, operation) in names.iter().zip([AclOperation::Write, AclOperation::Describe].into_iter().cycle()) {
            let own = acls.iter().filter(|acl| acl.principal != "User:ab" && acl.resource_type() == ResourceType::Group);
            let effects: Vec<_> = own.map(|acl| acl.effect("10.0.0.1", operation, name)).collect();
            let expected = effects.contains(&AclEffect::Allow) && !effects.contains(&AclEffect::Deny);
            prop_assert_eq!(cluster.state.acls().allow(ASKER, operation, ResourceType::Group, name), expected);
        }
    }
}

#[test]
fn some_topic_is_writable_unless_denials_cover_every_grant() {
    use {PatternType::*, Permission::*};
    for (granted, denied, expected) in [
        ((Literal, "ab"), (Literal, "ab"), false),
        ((Literal, "ab"), (Prefixed, "a"), false),
        ((Prefixed, "ab"), (Prefixed, "ab"), false),
        ((Prefixed, "ab"), (Literal, "ab"), true),
        ((Prefixed, "a"), (Prefixed, "ab"), true),
        ((Literal, "*"), (Prefixed, "*"), true),
        ((Prefixed, "a"), (Literal, "*"), false),
    ] {
        let cluster = with_acls(vec![acl(Allow, granted.0, granted.1), acl(Deny, denied.0, denied.1)]);
        let found = cluster.state.acls().allow_some(ASKER, AclOperation::Write, ResourceType::Topic);
        assert_eq!(found, expected, "{granted:?} {denied:?}");
    }
}

#[test]
fn repeating_a_change_of_acls_records_nothing() {
    let list = AclList { acls: vec![acl(Permission::Allow, PatternType::Literal, "t"); 2] };
    let mut cluster = Cluster::default();
    for (kind, left) in [(Kind::CreateAcls(list.clone()), 1), (Kind::DeleteAcls(list), 0)] {
        for facts in [1, 0] {
            run(&mut cluster, kind.clone()).unwrap();
            assert_eq!((cluster.facts.len(), cluster.state.acls().iter().count()), (facts, left));
        }
    }
}

#[test]
fn a_users_changes_are_made_together_or_not_at_all() {
    let verifier = |mechanism: i32, iterations| {
        let key = vec![77; 32 * mechanism as usize];
        Verifier { mechanism, iterations, salt: vec![77], stored_key: key.clone(), server_key: key }
    };
    let change = |stored, deleted| UserChange { name: "a".into(), stored, deleted };
    let iterations = |cluster: &Cluster| cluster.state.verifiers("a").iter().map(|it| it.iterations).collect();
    let mut cluster = Cluster::default();
    for (kind, result, after) in [
        (
            Kind::ChangeUser(change(vec![verifier(1, 4096), verifier(2, 1)], vec![])),
            Err(Code::UnacceptableCredential),
            vec![],
        ),
        (Kind::CreateUser(change(vec![verifier(2, 5000), verifier(1, 4096)], vec![])), Ok(()), vec![4096, 5000]),
        (Kind::CreateUser(change(vec![verifier(1, 6000)], vec![])), Ok(()), vec![4096, 5000]),
        (Kind::ChangeUser(change(vec![verifier(1, 6000)], vec![])), Ok(()), vec![6000, 5000]),
        (Kind::ChangeUser(change(vec![verifier(1, 4096)], vec![2])), Err(Code::DuplicateResource), vec![6000, 5000]),
        (Kind::ChangeUser(change(vec![], vec![1])), Ok(()), vec![5000]),
        (Kind::ChangeUser(change(vec![], vec![2, 1])), Err(Code::ResourceNotFound), vec![5000]),
        (Kind::ChangeUser(change(vec![], vec![2])), Ok(()), vec![]),
    ] {
        assert!(!format!("{kind:?}").contains("77"));
        assert_eq!((run(&mut cluster, kind), iterations(&cluster)), (result, after));
    }
    assert_eq!(cluster.state.users().count(), 0);
}
