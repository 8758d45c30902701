//! Handshakes in memory, for what `openssl` will not make or do. `tests/e2e/test_certificates.py` has the rest.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConnection, Connection, Error, ServerConnection};

use crate::{Pem, Trust, client_config, identity, server_config};

struct Made {
    certificate: Pem,
    key: Pem,
}

fn pem(label: &str, der: &[u8]) -> Pem {
    use base64::prelude::{BASE64_STANDARD, Engine};
    Pem::inline("test", &format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", BASE64_STANDARD.encode(der)))
}

/// What a plain `openssl req -x509` makes.
fn plain(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(alternatives.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn self_signed(params: &CertificateParams) -> Made {
    let key = KeyPair::generate().unwrap();
    let certificate = pem("CERTIFICATE", params.self_signed(&key).unwrap().der());
    Made { certificate, key: pem("PRIVATE KEY", &key.serialize_der()) }
}

impl Made {
    fn identity(&self) -> CertifiedKey {
        identity(&self.certificate, &self.key).unwrap()
    }

    fn trust(&self) -> Trust {
        Trust::only(&self.certificate).unwrap()
    }
}

fn handshake(client: rustls::ClientConfig, server: rustls::ServerConfig, host: &'static str) -> Result<(), Error> {
    let mut from = Connection::from(ClientConnection::new(Arc::new(client), host.try_into().unwrap())?);
    let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
    while from.is_handshaking() || to.is_handshaking() {
        let mut sent = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut sent).unwrap();
        }
        let mut sent = sent.as_slice();
        while !sent.is_empty() {
            to.read_tls(&mut sent).unwrap();
            to.process_new_packets()?;
        }
        std::mem::swap(&mut from, &mut to);
    }
    Ok(())
}

fn as_server(shown: CertifiedKey, trust: Trust, host: &'static str) -> Result<(), Error> {
    handshake(client_config(trust, None).unwrap(), server_config(shown, None).unwrap(), host)
}

fn as_client(shown: CertifiedKey, trust: Trust) -> Result<(), Error> {
    let server = self_signed(&plain("host", &[]));
    let client = client_config(server.trust(), Some(shown)).unwrap();
    handshake(client, server_config(server.identity(), Some(trust)).unwrap(), "host")
}

/// The verdicts on a pinned certificate that a server shows, and that a client shows.
fn pinned(change: impl FnOnce(&mut CertificateParams)) -> [Result<(), Error>; 2] {
    let mut params = plain("host", &[]);
    change(&mut params);
    let made = self_signed(&params);
    [as_server(made.identity(), made.trust(), "host"), as_client(made.identity(), made.trust())]
}

#[test]
fn a_pinned_certificate_is_held_to_its_dates() {
    assert_eq!(pinned(|_| {}), [Ok(()), Ok(())]);
    for verdict in pinned(|params| params.not_after = date_time_ymd(2001, 1, 1)) {
        assert!(matches!(verdict, Err(Error::InvalidCertificate(CertificateError::ExpiredContext { .. }))));
    }
    for verdict in pinned(|params| params.not_before = date_time_ymd(3001, 1, 1)) {
        assert!(matches!(verdict, Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { .. }))));
    }
}

#[test]
fn a_pinned_certificate_is_held_to_its_purpose() {
    let wrong = || Err(CertificateError::InvalidPurpose.into());
    let only = |purpose| pinned(|params| params.extended_key_usages = vec![purpose]);
    assert_eq!(only(ExtendedKeyUsagePurpose::ServerAuth), [Ok(()), wrong()]);
    assert_eq!(only(ExtendedKeyUsagePurpose::ClientAuth), [wrong(), Ok(())]);
    assert_eq!(pinned(|params| params.key_usages = vec![KeyUsagePurpose::KeyCertSign]), [wrong(), wrong()]);
}

#[test]
fn a_pinned_certificate_is_worth_nothing_without_its_key() {
    let [real, other] = [(); 2].map(|()| self_signed(&plain("host", &[])));
    let stolen = || CertifiedKey::new(real.identity().cert, other.identity().key);
    assert_eq!(as_server(stolen(), real.trust(), "host"), Err(CertificateError::BadSignature.into()));
    assert_eq!(as_client(stolen(), real.trust()), Err(CertificateError::BadSignature.into()));

    // Nor does it help to send it along behind one's own.
    let behind = || CertifiedKey::new([other.identity().cert, real.identity().cert].concat(), other.identity().key);
    assert!(as_server(behind(), real.trust(), "host").is_err());
    assert!(as_server(behind(), real.trust().for_any_host(), "host").is_err());
    assert!(as_client(behind(), real.trust()).is_err());
}

#[test]
fn the_common_name_counts_where_no_alternative_name_says_otherwise() {
    for (common_name, alternatives, host, is_taken) in [
        ("Host", &[][..], "host", true),
        ("host", &[], "other", false),
        ("host", &[], "127.0.0.1", false),
        ("host", &["127.0.0.1"], "host", true),
        ("host", &["127.0.0.1"], "127.0.0.1", true),
        ("host", &["other"], "host", false),
        ("host", &["other"], "other", true),
        ("127.0.0.1", &[], "127.0.0.1", true),
        ("127.0.0.1", &["127.0.0.2"], "127.0.0.1", false),
        ("*.example.com", &[], "a.example.com", true),
        ("*.example.com", &[], "a.b.example.com", false),
        ("*.example.com", &[], "example.com", false),
        ("*.com", &[], "example.com", false),
        ("*.0.0.1", &[], "127.0.0.1", false),
    ] {
        let made = self_signed(&plain(common_name, alternatives));
        let verdict = as_server(made.identity(), made.trust(), host);
        assert_eq!(verdict.is_ok(), is_taken, "{common_name} {alternatives:?} at {host}: {verdict:?}");
        assert_eq!(as_server(made.identity(), made.trust().for_any_host(), host), Ok(()));
    }
}

#[test]
fn what_an_authority_issues_gets_none_of_that_leniency() {
    let authority = plain("authority", &[]);
    let authority_key = KeyPair::generate().unwrap();
    let trusted = pem("CERTIFICATE", authority.self_signed(&authority_key).unwrap().der());
    let issuer = Issuer::new(authority, authority_key);
    for (alternatives, is_ca, is_taken) in [(&["host"][..], false, true), (&["host"], true, false), (&[], false, false)]
    {
        let mut params = plain("host", alternatives);
        if !is_ca {
            params.is_ca = IsCa::ExplicitNoCa;
        }
        let key = KeyPair::generate().unwrap();
        let certificate = pem("CERTIFICATE", params.signed_by(&key, &issuer).unwrap().der());
        let made = Made { certificate, key: pem("PRIVATE KEY", &key.serialize_der()) };
        assert_eq!(as_server(made.identity(), Trust::only(&trusted).unwrap(), "host").is_ok(), is_taken);
        assert_eq!(as_server(made.identity(), made.trust(), "host"), Ok(()));
    }
}
