//! Holds the table of shapes to the protocol crate, at every version of every message.

mod limits;
mod writer;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use writer::{Manner, Writer};

/// Has the crate decode a message from the front of the bytes, and encode it again.
pub(super) type Recode = fn(&mut Bytes, i16) -> Result<Vec<u8>, String>;

pub(super) fn recode<M: Decodable + Encodable>(bytes: &mut Bytes, version: i16) -> Result<Vec<u8>, String> {
    let message = M::decode(bytes, version).map_err(|error| error.to_string())?;
    let mut encoded = Vec::new();
    message.encode(&mut encoded, version).map_err(|error| format!("cannot encode: {error}"))?;
    Ok(encoded)
}

/// One version of a request or of an embedded payload.
struct Subject {
    api_key: Option<i16>,
    version: i16,
    fields: &'static [Field],
    recode: Recode,
    walk: fn(&[u8]) -> Result<Walker<'_>, Malformed>,
}

fn subjects() -> Vec<Subject> {
    let mut subjects = Vec::new();
    for api in shapes::apis().filter(|api| api.key < crate::FIRST_OWN_KEY) {
        let api_key = Some(api.key);
        let fields = api.fields;
        let recode = api.recode;
        subjects.extend(api.versions.clone().map(|version| Subject {
            api_key,
            version,
            fields,
            recode,
            walk: walk_request,
        }));
    }
    subjects.extend((0..=ConsumerProtocolSubscription::VERSIONS.max).map(|version| Subject {
        api_key: None,
        version,
        fields: shapes::SUBSCRIPTION,
        recode: recode::<ConsumerProtocolSubscription>,
        walk: |bytes| walk_embedded::<ConsumerProtocolSubscription>(bytes, shapes::SUBSCRIPTION),
    }));
    subjects.extend((0..=ConsumerProtocolAssignment::VERSIONS.max).map(|version| Subject {
        api_key: None,
        version,
        fields: shapes::ASSIGNMENT,
        recode: recode::<ConsumerProtocolAssignment>,
        walk: |bytes| walk_embedded::<ConsumerProtocolAssignment>(bytes, shapes::ASSIGNMENT),
    }));
    subjects
}

impl Subject {
    fn name(&self) -> String {
        format!("{:?} version {}", self.api_key.map(ApiKey::try_from), self.version)
    }

    /// The bytes that say which message follows.
    fn prefix(&self) -> Vec<u8> {
        self.api_key.into_iter().chain([self.version]).flat_map(i16::to_be_bytes).collect()
    }

    fn write(&self, manner: Manner, rng: &mut TestRng) -> Vec<u8> {
        let mut writer = Writer { out: self.prefix(), version: self.version, flexible: false, manner, rng };
        if let Some(api_key) = self.api_key {
            writer.fields(shapes::HEADER);
            writer.flexible = is_flexible(api_key, self.version);
            writer.fields(&[]);
        }
        writer.fields(self.fields);
        writer.out
    }

    /// What the crate makes of `message`, and how many bytes it leaves unread.
    fn through_the_crate(&self, message: &[u8]) -> Result<(Vec<u8>, usize), String> {
        let mut bytes = Bytes::copy_from_slice(message);
        let mut encoded = Vec::new();
        if self.api_key.is_some() {
            let header: RequestHeader = decode_request_header_from_buffer(&mut bytes).map_err(|e| e.to_string())?;
            kafka_protocol::protocol::encode_request_header_into_buffer(&mut encoded, &header).unwrap();
        } else {
            encoded.put(bytes.split_to(2));
        }
        encoded.extend((self.recode)(&mut bytes, self.version)?);
        Ok((encoded, bytes.len()))
    }

    /// If the guard passes `message`, the crate must stop on the same byte or refuse a value. Had it believed a length
    /// that the guard did not count, it would end elsewhere or run out of bytes. Returns whether the guard passed it.
    fn assert_in_step(&self, message: &[u8]) -> bool {
        const REFUSED_VALUES: [&str; 4] = ["negative (-1)", "utf-8", "is not valid for version", "cannot encode"];
        let Ok(walker) = (self.walk)(message) else { return false };
        match self.through_the_crate(message) {
            Ok((_, unread)) => assert_eq!(unread, walker.rest.len(), "{}: {message:02x?}", self.name()),
            Err(error) => assert!(
                REFUSED_VALUES.iter().any(|text| error.contains(text)),
                "{}: {error}: {message:02x?}",
                self.name()
            ),
        }
        true
    }
}

fn seeded() -> TestRng {
    TestRng::from_seed(RngAlgorithm::XorShift, b"a seed for guard")
}

#[test]
fn what_a_shape_describes_passes_and_the_crate_writes_it_back_unchanged() {
    let mut rng = seeded();
    for subject in subjects() {
        for _ in 0..40 {
            let message = subject.write(Manner::Canonical, &mut rng);
            assert_eq!((subject.walk)(&message).map(|walker| walker.rest.len()), Ok(0), "{}", subject.name());
            assert_eq!(subject.through_the_crate(&message), Ok((message, 0)), "{}", subject.name());
        }
    }
}

#[test]
fn a_reply_that_its_shape_describes_passes_and_the_crate_writes_it_back_unchanged() {
    let rng = &mut seeded();
    for (api, version) in shapes::REPLIES.iter().flat_map(|api| api.versions.clone().map(move |it| (api, it))) {
        for _ in 0..40 {
            let flexible = is_flexible(api.key, version);
            let mut writer = Writer { out: Vec::new(), version, flexible, manner: Manner::Canonical, rng };
            writer.fields(&shapes::HEADER[..1]);
            let header_bytes = writer.out.len();
            writer.fields(api.fields);
            let (frame, name) = (Bytes::from(writer.out), (api.key, version));
            assert_eq!(walk_reply(api.key, version, &frame).map(|walker| walker.rest.len()), Ok(0), "{name:?}");
            assert_eq!(
                (api.recode)(&mut frame.slice(header_bytes..), version).unwrap(),
                frame[header_bytes..],
                "{name:?}"
            );
            assert!(check_reply(api.key, version, &frame[..frame.len() - 1]).is_err(), "{name:?}");
        }
    }
}

#[test]
fn nulls_and_unlisted_tags_pass_and_keep_the_crate_in_step() {
    let mut rng = seeded();
    for subject in subjects() {
        for _ in 0..100 {
            assert!(subject.assert_in_step(&subject.write(Manner::Loose, &mut rng)), "{}", subject.name());
        }
    }
}

#[test]
fn a_mutated_message_is_refused_or_keeps_the_crate_in_step() {
    const HUGE_LENGTHS: [&[u8]; 3] = [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0x80; 5]];
    let mut rng = seeded();
    for subject in subjects() {
        let mut passed = 0;
        let mut refused = 0;
        for _ in 0..400 {
            let mut message = subject.write(Manner::Canonical, &mut rng);
            for _ in 0..rng.random_range(1..=2) {
                let at = rng.random_range(subject.prefix().len()..message.len());
                match rng.random_range(0..5) {
                    0 => message[at] = rng.random(),
                    1 => message[at] = rng.random_range(0..4),
                    2 => message.insert(at, rng.random_range(0..4)),
                    3 => drop(message.remove(at)),
                    _ => drop(message.splice(at..=at, HUGE_LENGTHS[rng.random_range(0..3)].iter().copied())),
                }
            }
            *if subject.assert_in_step(&message) { &mut passed } else { &mut refused } += 1;
        }
        assert!(passed > 0 && refused > 0, "{}: {passed} passed and {refused} were refused", subject.name());
    }
}

#[test]
fn a_message_cut_anywhere_is_refused() {
    let mut rng = seeded();
    for subject in subjects() {
        let message = subject.write(Manner::Canonical, &mut rng);
        for length in 0..message.len() {
            let error = (subject.walk)(&message[..length]).err();
            assert!(matches!(error, Some(Malformed::CutShort { .. })), "{} at {length}: {error:?}", subject.name());
        }
    }
}
