//! Follows a shape over bytes. A check allocates nothing, and recurses only as deep as the shape.

use std::ops::Range;

use super::shape::{Field, Kind};
use super::{ELEMENTS_MAX, Malformed};

/// A struct's first unknown tagged field makes the decoder allocate a map node of about 400 bytes.
pub(super) const TAGGED_FIELD_ELEMENTS: usize = 4;

const TAGGED: &str = "a tagged field";

pub(super) struct Walker<'a> {
    pub(super) rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
    /// Whether the elements of an array of numbers count. They take no more memory than on the wire.
    counts_numbers: bool,
    /// The version whose new fields are looked for. For each one met: the bytes left before it, and its size.
    sought: Option<(i16, Vec<(usize, usize)>)>,
}

impl<'a> Walker<'a> {
    pub(super) fn new(bytes: &'a [u8], version: i16) -> Self {
        Walker {
            rest: bytes,
            version,
            flexible: false,
            elements_left: ELEMENTS_MAX,
            counts_numbers: true,
            sought: None,
        }
    }

    /// Metadata lists several numbers for each partition, and nothing is made of each.
    pub(super) fn of_reply(bytes: &'a [u8], version: i16) -> Self {
        Walker { counts_numbers: false, ..Walker::new(bytes, version) }
    }

    /// Where the numbers that came with version `added` lie, or would lie, in a flexible message of `version`.
    pub(super) fn places(
        bytes: &'a [u8],
        fields: &[Field],
        version: i16,
        added: i16,
    ) -> Result<Vec<Range<usize>>, Malformed> {
        // Nothing is made of an element here, so there may be any number.
        let sought = Some((added, Vec::new()));
        let mut walker = Walker { flexible: true, elements_left: usize::MAX, sought, ..Walker::new(bytes, version) };
        walker.fields(fields)?;
        let found = walker.sought.into_iter().flat_map(|(_, found)| found);
        Ok(found.map(|(left, size)| bytes.len() - left..bytes.len() - left + size).collect())
    }

    pub(super) fn version(&self) -> i16 {
        self.version
    }

    pub(super) fn elements(&self) -> usize {
        ELEMENTS_MAX - self.elements_left
    }

    /// From here on lengths are compact, and every struct ends in tagged fields.
    pub(super) fn become_flexible(&mut self) {
        self.flexible = true;
    }

    /// Passes one struct.
    pub(super) fn fields(&mut self, fields: &[Field]) -> Result<(), Malformed> {
        for field in fields {
            if let (Some((added, found)), Kind::Fixed { bytes }) = (&mut self.sought, field.kind) {
                found.extend((field.first_version == *added).then_some((self.rest.len(), bytes)));
            }
            if field.tag.is_none() && field.is_in(self.version) {
                self.field(field)?;
            }
        }
        if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), Malformed> {
        let count = self.varint(TAGGED)? as usize;
        self.admit(count, TAGGED_FIELD_ELEMENTS, TAGGED)?;
        for _ in 0..count {
            let tag = self.varint(TAGGED)?;
            let size = self.varint(TAGGED)? as usize;
            let value = self.take(size, TAGGED)?;
            // The decoder reads a tag that it knows by its type and ignores the size. Unless the two agree, it would
            // go on from a different byte than we do.
            if let Some(field) = fields.iter().find(|field| field.tag == Some(tag) && field.is_in(self.version)) {
                let after = std::mem::replace(&mut self.rest, value);
                self.field(field)?;
                if !std::mem::replace(&mut self.rest, after).is_empty() {
                    return Err(Malformed::BadEncoding { field: field.name });
                }
            }
        }
        Ok(())
    }

    fn field(&mut self, field: &Field) -> Result<(), Malformed> {
        if !field.is_array {
            return self.value(field);
        }
        let count = self.length(field.name, i32::from_be_bytes)?;
        self.admit(count, (self.counts_numbers || !matches!(field.kind, Kind::Fixed { .. })).into(), field.name)?;
        (0..count).try_for_each(|_| self.value(field))
    }

    fn value(&mut self, &Field { name, kind, .. }: &Field) -> Result<(), Malformed> {
        let count = match kind {
            Kind::Fixed { bytes } => bytes,
            Kind::String => self.length(name, |bytes| i16::from_be_bytes(bytes).into())?,
            Kind::Bytes => self.length(name, i32::from_be_bytes)?,
            Kind::Struct(fields) => return self.fields(fields),
            Kind::NullableStruct(fields) => match i8::from_be_bytes(self.chunk(name)?) {
                1 => return self.fields(fields),
                ..=-1 => 0,
                _ => return Err(Malformed::BadEncoding { field: name }),
            },
        };
        self.take(count, name).map(drop)
    }

    /// Counts `count` items, each of at least one byte, against the limit.
    fn admit(&mut self, count: usize, elements_each: usize, field: &'static str) -> Result<(), Malformed> {
        if count > self.rest.len() {
            return Err(Malformed::CutShort { field });
        }
        let left = self.elements_left.checked_sub(count.saturating_mul(elements_each));
        self.elements_left = left.ok_or(Malformed::TooManyElements { field })?;
        Ok(())
    }

    /// A length, which `classic` reads in the versions that are not flexible. Null has length 0.
    fn length<const N: usize>(
        &mut self,
        field: &'static str,
        classic: impl Fn([u8; N]) -> i32,
    ) -> Result<usize, Malformed> {
        if self.flexible {
            return Ok(self.varint(field)?.saturating_sub(1) as usize);
        }
        match classic(self.chunk(field)?) {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| Malformed::BadEncoding { field }),
        }
    }

    fn varint(&mut self, field: &'static str) -> Result<u32, Malformed> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.chunk(field)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Malformed::BadEncoding { field });
            }
        }
        Err(Malformed::BadEncoding { field })
    }

    fn chunk<const N: usize>(&mut self, field: &'static str) -> Result<[u8; N], Malformed> {
        let (chunk, rest) = self.rest.split_first_chunk().ok_or(Malformed::CutShort { field })?;
        self.rest = rest;
        Ok(*chunk)
    }

    fn take(&mut self, count: usize, field: &'static str) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..count).ok_or(Malformed::CutShort { field })
    }
}
