//! Checks a record's bytes against its message without building anything.

use prost_reflect::prost_types::field_descriptor_proto::Label;

use super::limits::too_deep;
use super::table::{Layout, Shape, Slot, Table};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED32: u64 = 5;

const CUT_SHORT: &str = "the record ends inside a value";

/// What the library may spend on one record, in about bytes of memory. Time is counted in the same unit.
pub(super) struct Work {
    spent: u64,
    max: u64,
}

impl Work {
    const MAX: u64 = 256 << 20;
    pub(super) const MESSAGE: usize = 700;
    const UNKNOWN_FIELD: usize = 256;

    pub(super) fn limited() -> Work {
        Work::up_to(Work::MAX)
    }

    pub(super) fn unlimited() -> Work {
        Work::up_to(u64::MAX)
    }

    pub(super) fn up_to(max: u64) -> Work {
        Work { spent: 0, max }
    }

    pub(super) fn spent(&self) -> usize {
        self.spent as usize
    }

    /// Encoding measures a value once for each message around it.
    pub(super) fn value(depth: usize) -> usize {
        64 + 16 * depth
    }

    pub(super) fn spend(&mut self, cost: usize) -> Result<(), String> {
        self.spent = self.spent.saturating_add(cost as u64);
        if self.spent > self.max {
            return Err(format!("converting it would take more than the limit of {} MiB", self.max >> 20));
        }
        Ok(())
    }
}

pub(super) struct Walk<'a> {
    pub(super) table: &'a Table,
    pub(super) work: Work,
    /// The first field that is unknown or an extension, by its message and its number.
    pub(super) unlisted: Option<(&'a Layout, u32)>,
    depth_max: usize,
    /// The numbers of the required fields that were met, in each message that is open.
    met: Vec<u32>,
    /// The fields that lead to an error, innermost first.
    path: Vec<&'a str>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(table: &'a Table, depth_max: usize, work: Work) -> Walk<'a> {
        Walk { table, work, unlisted: None, depth_max, met: Vec::new(), path: Vec::new() }
    }

    /// A whole record has the depth 1.
    pub(super) fn check(&mut self, layout: &'a Layout, mut body: &[u8], depth: usize) -> Result<(), String> {
        self.message(Some(layout), &mut body, None, depth).map_err(|reason| {
            let path: Vec<&str> = self.path.drain(..).chain([layout.descriptor.name()]).rev().collect();
            format!("{reason}, at {}", path.join("."))
        })
    }

    /// An unknown group has no layout. A group ends at the end tag with its number, and a message with `rest`.
    fn message(
        &mut self,
        layout: Option<&'a Layout>,
        rest: &mut &[u8],
        group: Option<u32>,
        depth: usize,
    ) -> Result<(), String> {
        if depth > self.depth_max {
            return Err(too_deep(self.depth_max));
        }
        self.work.spend(Work::MESSAGE + layout.map_or(0, |it| it.cost))?;
        let met_before = self.met.len();
        while group.is_some() || !rest.is_empty() {
            let tag =
                u32::try_from(varint(rest)?).ok().filter(|tag| tag >> 3 > 0).ok_or("a field's number is not valid")?;
            let number = tag >> 3;
            let wire_type = u64::from(tag & 7);
            if wire_type == GROUP_END && group == Some(number) {
                break;
            }
            let slot = layout.and_then(|it| it.slot(number));
            if slot.is_none_or(Slot::is_extension) {
                self.unlisted = self.unlisted.or(layout.map(|it| (it, number)));
            }
            match slot {
                Some(slot) => self.field(slot, wire_type, rest, depth).inspect_err(|_| self.path.push(&slot.name))?,
                None => {
                    self.work
                        .spend(Work::UNKNOWN_FIELD + Work::value(depth) + layout.map_or(0, |it| it.search_cost))?;
                    self.unknown(number, wire_type, rest, depth)?;
                }
            }
        }
        layout.filter(|it| it.required > 0).map_or(Ok(()), |layout| self.required(layout, met_before))
    }

    fn required(&mut self, layout: &'a Layout, met_before: usize) -> Result<(), String> {
        let met = &mut self.met[met_before..];
        met.sort_unstable();
        if met.chunk_by(u32::eq).count() < layout.required {
            let is_missing = |it: &&Slot| it.label == Label::Required && met.binary_search(&it.number).is_err();
            self.path.extend(layout.slots.iter().find(is_missing).map(|it| &*it.name));
            return Err("a required field is missing".into());
        }
        self.met.truncate(met_before);
        Ok(())
    }

    fn field(&mut self, slot: &'a Slot, wire_type: u64, rest: &mut &[u8], depth: usize) -> Result<(), String> {
        let mut values = 1;
        let layout = |index: usize| self.table.layouts.get(index);
        match (slot.shape, wire_type) {
            (Shape::Varint, VARINT)
            | (Shape::Fixed32, FIXED32)
            | (Shape::Fixed64, FIXED64)
            | (Shape::Bytes, DELIMITED) => {
                skip(wire_type, rest)?;
            }
            (Shape::Text, DELIMITED) => drop(str::from_utf8(delimited(rest)?).map_err(|_| "a string is not UTF-8")?),
            (Shape::Message(index), DELIMITED) => {
                self.message(layout(index), &mut delimited(rest)?, None, depth + 1)?
            }
            (Shape::Group(index), GROUP_START) => self.message(layout(index), rest, Some(slot.number), depth + 1)?,
            (Shape::Varint | Shape::Fixed32 | Shape::Fixed64, DELIMITED) if slot.label == Label::Repeated => {
                values = packed(slot.shape, delimited(rest)?)?.max(1);
            }
            _ => return Err("the wire type is not that of the field's type".into()),
        }
        if slot.label == Label::Required {
            self.met.push(slot.number);
        }
        self.work.spend(values.saturating_mul(Work::value(depth) + slot.cost))
    }

    fn unknown(&mut self, number: u32, wire_type: u64, rest: &mut &[u8], depth: usize) -> Result<(), String> {
        match wire_type {
            GROUP_START => self.message(None, rest, Some(number), depth + 1),
            _ => Ok(skip(wire_type, rest)?),
        }
    }
}

fn skip(wire_type: u64, rest: &mut &[u8]) -> Result<(), &'static str> {
    match wire_type {
        VARINT => varint(rest).map(drop),
        FIXED64 => take(rest, 8).map(drop),
        FIXED32 => take(rest, 4).map(drop),
        DELIMITED => delimited(rest).map(drop),
        _ => Err("a wire type is not valid"),
    }
}

/// How many values there are.
fn packed(shape: Shape, mut bytes: &[u8]) -> Result<usize, &'static str> {
    let width = match shape {
        Shape::Fixed32 => 4,
        Shape::Fixed64 => 8,
        _ => {
            let mut values = std::iter::from_fn(|| (!bytes.is_empty()).then(|| varint(&mut bytes)));
            return values.try_fold(0, |count, value| value.map(|_| count + 1));
        }
    };
    bytes.len().is_multiple_of(width).then_some(bytes.len() / width).ok_or(CUT_SHORT)
}

pub(super) fn varint(rest: &mut &[u8]) -> Result<u64, &'static str> {
    let mut value = 0;
    for (index, byte) in rest.iter().enumerate() {
        if index == 9 && *byte > 1 {
            return Err("a varint has more than 64 bits");
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *rest = &rest[index + 1..];
            return Ok(value);
        }
    }
    Err(CUT_SHORT)
}

fn delimited<'b>(rest: &mut &'b [u8]) -> Result<&'b [u8], &'static str> {
    let bytes = usize::try_from(varint(rest)?).unwrap_or(usize::MAX);
    take(rest, bytes)
}

fn take<'b>(rest: &mut &'b [u8], bytes: usize) -> Result<&'b [u8], &'static str> {
    rest.split_off(..bytes).ok_or(CUT_SHORT)
}
