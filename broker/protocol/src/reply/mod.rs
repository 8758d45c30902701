//! Responses as frames.

mod configs;
mod fetch;
mod old_produce;
mod throttled;

use bytes::BufMut;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use sakia_records::Rope;

pub use self::configs::DescribedConfigs;
pub use self::fetch::FetchReply;
pub use self::old_produce::old_produce_refusal;
pub use self::throttled::Throttled;

/// A response of the protocol crate, or something leaner that is encoded alike.
pub trait Reply: Throttled {
    /// The frame, with its length in front.
    fn into_frame(self, header: &ResponseHeader, version: i16) -> anyhow::Result<Rope>;
}

impl<R: Encodable + HeaderVersion + Throttled> Reply for R {
    fn into_frame(self, header: &ResponseHeader, version: i16) -> anyhow::Result<Rope> {
        let header_version = R::header_version(version);
        let length = self.compute_size(version)? + header.compute_size(header_version)?;
        let mut frame = Vec::with_capacity(4 + length);
        frame.put_i32(length.try_into()?);
        header.encode(&mut frame, header_version)?;
        self.encode(&mut frame, version)?;
        Ok(frame.into())
    }
}
