//! The words in which the table of shapes is written. A shape says only what is needed to find each field's end.

use std::ops::RangeInclusive;

use kafka_protocol::protocol::Request;

/// A request's shape at every version that the protocol crate has, or a reply's at some.
pub(super) struct Api {
    pub(super) key: i16,
    pub(super) versions: RangeInclusive<i16>,
    pub(super) fields: &'static [Field],
    #[cfg(test)]
    pub(super) recode: super::tests::Recode,
}

pub(super) const fn api<R: Request>(fields: &'static [Field]) -> Api {
    Api {
        key: R::KEY,
        versions: R::VERSIONS.min..=R::VERSIONS.max,
        fields,
        #[cfg(test)]
        recode: super::tests::recode::<R>,
    }
}

pub(super) const fn reply<R: Request>(versions: RangeInclusive<i16>, fields: &'static [Field]) -> Api {
    Api {
        key: R::KEY,
        versions,
        fields,
        #[cfg(test)]
        recode: super::tests::recode::<R::Response>,
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Fixed { bytes: usize },
    String,
    Bytes,
    Struct(&'static [Field]),
    NullableStruct(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) is_array: bool,
    /// Set if the field travels among its struct's tagged fields and not in sequence.
    pub(super) tag: Option<u32>,
    pub(super) first_version: i16,
    last_version: i16,
}

impl Field {
    pub(super) const fn new(name: &'static str, kind: Kind) -> Field {
        Field { name, kind, is_array: false, tag: None, first_version: 0, last_version: i16::MAX }
    }

    pub(super) const fn array(self) -> Field {
        Field { is_array: true, ..self }
    }

    pub(super) const fn tagged(self, tag: u32) -> Field {
        Field { tag: Some(tag), ..self }
    }

    pub(super) const fn since(self, first_version: i16) -> Field {
        Field { first_version, ..self }
    }

    pub(super) const fn through(self, last_version: i16) -> Field {
        Field { last_version, ..self }
    }

    pub(super) fn is_in(&self, version: i16) -> bool {
        self.first_version <= version && version <= self.last_version
    }
}

pub(super) const fn boolean(name: &'static str) -> Field {
    int8(name)
}

pub(super) const fn int8(name: &'static str) -> Field {
    Field::new(name, Kind::Fixed { bytes: 1 })
}

pub(super) const fn int16(name: &'static str) -> Field {
    Field::new(name, Kind::Fixed { bytes: 2 })
}

pub(super) const fn int32(name: &'static str) -> Field {
    Field::new(name, Kind::Fixed { bytes: 4 })
}

pub(super) const fn int64(name: &'static str) -> Field {
    Field::new(name, Kind::Fixed { bytes: 8 })
}

pub(super) const fn float64(name: &'static str) -> Field {
    int64(name)
}

pub(super) const fn uuid(name: &'static str) -> Field {
    Field::new(name, Kind::Fixed { bytes: 16 })
}

pub(super) const fn string(name: &'static str) -> Field {
    Field::new(name, Kind::String)
}

pub(super) const fn bytes(name: &'static str) -> Field {
    Field::new(name, Kind::Bytes)
}

/// An array of structs.
pub(super) const fn structs(name: &'static str, fields: &'static [Field]) -> Field {
    Field::new(name, Kind::Struct(fields)).array()
}
