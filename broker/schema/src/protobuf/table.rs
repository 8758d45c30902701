//! A pool's messages, laid out for walking records fast.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{DescriptorPool, Kind, MessageDescriptor};

use crate::typed::Field;

/// What one step of a search costs, in the unit of `wire::Work`.
const STEP_COST: usize = 8;

pub(super) struct Table {
    pub(super) layouts: Vec<Layout>,
    indexes: BTreeMap<String, usize>,
    /// The most that the library spends on finding and setting one field.
    pub(super) search_cost_max: usize,
    /// What the roots of all layouts hold.
    pub(super) roots_bytes: AtomicUsize,
}

pub(super) struct Layout {
    pub(super) descriptor: MessageDescriptor,
    /// With the extensions, in the order of their numbers.
    pub(super) slots: Vec<Slot>,
    pub(super) required: usize,
    /// Of showing every field, even in an empty message.
    pub(super) cost: usize,
    /// The library searches the extensions one by one.
    pub(super) search_cost: usize,
    /// The message as typed columns, once a record of it was asked for.
    pub(super) root: OnceLock<Result<Box<Field>, String>>,
}

pub(super) struct Slot {
    pub(super) number: u32,
    pub(super) name: Box<str>,
    pub(super) shape: Shape,
    pub(super) label: Label,
    /// Of each value, beyond what any value costs.
    pub(super) cost: usize,
}

/// A message or a group has the index of its layout.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Varint,
    Fixed32,
    Fixed64,
    Text,
    Bytes,
    Message(usize),
    Group(usize),
}

impl Table {
    pub(super) fn new(pool: &DescriptorPool) -> Table {
        let indexes = pool.all_messages().enumerate().map(|(index, it)| (it.full_name().into(), index)).collect();
        let mut table = Table { layouts: Vec::new(), indexes, search_cost_max: 0, roots_bytes: AtomicUsize::new(0) };
        let longest_names: BTreeMap<String, usize> = pool
            .all_enums()
            .map(|it| (it.full_name().into(), it.values().map(|value| value.name().len()).max().unwrap_or(0)))
            .collect();
        for message in pool.all_messages() {
            let slot = |proto: &FieldDescriptorProto, name: &str, kind: Kind, searched: usize| {
                let enum_name = kind.as_enum().and_then(|it| longest_names.get(it.full_name())).unwrap_or(&0);
                let cost = searched * STEP_COST + enum_name + proto.default_value().len();
                let shape = table.shape(proto.r#type(), &kind);
                Slot { number: proto.number().unsigned_abs(), name: name.into(), shape, label: proto.label(), cost }
            };
            let extensions = message.extensions().len();
            let fields = message.fields().map(|it| {
                let rivals = it.containing_oneof().map_or(0, |oneof| oneof.fields().len());
                slot(it.field_descriptor_proto(), it.name(), it.kind(), rivals)
            });
            let extended =
                message.extensions().map(|it| slot(it.field_descriptor_proto(), it.json_name(), it.kind(), extensions));
            let mut slots: Vec<Slot> = fields.chain(extended).collect();
            slots.sort_by_key(|it| it.number);
            let searched = message.oneofs().map(|it| it.fields().len()).fold(extensions, usize::max);
            table.search_cost_max = table.search_cost_max.max(searched * STEP_COST);
            let shown = |it: &Slot| {
                let has_presence = message.get_field(it.number).is_none_or(|field| field.supports_presence());
                2 * STEP_COST + it.name.len() + if has_presence { 0 } else { it.cost }
            };
            table.layouts.push(Layout {
                required: slots.iter().filter(|it| it.label == Label::Required).count(),
                cost: slots.iter().map(shown).sum(),
                search_cost: extensions * STEP_COST,
                slots,
                descriptor: message,
                root: OnceLock::new(),
            });
        }
        table
    }

    pub(super) fn named(&self, full_name: &str) -> Option<&Layout> {
        self.layouts.get(self.index(full_name)?)
    }

    pub(super) fn index(&self, full_name: &str) -> Option<usize> {
        self.indexes.get(full_name).copied()
    }

    fn shape(&self, declared: Type, kind: &Kind) -> Shape {
        match (kind, kind.as_message().and_then(|it| self.indexes.get(it.full_name()))) {
            (_, Some(index)) if declared == Type::Group => Shape::Group(*index),
            (_, Some(index)) => Shape::Message(*index),
            (Kind::Float | Kind::Fixed32 | Kind::Sfixed32, _) => Shape::Fixed32,
            (Kind::Double | Kind::Fixed64 | Kind::Sfixed64, _) => Shape::Fixed64,
            (Kind::String, _) => Shape::Text,
            (Kind::Bytes, _) => Shape::Bytes,
            _ => Shape::Varint,
        }
    }
}

impl Slot {
    /// An extension has the name that it has in JSON.
    pub(super) fn is_extension(&self) -> bool {
        self.name.starts_with('[')
    }
}

impl Layout {
    pub(super) fn slot(&self, number: u32) -> Option<&Slot> {
        // Most messages number their fields from 1 without a gap.
        let guess = self.slots.get((number as usize).wrapping_sub(1)).filter(|it| it.number == number);
        guess.or_else(|| self.slots.get(self.slots.binary_search_by_key(&number, |it| it.number).ok()?))
    }
}
