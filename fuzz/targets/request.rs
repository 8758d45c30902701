//! The pre-check of a request, and then the decoding of whatever it passed.
#![no_main]

use bytes::Bytes;
use sakia_protocol::guard;
use sakia_protocol::messages::{
    ApiKey, ConsumerProtocolAssignment, ConsumerProtocolSubscription, RequestHeader, RequestKind,
};
use sakia_protocol::protocol::Decodable;

/// The decoder may refuse a value. Any other failure means that it believed a length which the guard did not check.
fn assert_in_step<T>(decoded: Result<T, impl std::fmt::Display>) -> Option<T> {
    const REFUSED_VALUES: [&str; 3] = ["negative (-1)", "utf-8", "is not valid for version"];
    let error = |error: String| assert!(REFUSED_VALUES.iter().any(|text| error.contains(text)), "{error}");
    decoded.map_err(|reason| error(format!("{reason:#}"))).ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut bytes = Bytes::copy_from_slice(data);
    if let Ok(version) = guard::check_subscription(data) {
        assert_in_step(ConsumerProtocolSubscription::decode(&mut bytes.slice(2..), version));
    }
    if let Ok(version) = guard::check_assignment(data) {
        assert_in_step(ConsumerProtocolAssignment::decode(&mut bytes.slice(2..), version));
    }
    if guard::check(data).is_ok() {
        let key = ApiKey::try_from(i16::from_be_bytes([data[0], data[1]])).unwrap();
        let version = i16::from_be_bytes([data[2], data[3]]);
        if assert_in_step(RequestHeader::decode(&mut bytes, key.request_header_version(version))).is_some() {
            assert_in_step(RequestKind::decode(key, &mut bytes, version));
        }
    }
});
