//! Makes random messages from a shape.

use bytes::BufMut;
use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use crate::guard::shape::{Field, Kind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// What the crate's encoder could have written, with no array empty.
    Canonical,
    /// Also nulls anywhere, empty arrays, and low tags that the shape lacks but the crate might know.
    Loose,
}

pub(super) struct Writer<'a> {
    pub(super) out: Vec<u8>,
    pub(super) version: i16,
    pub(super) flexible: bool,
    pub(super) manner: Manner,
    pub(super) rng: &'a mut TestRng,
}

impl Writer<'_> {
    pub(super) fn fields(&mut self, fields: &[Field]) {
        let version = self.version;
        let (tagged, in_sequence): (Vec<&Field>, Vec<&Field>) =
            fields.iter().filter(|field| field.is_in(version)).partition(|field| field.tag.is_some());
        in_sequence.into_iter().for_each(|field| self.field(field));
        if self.flexible {
            self.tagged_fields(&tagged);
        }
    }

    fn tagged_fields(&mut self, known: &[&Field]) {
        let first_unknown = if self.manner == Manner::Loose { 0 } else { 126 };
        let unknown = (first_unknown..first_unknown + 4).filter(|tag| known.iter().all(|f| f.tag != Some(*tag)));
        let mut tagged = Vec::new();
        for field in known {
            let before = std::mem::take(&mut self.out);
            self.field(field);
            tagged.push((field.tag.unwrap(), std::mem::replace(&mut self.out, before)));
        }
        tagged.extend(unknown.map(|tag| (tag, vec![0xff; self.rng.random_range(0..4)])));
        tagged.retain(|_| self.rng.random_ratio(1, 3));
        put_varint(&mut self.out, tagged.len());
        for (tag, value) in tagged {
            put_varint(&mut self.out, tag as usize);
            put_varint(&mut self.out, value.len());
            self.out.extend(value);
        }
    }

    fn field(&mut self, field: &Field) {
        let fewest = usize::from(self.manner == Manner::Canonical);
        let wanted = self.rng.random_range(fewest..=3);
        for _ in 0..if field.is_array { self.length(wanted, 4) } else { 1 } {
            self.value(field.kind);
        }
    }

    fn value(&mut self, kind: Kind) {
        match kind {
            // One byte may be a boolean, which the crate writes back as 0 or 1.
            Kind::Fixed { bytes: 1 } => self.out.push(self.rng.random_range(0..=1)),
            Kind::Fixed { bytes } => self.out.extend((0..bytes).map(|_| self.rng.random::<u8>())),
            Kind::String => self.sized(2, b'a'..=b'z'),
            Kind::Bytes => self.sized(4, 0x80..=0xff),
            Kind::Struct(fields) => self.fields(fields),
            Kind::NullableStruct(_) if self.rng.random() => self.out.put_i8(-1),
            Kind::NullableStruct(fields) => {
                self.out.put_i8(1);
                self.fields(fields);
            }
        }
    }

    fn sized(&mut self, classic_bytes: usize, alphabet: std::ops::RangeInclusive<u8>) {
        let wanted = if self.rng.random_ratio(1, 30) { 130 } else { self.rng.random_range(0..5) };
        for _ in 0..self.length(wanted, classic_bytes) {
            self.out.push(self.rng.random_range(alphabet.clone()));
        }
    }

    /// Writes `wanted` or null, and returns how many items must follow.
    fn length(&mut self, wanted: usize, classic_bytes: usize) -> usize {
        let length = if self.manner == Manner::Loose && self.rng.random_ratio(1, 20) { -1 } else { wanted as i64 };
        if self.flexible {
            put_varint(&mut self.out, (length + 1) as usize);
        } else {
            self.out.put_int(length, classic_bytes);
        }
        length.max(0) as usize
    }
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: usize) {
    prost::encoding::encode_varint(value as u64, out);
}
