//! Entry points for fuzz targets. Each takes any bytes, and must return.

use sakia_state::proto::ScramMechanism;

use crate::security::sasl::messages;
use crate::security::sasl::scram::{self, ScramServer};
use crate::security::{ScramClient, parse_token};

/// Reads the bytes as every message of every SASL mechanism, and as a token.
pub fn sasl(bytes: &[u8]) {
    let _ = messages::plain(bytes);
    let _ = messages::bearer(bytes).map(|(_, token)| parse_token(token));
    let _ = str::from_utf8(bytes).map(parse_token);
    for (first, last) in [(bytes, b"c=biws,r=n,p=".as_slice()), (b"n,,n=user,r=n", bytes)] {
        if let Ok(first) = messages::client_first(first) {
            let verifier = scram::verifier(ScramMechanism::Sha256.into(), 4096, b"salt", &[0; 32]);
            let _ = ScramServer::new(&first, verifier, 0).0.finish(last);
        }
    }
    let _ = ScramClient::new(ScramMechanism::Sha256, "user", "nonce".into()).0.answer(bytes, "password");
}
