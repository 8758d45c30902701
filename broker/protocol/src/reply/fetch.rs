//! A Fetch response as a frame that shares its records with the local tier. The protocol crate would copy them.
//!
//! At every level the part that holds records is the last field: a response's topics, a topic's partitions, a
//! partition's records. So the crate encodes each level with that field empty, and its contents are spliced in.

use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use sakia_records::Rope;

use super::{Reply, Throttled};

/// In each of its messages the last field is empty, and no tagged field is set.
pub struct FetchReply {
    pub response: FetchResponse,
    pub topics: Vec<(FetchableTopicResponse, Vec<(PartitionData, Rope)>)>,
}

struct Splicer {
    version: i16,
    is_flexible: bool,
    frame: Rope,
    scratch: Vec<u8>,
}

impl Splicer {
    /// Writes a message up to the contents of its last field, of which there will be `count`.
    fn open(&mut self, message: &impl Encodable, count: usize) -> anyhow::Result<()> {
        let scratch = &mut self.scratch;
        scratch.clear();
        message.encode(scratch, self.version)?;
        let empty: &[u8] = if self.is_flexible { &[1, 0] } else { &[0; 4] };
        anyhow::ensure!(scratch.ends_with(empty), "a message does not end with an empty field");
        scratch.truncate(scratch.len() - empty.len());
        if self.is_flexible {
            prost::encoding::encode_varint(count as u64 + 1, scratch);
        } else {
            scratch.extend(i32::try_from(count)?.to_be_bytes());
        }
        self.frame.copy(scratch);
        Ok(())
    }

    fn close(&mut self) {
        if self.is_flexible {
            self.frame.copy(&[0]);
        }
    }
}

impl Throttled for FetchReply {
    fn throttle(&mut self, time_ms: i32) {
        self.response.throttle(time_ms);
    }
}

impl Reply for FetchReply {
    fn into_frame(self, header: &ResponseHeader, version: i16) -> anyhow::Result<Rope> {
        let header_version = FetchResponse::header_version(version);
        let mut body =
            Splicer { version, is_flexible: header_version > 0, frame: Rope::default(), scratch: Vec::new() };
        body.open(&self.response, self.topics.len())?;
        for (topic, partitions) in self.topics {
            body.open(&topic, partitions.len())?;
            for (partition, records) in partitions {
                body.open(&partition, records.len())?;
                records.into_pieces().into_iter().for_each(|piece| body.frame.share(piece));
                body.close();
            }
            body.close();
        }
        body.close();
        let mut start = i32::try_from(header.compute_size(header_version)? + body.frame.len())?.to_be_bytes().to_vec();
        header.encode(&mut start, header_version)?;
        let mut frame = Rope::from(start);
        frame.append(body.frame);
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::AbortedTransaction;
    use kafka_protocol::protocol::Message;

    use super::*;
    use crate::text;

    #[test]
    fn a_spliced_reply_is_what_the_protocol_crate_encodes_at_every_version() {
        let header = ResponseHeader::default().with_correlation_id(77);
        let shapes: [&[&[usize]]; 4] = [&[], &[&[]], &[&[0, 126, 127], &[20_000, 1]], &[&[3000; 130]]];
        for (version, shape) in
            (FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max).flat_map(|it| shapes.map(|shape| (it, shape)))
        {
            let response = FetchResponse::default().with_throttle_time_ms(5);
            let mut whole = response.clone();
            let mut spliced = FetchReply { response, topics: Vec::new() };
            for lengths in shape {
                let topic = FetchableTopicResponse::default().with_topic(text("t").into());
                let partitions = lengths.iter().enumerate().map(|(index, &length)| {
                    let aborted = (index % 2 == 1).then(|| vec![AbortedTransaction::default().with_first_offset(3)]);
                    let data = PartitionData::default().with_partition_index(index as i32);
                    (data.with_aborted_transactions(aborted), vec![index as u8; length])
                });
                let filled = partitions.clone().map(|(data, records)| data.with_records(Some(records.into())));
                whole.responses.push(topic.clone().with_partitions(filled.collect()));
                spliced.topics.push((topic, partitions.map(|(data, records)| (data, records.into())).collect()));
            }
            let frames = [spliced.into_frame(&header, version), whole.into_frame(&header, version)];
            let [spliced, whole] = frames.map(|frame| frame.unwrap().to_vec());
            assert!(spliced == whole, "version {version}, shape {shape:?}");
        }
    }
}
