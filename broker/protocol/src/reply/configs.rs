//! A DescribeConfigs response whose results are encoded as they come. As structures they take ten times the room.

use kafka_protocol::messages::DescribeConfigsResponse;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::protocol::buf::ByteBufMut;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::Throttled;

#[derive(Default)]
pub struct DescribedConfigs {
    throttle_time_ms: i32,
    results: Vec<Vec<u8>>,
    bytes: usize,
}

impl DescribedConfigs {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, result: &DescribeConfigsResult, version: i16) -> anyhow::Result<()> {
        let mut encoded = Vec::with_capacity(result.compute_size(version)?);
        result.encode(&mut encoded, version)?;
        self.bytes += encoded.len();
        self.results.push(encoded);
        Ok(())
    }

    /// What stands before the results (the throttle time, and their count) and after them (no tagged fields).
    fn frame(&self, version: i16) -> (Vec<u8>, &'static [u8]) {
        let mut before = self.throttle_time_ms.to_be_bytes().to_vec();
        if Self::header_version(version) == 0 {
            before.extend((self.results.len() as i32).to_be_bytes());
            return (before, &[]);
        }
        prost::encoding::encode_varint(self.results.len() as u64 + 1, &mut before);
        (before, &[0])
    }
}

impl Throttled for DescribedConfigs {
    fn throttle(&mut self, time_ms: i32) {
        self.throttle_time_ms = self.throttle_time_ms.max(time_ms);
    }
}

impl HeaderVersion for DescribedConfigs {
    fn header_version(version: i16) -> i16 {
        DescribeConfigsResponse::header_version(version)
    }
}

impl Encodable for DescribedConfigs {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> anyhow::Result<()> {
        let (before, after) = self.frame(version);
        out.put_slice(&before);
        self.results.iter().for_each(|result| out.put_slice(result));
        out.put_slice(after);
        Ok(())
    }

    fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
        let (before, after) = self.frame(version);
        Ok(before.len() + self.bytes + after.len())
    }
}
