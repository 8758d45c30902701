use super::Cluster;
use crate::limits::{Cap, Caps};
use crate::proto::schema_command::Kind;
use crate::proto::{
    Code, DeleteVersions, RegisterSchema, SchemaCommand, SchemaOutcome, SchemaReference, StoredSchema, SubjectRules,
    command, outcome,
};
use crate::{Founding, State};

fn founded() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.take_over(&super::member(1, 1, ""));
    cluster
}

fn schema(text: &str, id: i32, refers_to: &[(&str, i32)]) -> Kind {
    let reference =
        |&(subject, version): &(&str, i32)| SchemaReference { name: "r".into(), subject: subject.into(), version };
    let references = refers_to.iter().map(reference).collect();
    let schema =
        StoredSchema { id, text: text.into(), digest: format!("{text:32}").into(), references, ..<_>::default() };
    Kind::Register(RegisterSchema { schema: Some(schema), ..RegisterSchema::default() })
}

fn delete(version: i32, permanently: bool) -> Kind {
    Kind::Delete(DeleteVersions { versions: vec![version], permanently })
}

fn level(name: &str) -> Kind {
    Kind::Configure(SubjectRules { compatibility: Some(name.into()), ..SubjectRules::default() })
}

fn checked(state: &State, subject: &str, kind: Kind) -> SchemaCommand {
    let basis = state.schemas().basis(subject, kind.references());
    SchemaCommand { subject: subject.into(), basis, holder: 1, kind: Some(kind) }
}

fn send(cluster: &mut Cluster, command: SchemaCommand) -> Result<SchemaOutcome, Code> {
    match cluster.run(command::Kind::Schema(command))? {
        outcome::Kind::Schema(outcome) => Ok(outcome),
        other => panic!("{other:?}"),
    }
}

/// Gives the id and the version.
fn change(cluster: &mut Cluster, subject: &str, kind: Kind) -> Result<(i32, i32), Code> {
    let outcome = send(cluster, checked(&cluster.state, subject, kind))?;
    assert!(!outcome.stale);
    Ok((outcome.id, outcome.version))
}

#[test]
fn a_schema_has_one_id_which_is_never_given_again() {
    let cluster = &mut founded();
    assert_eq!(change(cluster, "a", schema("x", 0, &[])), Ok((1, 1)));
    assert_eq!(change(cluster, "a", schema("y", 0, &[])), Ok((2, 2)));
    assert_eq!(change(cluster, "b", schema("y", 0, &[])), Ok((2, 1)));
    change(cluster, "a", delete(2, true)).unwrap();
    assert!(cluster.state.schemas().is_under(2, "b") && !cluster.state.schemas().is_under(2, "a"));
    change(cluster, "b", delete(1, true)).unwrap();
    assert!(cluster.state.schemas().by_id(2).is_none());
    assert_eq!(change(cluster, "b", schema("y", 0, &[])), Ok((3, 1)));
}

#[test]
fn a_registration_is_stale_after_any_change_of_what_it_was_checked_against_and_no_other() {
    let changes = [
        ("a", schema("rival", 0, &[]), true),
        ("a", delete(1, false), true),
        ("a", level("FULL"), true),
        ("", level("FULL"), true),
        ("common", delete(1, false), true),
        ("common", schema("next", 0, &[]), false),
        ("b", schema("other", 0, &[]), false),
    ];
    for (subject, kind, is_stale) in changes {
        let cluster = &mut founded();
        change(cluster, "a", schema("x", 0, &[])).unwrap();
        change(cluster, "common", schema("c", 0, &[])).unwrap();
        let late = checked(&cluster.state, "a", schema("y", 0, &[("common", 1)]));
        change(cluster, subject, kind.clone()).unwrap();
        assert_eq!(send(cluster, late).unwrap().stale, is_stale, "{subject}: {kind:?}");
        assert_eq!(cluster.facts.is_empty(), is_stale);
    }
}

#[test]
fn a_version_outlives_those_that_refer_to_it_and_nothing_outlives_its_subject() {
    let cluster = &mut founded();
    change(cluster, "common", schema("c", 0, &[])).unwrap();
    change(cluster, "a", schema("x", 0, &[("common", 1)])).unwrap();
    change(cluster, "a", level("NONE")).unwrap();
    for permanently in [false, true] {
        assert_eq!(change(cluster, "common", delete(1, permanently)), Err(Code::InvalidRequest));
        change(cluster, "a", delete(1, permanently)).unwrap();
        change(cluster, "common", delete(1, permanently)).unwrap();
    }
    assert_eq!(cluster.state.schemas().subjects().len(), 0);
    assert_eq!(cluster.state.schemas().bytes.total() + cluster.state.schemas().entries.total(), 0);
}

#[test]
fn a_chosen_id_replaces_nothing_and_later_ids_follow_it() {
    let cluster = &mut founded();
    assert_eq!(change(cluster, "a", schema("x", 40, &[])), Ok((40, 1)));
    assert_eq!(change(cluster, "b", schema("y", 40, &[])), Err(Code::DuplicateResource));
    assert_eq!(change(cluster, "b", schema("y", 7, &[])), Ok((7, 1)));
    assert_eq!(change(cluster, "c", schema("z", 0, &[])), Ok((41, 1)));
    change(cluster, "d", schema("last", i32::MAX, &[])).unwrap();
    assert_eq!(change(cluster, "e", schema("more", 0, &[])), Err(Code::PolicyViolation));
}

#[test]
fn at_the_limit_only_whoever_holds_the_most_is_refused() {
    let schema_versions = Cap { limit: 4, reserve: 4, ..Caps::FULL.schema_versions };
    let cluster = &mut Cluster { caps: Some(Caps { schema_versions, ..Caps::FULL }), ..founded() };
    (0..4).for_each(|number| _ = change(cluster, "a", schema(&number.to_string(), 0, &[])).unwrap());
    assert_eq!(change(cluster, "a", schema("more", 0, &[])), Err(Code::PolicyViolation));
    assert_eq!(change(cluster, "b", level("NONE")), Err(Code::PolicyViolation));
    change(cluster, "", level("NONE")).unwrap();
    let other = SchemaCommand { holder: 2, ..checked(&cluster.state, "b", schema("more", 0, &[])) };
    assert_eq!(send(cluster, other).map(|outcome| outcome.id), Ok(5));
}

#[test]
fn a_copy_keeps_the_schemas_and_skips_the_ids_that_its_source_gives_next() {
    let source = &mut founded();
    change(source, "a", schema("x", 0, &[])).unwrap();
    let copy = &mut Cluster { state: source.state.refounded(Founding::default()).unwrap(), ..Cluster::default() };
    assert_eq!(change(copy, "b", schema("x", 0, &[])), Ok((1, 1)));
    assert_eq!(change(copy, "b", schema("y", 0, &[])), Ok((100_002, 2)));
}
