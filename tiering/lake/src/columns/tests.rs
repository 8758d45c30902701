use sakia_schema::{Field, Type};

use super::TypedColumns;

fn field(name: &str, kind: Type, children: Vec<Field>) -> Field {
    Field { name: name.into(), identity: None, aliases: Vec::new(), kind, children }
}

fn root(members: impl IntoIterator<Item = Field>) -> Field {
    field("", Type::Struct, members.into_iter().collect())
}

fn numbered(name: &str, number: u32) -> Field {
    Field { identity: Some(format!("Order#{number}")), ..field(name, Type::Int, Vec::new()) }
}

/// Fits each schema by its id, and checks that fitting it again changes nothing.
fn fitted(schemas: &[(i32, Field)]) -> Result<TypedColumns, String> {
    schemas.iter().try_fold(TypedColumns::default(), |columns, (id, root)| {
        let (fitted, _) = columns.fit(1, *id, root, true)?;
        assert_eq!(fitted.fit(1, *id, root, true)?.0, fitted);
        Ok(fitted)
    })
}

fn names(columns: &TypedColumns) -> Vec<&str> {
    columns.sides[1].iter().flat_map(|it| &it.children).map(|it| it.name.as_str()).collect()
}

#[test]
fn an_older_schema_that_comes_later_takes_back_no_name() {
    let columns = fitted(&[(2, root([numbered("new", 1)])), (1, root([numbered("old", 1)]))]).unwrap();
    assert_eq!(names(&columns), ["new"]);
}

#[test]
fn a_name_that_is_used_again_for_another_number_gets_a_column_of_its_own() {
    let [first, second] = [root([numbered("a", 1)]), root([numbered("a", 2), numbered("b", 1)])];
    let columns = fitted(&[(1, first.clone()), (2, second), (1, first.clone())]).unwrap();
    assert_eq!(names(&columns), ["b", "a"]);
    let (_, binding) = columns.fit(1, 1, &first, true).unwrap();
    assert_eq!(Vec::from_iter(binding.children.iter().map(|it| it.source)), [Some(0), None]);
}

#[test]
fn a_new_number_with_another_type_gets_a_column_of_its_own() {
    let retyped = Field { kind: Type::String, ..numbered("id", 2) };
    assert_eq!(names(&fitted(&[(1, root([numbered("id", 1)])), (2, root([retyped]))]).unwrap()), ["id", "id_2"]);
}

#[test]
fn long_names_are_cut_short_and_stay_apart() {
    let long = |end: char| field(&format!("{}{end}", "é".repeat(64)), Type::Int, Vec::new());
    let columns = fitted(&[(1, root([long('a'), long('b')]))]).unwrap();
    assert_eq!(names(&columns), ["é".repeat(64), "é".repeat(64) + "_2"]);
}

#[test]
fn a_map_keeps_the_type_of_its_keys() {
    let map = |key, value| field("", Type::Map, vec![field("key", key, Vec::new()), field("value", value, Vec::new())]);
    assert!(fitted(&[(1, map(Type::Int, Type::Int)), (2, map(Type::Int, Type::Long))]).is_ok());
    let refusal = fitted(&[(1, map(Type::Int, Type::Int)), (2, map(Type::Long, Type::Int))]).unwrap_err();
    assert_eq!(refusal, "the column value.key has the type int, which Iceberg cannot change to long");
}

#[test]
fn schemas_cannot_add_columns_without_end() {
    let schema = |id: i32| (id, root((0..700).map(|at| field(&format!("f{id}_{at}"), Type::Int, Vec::new()))));
    assert!(fitted(&[schema(1), schema(2), schema(3)]).unwrap_err().contains("limit of 2000 typed columns"));
}
