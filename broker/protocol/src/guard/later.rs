//! Kafka 4.2's versions of three share APIs, which the protocol crate lacks.
//!
//! Each only adds numbers of a fixed size. So the crate does the version before, and the message's shape says where
//! the numbers are cut out or put in.

use anyhow::ensure;
use bytes::{BufMut, Bytes};
use kafka_protocol::messages;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, VersionRange};

use super::shape::*;
use super::walker::Walker;

/// A message at the crate's version or at the one after.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Later<M> {
    pub message: M,
    /// The values of the later version's new fields, in their order on the wire. The earlier version has none.
    pub added: Vec<i64>,
}

/// Adds `ShareAcquireMode` and `IsRenewAck`.
pub type ShareFetchRequest = Later<messages::ShareFetchRequest>;
pub type ShareFetchResponse = Later<messages::ShareFetchResponse>;
/// Adds `IsRenewAck`.
pub type ShareAcknowledgeRequest = Later<messages::ShareAcknowledgeRequest>;
/// Adds `AcquisitionLockTimeoutMs`.
pub type ShareAcknowledgeResponse = Later<messages::ShareAcknowledgeResponse>;
pub type DescribeShareGroupOffsetsRequest = Later<messages::DescribeShareGroupOffsetsRequest>;
/// Adds each partition's `Lag`.
pub type DescribeShareGroupOffsetsResponse = Later<messages::DescribeShareGroupOffsetsResponse>;

const ACKNOWLEDGED: Field = structs(
    "topics",
    &[
        uuid("topic_id"),
        structs(
            "partitions",
            &[
                int32("partition_index"),
                structs(
                    "acknowledgement_batches",
                    &[int64("first_offset"), int64("last_offset"), int8("acknowledge_types").array()],
                ),
            ],
        ),
    ],
);

pub(super) const SHARE_FETCH: &[Field] = &[
    string("group_id"),
    string("member_id"),
    int32("share_session_epoch"),
    int32("max_wait_ms"),
    int32("min_bytes"),
    int32("max_bytes"),
    int32("max_records"),
    int32("batch_size"),
    int8("share_acquire_mode").since(2),
    boolean("is_renew_ack").since(2),
    ACKNOWLEDGED,
    structs("forgotten_topics_data", &[uuid("topic_id"), int32("partitions").array()]),
];

pub(super) const SHARE_ACKNOWLEDGE: &[Field] = &[
    string("group_id"),
    string("member_id"),
    int32("share_session_epoch"),
    boolean("is_renew_ack").since(2),
    ACKNOWLEDGED,
];

const SHARE_ACKNOWLEDGED: &[Field] = &[
    int32("throttle_time_ms"),
    int16("error_code"),
    string("error_message"),
    int32("acquisition_lock_timeout_ms").since(2),
    structs(
        "responses",
        &[
            uuid("topic_id"),
            structs(
                "partitions",
                &[
                    int32("partition_index"),
                    int16("error_code"),
                    string("error_message"),
                    Field::new("current_leader", Kind::Struct(&[int32("leader_id"), int32("leader_epoch")])),
                ],
            ),
        ],
    ),
    structs("node_endpoints", &[int32("node_id"), string("host"), int32("port"), string("rack")]),
];

const SHARE_OFFSET: &[Field] = &[
    int32("partition_index"),
    int64("start_offset"),
    int32("leader_epoch"),
    int64("lag").since(1),
    int16("error_code"),
    string("error_message"),
];

const SHARE_OFFSETS: &[Field] = &[
    int32("throttle_time_ms"),
    structs(
        "groups",
        &[
            string("group_id"),
            structs("topics", &[string("topic_name"), uuid("topic_id"), structs("partitions", SHARE_OFFSET)]),
            int16("error_code"),
            string("error_message"),
        ],
    ),
];

fn encode<M: Message + Encodable>(later: &Later<M>, shape: &[Field], version: i16) -> anyhow::Result<Vec<u8>> {
    let known = M::VERSIONS.max;
    let mut earlier = Vec::with_capacity(later.message.compute_size(known)?);
    later.message.encode(&mut earlier, known)?;
    if version == known {
        return Ok(earlier);
    }
    let places = Walker::places(&earlier, shape, known, version)?;
    ensure!(places.len() == later.added.len(), "it needs {} values of version {version}", places.len());
    let mut whole = Vec::new();
    let mut copied = 0;
    for (place, value) in places.into_iter().zip(&later.added) {
        whole.put(&earlier[copied..place.start]);
        whole.put_int(*value, place.len());
        copied = place.start;
    }
    whole.put(&earlier[copied..]);
    Ok(whole)
}

fn decode<M: Message + Decodable>(
    buffer: &mut impl ByteBuf,
    shape: &[Field],
    version: i16,
) -> anyhow::Result<Later<M>> {
    let known = M::VERSIONS.max;
    if version == known || shape.is_empty() {
        return Ok(Later { message: M::decode(buffer, known)?, added: Vec::new() });
    }
    let whole = buffer.peek_bytes(0..buffer.remaining());
    let mut earlier = Vec::with_capacity(whole.len());
    let mut added = Vec::new();
    let mut copied = 0;
    for place in Walker::places(&whole, shape, version, version)? {
        earlier.put(&whole[copied..place.start]);
        added.push(bytes::Buf::get_int(&mut &whole[place.clone()], place.len()));
        copied = place.end;
    }
    earlier.put(&whole[copied..]);
    let mut earlier = Bytes::from(earlier);
    let message = M::decode(&mut earlier, known)?;
    buffer.advance(whole.len() - earlier.len());
    Ok(Later { message, added })
}

macro_rules! later {
    ($($request:ident: $request_shape:expr, $response:ident: $response_shape:expr;)*) => {$(
        impl Request for $request {
            const KEY: i16 = messages::$request::KEY;
            type Response = $response;
        }
        later!(@message $request, $request_shape);
        later!(@message $response, $response_shape);
    )*};
    (@message $name:ident, $shape:expr) => {
        impl Message for $name {
            const VERSIONS: VersionRange =
                VersionRange { min: messages::$name::VERSIONS.max, max: messages::$name::VERSIONS.max + 1 };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }

        impl HeaderVersion for $name {
            fn header_version(version: i16) -> i16 {
                messages::$name::header_version(version)
            }
        }

        impl Encodable for $name {
            fn encode<B: ByteBufMut>(&self, buffer: &mut B, version: i16) -> anyhow::Result<()> {
                if $shape.is_empty() {
                    return self.message.encode(buffer, messages::$name::VERSIONS.max);
                }
                encode(self, $shape, version).map(|bytes| buffer.put_slice(&bytes))
            }

            fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
                if $shape.is_empty() {
                    return self.message.compute_size(messages::$name::VERSIONS.max);
                }
                encode(self, $shape, version).map(|bytes| bytes.len())
            }
        }

        impl Decodable for $name {
            fn decode<B: ByteBuf>(buffer: &mut B, version: i16) -> anyhow::Result<Self> {
                decode(buffer, $shape, version)
            }
        }
    };
}

/// For a message that the later version leaves as it was.
const UNCHANGED: &[Field] = &[];

later! {
    ShareFetchRequest: SHARE_FETCH, ShareFetchResponse: UNCHANGED;
    ShareAcknowledgeRequest: SHARE_ACKNOWLEDGE, ShareAcknowledgeResponse: SHARE_ACKNOWLEDGED;
    DescribeShareGroupOffsetsRequest: UNCHANGED, DescribeShareGroupOffsetsResponse: SHARE_OFFSETS;
}
