//! How a schema's fields find their columns, and which changes they may make to them: those of Iceberg's version 2.

use std::collections::BTreeSet;

use sakia_schema::{Datum, Field, Type};

use super::layout::{Column, SIDES, TypedColumns};

/// Of `key` and `value` together, at all depths, over all the schemas that they have held.
const COLUMNS_MAX: i32 = 2000;
/// A file repeats a name for each column beneath it, in each row group.
const NAME_BYTES_MAX: usize = 128;

/// Where in a datum a column's cells are.
#[derive(Debug)]
pub(super) struct Binding {
    /// Its place in its parent's group, if the schema has the field.
    pub source: Option<usize>,
    pub width: usize,
    pub is_required: bool,
    pub is_repeated: bool,
    pub children: Vec<Binding>,
}

struct Fitting {
    last_id: i32,
    may_rename: bool,
}

impl Binding {
    fn of(column: &Column, source: Option<usize>, children: Vec<Binding>) -> Binding {
        let is_repeated = column.is_repeated();
        Binding { source, width: column.width(), is_required: column.is_required, is_repeated, children }
    }

    /// Its children's datums: once for a struct, and once for each item of a list or a map. None for anything else.
    pub(super) fn groups<'a, 'b>(&self, datum: &'a Datum<'b>) -> impl Iterator<Item = &'a [Datum<'b>]> + use<'a, 'b> {
        let members = if let Datum::Group(members) = datum { Some(&members[..]) } else { None };
        let items = members.filter(|_| self.is_repeated).unwrap_or_default().chunks(self.children.len().max(1));
        items.chain(members.filter(|_| !self.is_repeated))
    }

    pub(super) fn in_group<'a, 'b>(&self, group: &'a [Datum<'b>]) -> &'a Datum<'b> {
        self.source.and_then(|at| group.get(at)).unwrap_or(&Datum::Null)
    }

    /// How many cells a datum fills. Nulls count, and a list can have very many of them in few bytes.
    pub(super) fn cells(&self, datum: &Datum) -> usize {
        let of_group = |group| self.children.iter().map(|it| it.cells(it.in_group(group))).sum::<usize>();
        self.groups(datum).map(of_group).sum::<usize>().max(self.width)
    }
}

impl TypedColumns {
    /// The columns that hold a schema's records as well. The error says why there are none.
    pub(super) fn fit(
        &self,
        side: usize,
        schema_id: i32,
        root: &Field,
        may_rename: bool,
    ) -> Result<(TypedColumns, Binding), String> {
        let may_rename = may_rename && schema_id > self.newest_schemas[side];
        let mut fitting = Fitting { last_id: self.last_id, may_rename };
        let mut fitted = self.clone();
        let name = SIDES[side].name();
        let column = fitted.sides[side].get_or_insert_with(|| fitting.column(name.into(), root));
        let binding = fitting.fit(column, root, 0, name)?;
        if fitting.last_id - TypedColumns::default().last_id > COLUMNS_MAX {
            return Err(format!("its fields would take the table past the limit of {COLUMNS_MAX} typed columns"));
        }
        fitted.last_id = fitting.last_id;
        if fitted != *self {
            fitted.newest_schemas[side] = schema_id.max(self.newest_schemas[side]);
        }
        Ok((fitted, binding))
    }
}

impl Fitting {
    fn column(&mut self, name: String, field: &Field) -> Column {
        self.last_id += 1;
        Column::new(self.last_id, name, field.kind)
    }

    fn fit(&mut self, column: &mut Column, field: &Field, source: usize, path: &str) -> Result<Binding, String> {
        // Only a map's key is required, and that may not change.
        let kind = widest(column.kind, field.kind).filter(|kind| !column.is_required || *kind == column.kind);
        column.kind = kind.ok_or_else(|| {
            let [from, to] = [column.kind, field.kind].map(type_name);
            format!("the column {path} has the type {from}, which Iceberg cannot change to {to}")
        })?;
        let mut sources = match_fields(&column.children, &field.children);
        // Names that are given up come free first.
        let mut members: Vec<_> = field.children.iter().enumerate().collect();
        members.sort_by_key(|(at, _)| !sources.contains(&Some(*at)));
        for (at, member) in members {
            let place = sources.iter().position(|source| *source == Some(at));
            let place = place.unwrap_or_else(|| {
                let is_required = field.kind == Type::Map && at == 0;
                let name = free_name(&column.children, &member.name);
                column.children.push(Column { is_required, ..self.column(name, member) });
                sources.push(Some(at));
                sources.len() - 1
            });
            self.name(&mut column.children, place, member);
        }
        let children = column.children.iter_mut().zip(sources).map(|(child, source)| match source {
            Some(at) => self.fit(child, &field.children[at], at, &format!("{path}.{}", child.name)),
            None => Ok(Binding::of(child, None, Vec::new())),
        });
        let children = children.collect::<Result<_, _>>()?;
        Ok(Binding::of(column, Some(source), children))
    }

    /// Gives a column its field's name if that is new to it and free, and has it remember all that leads to it.
    fn name(&self, siblings: &mut [Column], place: usize, field: &Field) {
        let is_new = !siblings[place].known_as.contains(&field.name);
        if is_new && self.may_rename && free_name(siblings, &field.name) == field.name {
            siblings[place].name = field.name.clone();
        }
        let known_as = &mut siblings[place].known_as;
        for name in [&field.name].into_iter().chain(&field.aliases).chain(&field.identity) {
            if !known_as.contains(name) {
                known_as.push(name.clone());
            }
        }
    }
}

/// For each column, the field that it holds. A surer sign comes first, and no two columns get one field.
fn match_fields(columns: &[Column], fields: &[Field]) -> Vec<Option<usize>> {
    /// Protobuf changes a type by giving the name to a new field.
    fn has_name(column: &Column, field: &Field) -> bool {
        column.known_as.contains(&field.name) && (field.identity.is_none() || widest(column.kind, field.kind).is_some())
    }
    let signs: [fn(&Column, &Field) -> bool; 4] = [
        |column, field| field.identity.iter().any(|it| column.known_as.contains(it)),
        |column, field| column.name == field.name && has_name(column, field),
        has_name,
        |column, field| field.aliases.iter().any(|it| column.known_as.contains(it)),
    ];
    let mut sources = vec![None; columns.len()];
    for sign in signs {
        for (at, field) in fields.iter().enumerate() {
            if !sources.contains(&Some(at))
                && let Some((source, _)) =
                    sources.iter_mut().zip(columns).find(|it| it.0.is_none() && sign(it.1, field))
            {
                *source = Some(at);
            }
        }
    }
    sources
}

/// Readers take a dot for a step into a struct, and many ignore case. They refuse a table in which two names clash, and
/// ClickHouse one with a field `null`.
fn free_name(siblings: &[Column], wanted: &str) -> String {
    let wanted = wanted[..wanted.floor_char_boundary(NAME_BYTES_MAX)].replace('.', "_");
    let taken = siblings.iter().map(|it| it.name.to_lowercase()).chain(["".into(), "null".into()]);
    let taken: BTreeSet<_> = taken.collect();
    let mut names = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}_{number}")));
    names.find(|name| !taken.contains(&name.to_lowercase())).unwrap_or_default()
}

/// The type of a column that also holds a field's values.
fn widest(column: Type, field: Type) -> Option<Type> {
    match (column, field) {
        (Type::Int, Type::Long) | (Type::Float, Type::Double) => Some(field),
        (Type::Long, Type::Int) | (Type::Double, Type::Float) | (Type::Binary, Type::String) => Some(column),
        (Type::Decimal { precision, scale }, Type::Decimal { precision: other, scale: same }) if scale == same => {
            Some(Type::Decimal { precision: precision.max(other), scale })
        }
        _ => (column == field).then_some(column),
    }
}

/// As Iceberg spells it.
pub(crate) fn type_name(kind: Type) -> String {
    match kind {
        Type::Decimal { precision, scale } => format!("decimal({precision}, {scale})"),
        Type::Timestamp => "timestamptz".into(),
        Type::LocalTimestamp => "timestamp".into(),
        plain => format!("{plain:?}").to_lowercase(),
    }
}
