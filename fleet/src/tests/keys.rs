use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::key;
use crate::bus::Endpoint;
use crate::keys::{Parsed, clip, escape, is_chunk, parse, salted_origin};
use crate::registry;

#[test]
fn keys_follow_the_conventions_examples() {
    assert_eq!(salted_origin("b642b4217b34b1e8d3bd915fc65c4452\n", "example-salt-v1"), "h-20609002f7b6");
    for (value, chunk) in [
        ("ETH0", "x-_x45_x54_x480"),
        ("orders.v1_a-b", "orders.v1_a-b"),
        ("x-ray", "x-x-ray"),
        ("a.b.", "x-a.b_x2e"),
        ("_a/*", "x-_x5fa_x2f_x2a"),
    ] {
        assert_eq!(escape(value), chunk);
    }
}

#[test]
fn no_two_short_names_share_a_chunk() {
    let mut names = BTreeSet::from([String::new()]);
    for _ in 0..5 {
        names.extend(names.clone().iter().flat_map(|name| "x-_.2dA".chars().map(move |c| format!("{name}{c}"))));
    }
    let chunks: BTreeSet<_> = names.iter().map(|name| escape(name)).filter(|chunk| is_chunk(chunk)).collect();
    assert_eq!(chunks.len(), names.len());
}

#[test]
fn only_sakias_own_keys_are_held_to_its_rules() {
    assert_eq!(parse("", "v1/h-0123456789ab/state/other-app/Anything"), Parsed::Foreign);
    assert_eq!(parse("acme", &format!("acme2/{}", key("state", 1, "health"))), Parsed::Foreign);
    assert!(matches!(parse("acme", &format!("acme/{}", key("state", 1, "health"))), Parsed::Ours { .. }));
    for junk in ["v1/a", "v1/host/state/sakia-1/health", &key("state", 0, "health"), &key("other", 1, "health")] {
        assert!(matches!(parse("", junk), Parsed::Malformed(_)), "{junk}");
    }
}

#[test]
fn an_endpoint_cannot_carry_settings() {
    for text in ["tcp/[::1]:7447", "tls/broker-1.example.com:7447"] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
    }
    for text in ["tls/a:1#listen_private_key_base64=abc", "tcp/a?k=v:1", "udp/a:1", "tcp://a:1", "tcp/a"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
}

#[test]
fn the_manual_lists_every_key() {
    let manual = include_str!("../../../docs/fleet.md");
    let registry = registry::introspect();
    let registry: toml::Table = registry.parse().unwrap();
    for row in ["subject", "procedure"].iter().flat_map(|kind| registry[*kind].as_array().unwrap()) {
        assert!(manual.contains(&format!("<producer>/{}`", row["path"].as_str().unwrap())), "{row}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_name_is_one_short_chunk(name in proptest::collection::vec(any::<char>(), 0..400)) {
        let name = String::from_iter(name);
        let path = registry::GROUP.path_for(&clip(&name));
        let full = key("telemetry", 1, &path);
        let is_ours = matches!(parse("", &full), Parsed::Ours { .. });
        prop_assert!(is_ours && path.split('/').count() == 2 && path.len() < 1100);
        prop_assert_ne!(clip(&name), clip(&format!("{name}!")));
        prop_assert_eq!(clip(&clip(&name)), clip(&name));
    }
}
