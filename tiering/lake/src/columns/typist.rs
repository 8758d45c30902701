//! Decodes the keys and values of one topic. What its columns cannot hold whole keeps its bytes, and says why.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_records::Record;
use sakia_schema::{Datum, Definition, Frame, Schema, SchemaName, Typed};
use sakia_state::schemas::Schemas;

use super::evolve::Binding;
use super::layout::{Layout, SIDES, TypedColumns};
use super::rows::{Cell, Rows, bytes};
use crate::format::{Format, Formats};

const PARSED_BYTES_MAX: usize = 16 << 20;
const BINDINGS_MAX: usize = 256;
/// Of one key or value.
const CELLS_MAX: usize = 1_000_000;

/// The error says why the schema is of no use.
type Parsed = Result<Arc<Schema>, String>;

pub(crate) struct Typist<'state> {
    registry: &'state Schemas,
    columns: TypedColumns,
    layout: Arc<Layout>,
    parsed: BTreeMap<i32, Parsed>,
    parsed_bytes: usize,
    /// By side, schema and message.
    bindings: BTreeMap<(usize, i32, usize), Result<Arc<Binding>, String>>,
}

impl<'state> Typist<'state> {
    pub(crate) fn new(formats: Formats, columns: TypedColumns, registry: &'state Schemas) -> Self {
        let layout = Arc::new(Layout::new(formats, &columns));
        Typist { registry, columns, layout, parsed: BTreeMap::new(), parsed_bytes: 0, bindings: BTreeMap::new() }
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.layout)
    }

    pub(crate) fn columns(&self) -> &TypedColumns {
        &self.columns
    }

    /// Rows with the columns before these take no more records.
    pub(crate) fn adopt(&mut self, columns: TypedColumns) {
        self.layout = Arc::new(Layout::new(self.layout.formats, &columns));
        self.columns = columns;
        self.bindings.clear();
    }

    /// Adds the record, or else gives the columns that it needs.
    pub(crate) fn push(&mut self, rows: &mut Rows, partition: i32, record: &Record) -> Result<(), Box<TypedColumns>> {
        let formats = self.layout.formats.sides();
        let frames = [0, 1].map(|at| (formats[at] == Format::Schema).then(|| Frame::of(record, SIDES[at])));
        let schemas = frames.each_ref().map(|frame| match frame {
            Some(Frame::Of(name, _)) => self.find(*name),
            _ => None,
        });
        let mut cell = |at: usize, whole| {
            let schema_id = schemas[at].as_ref().map(|(id, _)| *id);
            let plain = |datum, raw, error| Cell { binding: None, datum, raw, error, schema_id };
            let error = match (&frames[at], &schemas[at]) {
                _ if Option::is_none(&whole) => return Ok(plain(Datum::Null, None, None)),
                (None, _) if whole.is_some_and(|it| formats[at].admits(it)) => {
                    return Ok(plain(bytes(whole), None, None));
                }
                (None, _) => None,
                (Some(Frame::Empty), _) => Some("it is empty".into()),
                (Some(Frame::Missing), _) => Some("it does not begin with the id of a schema".into()),
                (Some(Frame::Of(name, _)), None) => Some(format!("the cluster's registry has no {name}")),
                (_, Some((_, Err(reason)))) => Some(format!("its schema does not parse: {reason}")),
                (Some(Frame::Of(_, payload)), Some((id, Ok(schema)))) => match schema.typed(payload) {
                    Ok(typed) => match self.bind(at, *id, &typed)? {
                        Ok(binding) => {
                            let raw = whole.filter(|_| typed.lacks.is_some());
                            return Ok(Cell { binding: Some(binding), ..plain(typed.datum, raw, typed.lacks) });
                        }
                        Err(reason) => Some(reason),
                    },
                    Err(reason) => Some(reason),
                },
            };
            Ok::<_, Box<TypedColumns>>(plain(Datum::Null, whole, error))
        };
        rows.push(partition, record, &[cell(0, record.key())?, cell(1, record.value())?]);
        Ok(())
    }

    /// A schema with its id.
    fn find(&mut self, name: SchemaName) -> Option<(i32, Parsed)> {
        let stored = *name.among(self.registry).first()?;
        if self.parsed_bytes > PARSED_BYTES_MAX {
            self.parsed.clear();
            self.parsed_bytes = 0;
        }
        let parsed = self.parsed.entry(stored.id).or_insert_with(|| {
            let parsed = Definition::in_state(stored, self.registry).and_then(|it| it.parse());
            self.parsed_bytes += parsed.as_ref().map_or_else(String::len, Schema::weight);
            parsed.map(Arc::new)
        });
        Some((stored.id, parsed.clone()))
    }

    /// The inner error says why no columns can hold the record.
    fn bind(&mut self, side: usize, id: i32, typed: &Typed) -> Result<Result<Arc<Binding>, String>, Box<TypedColumns>> {
        let key = (side, id, typed.message);
        if !self.bindings.contains_key(&key) {
            // Readers of plain files go by names, so there a new name would split the column in two.
            let binding = match self.columns.fit(side, id, typed.root, self.layout.formats.is_iceberg()) {
                Ok((columns, _)) if columns != self.columns => return Err(columns.into()),
                fitted => fitted.map(|(_, binding)| Arc::new(binding)),
            };
            if let Err(reason) = &binding {
                tracing::warn!(schema = id, ?reason, "the records of a schema go to a raw column");
            }
            if self.bindings.len() >= BINDINGS_MAX {
                self.bindings.clear();
            }
            self.bindings.insert(key, binding);
        }
        Ok(self.bindings[&key].clone().and_then(|binding| match binding.cells(&typed.datum) {
            ..=CELLS_MAX => Ok(binding),
            _ => Err(format!("it would fill more than the limit of {CELLS_MAX} cells, nulls included")),
        }))
    }
}
