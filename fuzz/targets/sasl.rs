//! The messages of PLAIN, SCRAM with and without a delegation token, and OAUTHBEARER. What is accepted must account for
//! the bytes that were sent.
#![no_main]

// By its path, since `sakia-auth` would bring TLS and an HTTP client into this build.
#[path = "../../broker/auth/src/sasl/messages.rs"]
mod messages;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok((user, password)) = messages::plain(data) {
        assert!(!user.is_empty() && !password.is_empty());
        assert!(data.ends_with(format!("\0{user}\0{password}").as_bytes()));
    }
    if let Ok(first) = messages::client_first(data) {
        assert_eq!([first.header, first.bare].concat().as_bytes(), data);
        let name = first.user.replace('=', "=3D").replace(',', "=2C");
        assert!(first.bare.starts_with(&format!("n={name},r={}", first.nonce)));
        let mut extensions = first.bare.split(',').skip(2);
        assert_eq!(first.is_token, extensions.any(|it| it.eq_ignore_ascii_case("tokenauth=true")));
    }
    if let Ok(last) = messages::client_final(data) {
        assert!(data.starts_with(format!("{},p=", last.without_proof).as_bytes()));
        assert!(last.without_proof.contains(&format!(",r={}", last.nonce)));
        assert!(last.header.len() + last.proof.len() < data.len());
    }
    if let Ok((acting_as, token)) = messages::bearer(data) {
        assert!(acting_as.is_none_or(|name| !name.is_empty()) && !token.contains('\x01'));
    }
});
