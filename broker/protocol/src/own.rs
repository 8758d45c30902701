//! How Sakia's own APIs travel. A body is Protobuf, as one field of bytes.
//!
//! ApiVersions does not list them, since Kafka's tools print a key that they do not know as a fault.

use anyhow::ensure;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, VersionRange};

use crate::governance::{GovernanceRequest, GovernanceResponse};
use crate::import::{ImportRequest, ImportResponse};
use crate::registry::{self, RegistryRequest, RegistryResponse};
use crate::rewind::{RewindRequest, RewindResponse};

/// Far above Kafka's keys.
pub const FIRST_OWN_KEY: i16 = 10_000;

impl Request for ImportRequest {
    const KEY: i16 = FIRST_OWN_KEY;
    type Response = ImportResponse;
}

impl Request for RegistryRequest {
    const KEY: i16 = FIRST_OWN_KEY + 1;
    type Response = RegistryResponse;
}

impl Request for RewindRequest {
    const KEY: i16 = FIRST_OWN_KEY + 2;
    type Response = RewindResponse;
}

impl Request for GovernanceRequest {
    const KEY: i16 = FIRST_OWN_KEY + 3;
    type Response = GovernanceResponse;
}

macro_rules! on_the_wire {
    ($($message:ident, header version $header:expr, at most $bytes_max:expr $(, or $remedy:literal)?;)*) => {$(
        impl Message for $message {
            const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }

        impl HeaderVersion for $message {
            fn header_version(_: i16) -> i16 {
                $header
            }
        }

        impl Encodable for $message {
            fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> anyhow::Result<()> {
                let length = prost::Message::encoded_len(self);
                ensure!(length <= $bytes_max, "it has more than {} bytes{}", $bytes_max, concat!($("; ", $remedy)?));
                buffer.put_i32(length as i32);
                Ok(prost::Message::encode(self, buffer)?)
            }

            fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
                Ok(4 + prost::Message::encoded_len(self))
            }
        }

        impl Decodable for $message {
            fn decode<B: ByteBuf>(buffer: &mut B, _: i16) -> anyhow::Result<Self> {
                let length = buffer.try_get_u32()? as usize;
                ensure!(length <= $bytes_max, "it has more than {} bytes", $bytes_max);
                Ok(prost::Message::decode(buffer.try_get_bytes(length)?)?)
            }
        }
    )*};
}

// The sizes bound what a request decodes to (R12).
on_the_wire! {
    ImportRequest, header version 1, at most 256 << 10, or "use a pattern";
    ImportResponse, header version 0, at most i32::MAX as usize;
    RegistryRequest, header version 1, at most registry::BODY_BYTES_MAX;
    RegistryResponse, header version 0, at most i32::MAX as usize;
    RewindRequest, header version 1, at most 256 << 10, or "name fewer topics";
    RewindResponse, header version 0, at most i32::MAX as usize;
    GovernanceRequest, header version 1, at most 256 << 10, or "name less";
    GovernanceResponse, header version 0, at most i32::MAX as usize;
}
