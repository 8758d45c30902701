//! The limit on elements, and frames that are known to harm the protocol crate.

use kafka_protocol::messages::*;

use super::writer::put_varint;
use super::*;
use crate::guard::walker::TAGGED_FIELD_ELEMENTS;

/// A frame with a null client id. `rest` begins with the header's tagged fields, if the version has them.
fn frame(api_key: ApiKey, version: i16, rest: &[u8]) -> Vec<u8> {
    [&(api_key as i16).to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff], rest].concat()
}

#[test]
fn four_bytes_cannot_ask_for_two_billion_topics() {
    let frame = frame(ApiKey::Metadata, 0, &i32::MAX.to_be_bytes());
    assert_eq!(check(&frame), Err(Malformed::CutShort { field: "topics" }));
}

#[test]
fn an_api_or_version_with_no_shape_is_refused() {
    for (api_key, version) in [(0, 2), (0, -1), (18, 5), (22, 6), (ApiKey::Vote as i16, 0), (-1, 0), (9999, 0)] {
        let frame = [&i16::to_be_bytes(api_key)[..], &i16::to_be_bytes(version), &[0; 64]].concat();
        assert_eq!(check(&frame), Err(Malformed::Unsupported { api_key, version }));
        assert!(!has_shape(api_key, &(version..=version)));
    }
    assert!(shapes::apis().all(|api| has_shape(api.key, &api.versions)));
}

#[test]
fn bytes_after_the_body_are_ignored() {
    assert_eq!(check(&frame(ApiKey::Metadata, 1, &[0xff; 7])), Ok(()));
}

#[test]
fn elements_are_counted_across_all_arrays() {
    let two_topics = |second: usize| {
        let mut body = 2_i32.to_be_bytes().to_vec();
        for partitions in [ELEMENTS_MAX / 2, second] {
            body.put_i16(0);
            body.put_i32(partitions as i32);
            body.put_bytes(0, 4 * partitions);
        }
        check(&frame(ApiKey::DescribeLogDirs, 1, &body))
    };
    assert_eq!(two_topics(ELEMENTS_MAX / 2 - 2), Ok(()));
    assert_eq!(two_topics(ELEMENTS_MAX / 2 - 1), Err(Malformed::TooManyElements { field: "partitions" }));
}

#[test]
fn tagged_fields_in_the_header_count_as_elements() {
    let with_tags = |count: usize| {
        let mut rest = Vec::new();
        put_varint(&mut rest, count);
        for tag in 0..count {
            put_varint(&mut rest, tag);
            rest.push(0);
        }
        rest.extend([1, 1, 0]);
        check(&frame(ApiKey::ApiVersions, 3, &rest))
    };
    assert_eq!(with_tags(ELEMENTS_MAX / TAGGED_FIELD_ELEMENTS), Ok(()));
    assert!(matches!(with_tags(ELEMENTS_MAX / TAGGED_FIELD_ELEMENTS + 1), Err(Malformed::TooManyElements { .. })));
}

#[test]
fn a_known_tagged_field_must_fill_its_stated_size() {
    // An empty Fetch, and then tag 0, which is the cluster id.
    let fetch = |tagged: &[u8]| check(&frame(ApiKey::Fetch, 12, &[&[0; 26][..], &[1, 1, 1, 1, 0], tagged].concat()));
    assert_eq!(fetch(&[2, 2, b'x']), Ok(()));
    assert_eq!(fetch(&[3, 2, b'x', 0]), Err(Malformed::BadEncoding { field: "cluster_id" }));
    assert_eq!(fetch(&[1, 2, b'x']), Err(Malformed::CutShort { field: "cluster_id" }));
}

#[test]
fn an_embedded_payload_of_a_newer_version_is_read_as_the_newest_known() {
    let payload = |version: i16| [&version.to_be_bytes()[..], &[0; 30]].concat();
    for check in [check_subscription, check_assignment] {
        assert_eq!(check(&payload(1)), Ok(1));
        assert_eq!(check(&payload(99)), Ok(3));
        assert_eq!(check(&payload(-1)), Err(Malformed::BadEncoding { field: "version" }));
        assert_eq!(check(&[0, 0, 0x7f, 0xff, 0xff, 0xff]), Err(Malformed::CutShort { field: "topics" }));
    }
}

#[test]
fn the_widest_elements_fit_the_stated_128_bytes() {
    let sizes = [
        size_of::<add_partitions_to_txn_request::AddPartitionsToTxnTransaction>(),
        size_of::<alter_user_scram_credentials_request::ScramCredentialUpsertion>(),
        size_of::<create_acls_request::AclCreation>(),
        size_of::<create_topics_request::CreatableTopic>(),
        size_of::<delete_acls_request::DeleteAclsFilter>(),
        size_of::<fetch_request::FetchTopic>(),
        size_of::<leave_group_request::MemberIdentity>(),
        size_of::<offset_fetch_request::OffsetFetchRequestGroup>(),
    ];
    assert!(sizes.iter().all(|size| *size <= 128), "{sizes:?}");
}
