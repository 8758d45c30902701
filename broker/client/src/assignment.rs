//! What the members of a classic consumer group tell each other, and the range assignor.
//!
//! Other clients wrote these bytes, so they are read by hand: the protocol crate allocates what a length claims.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

pub(crate) const CONSUMER_PROTOCOL: &str = "consumer";
pub(crate) const RANGE: &str = "range";
/// Later versions only add fields at the end.
const VERSION: i16 = 0;
const NO_USER_DATA: i32 = -1;
const NAME_BYTES_MAX: u16 = 249;

pub(crate) fn write_subscription(topic: &str) -> Bytes {
    write_list([topic].iter(), |out, topic| write_name(out, topic))
}

pub(crate) fn read_subscription(mut bytes: &[u8]) -> Option<BTreeSet<String>> {
    bytes.try_get_i16().ok()?;
    (0..bytes.try_get_i32().ok()?).map(|_| read_name(&mut bytes)).collect()
}

pub(crate) fn write(assignment: &BTreeMap<&str, &[i32]>) -> Bytes {
    write_list(assignment.iter(), |out, (topic, partitions)| {
        write_name(out, topic);
        out.put_i32(partitions.len() as i32);
        partitions.iter().for_each(|&partition| out.put_i32(partition));
    })
}

pub(crate) fn read(mut bytes: &[u8]) -> Option<Vec<Partition>> {
    let mut partitions = Vec::new();
    bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = read_name(&mut bytes)?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push((topic.clone(), bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

/// Gives each subscriber of a topic a range of its partitions. If they do not divide evenly, the first get one more.
pub(crate) fn by_range<'a, Member: Ord>(
    subscriptions: &'a BTreeMap<Member, BTreeSet<String>>,
    topics: &'a BTreeMap<&String, Vec<i32>>,
) -> BTreeMap<&'a Member, BTreeMap<&'a str, &'a [i32]>> {
    let mut assignments: BTreeMap<_, BTreeMap<_, _>> =
        subscriptions.keys().map(|member| (member, BTreeMap::new())).collect();
    for (&topic, partitions) in topics {
        let subscribers: Vec<_> = subscriptions.iter().filter(|(_, wanted)| wanted.contains(topic)).collect();
        let mut rest = partitions.as_slice();
        for (served, (member, _)) in subscribers.iter().enumerate() {
            let (range, later) = rest.split_at(rest.len().div_ceil(subscribers.len() - served));
            rest = later;
            assignments.entry(*member).or_default().insert(topic.as_str(), range);
        }
    }
    assignments
}

fn write_list<T>(items: impl ExactSizeIterator<Item = T>, mut write_item: impl FnMut(&mut Vec<u8>, T)) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    out.put_i32(items.len() as i32);
    items.for_each(|item| write_item(&mut out, item));
    out.put_i32(NO_USER_DATA);
    out.into()
}

fn write_name(out: &mut Vec<u8>, name: &str) {
    out.put_u16(name.len() as u16);
    out.put_slice(name.as_bytes());
}

fn read_name(bytes: &mut &[u8]) -> Option<String> {
    let length = bytes.try_get_u16().ok().filter(|length| *length <= NAME_BYTES_MAX)?;
    Some(str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?.to_owned())
}
