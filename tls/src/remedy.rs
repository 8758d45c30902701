//! What to do about a failed handshake.

use std::error::Error as StdError;
use std::io;

use rustls::{AlertDescription, CertificateError, Error};

pub(crate) const REISSUE: &str = "reissue it as version 3 with basicConstraints=CA:FALSE";
pub(crate) const VERSION_1: &str = "it is a version 1 certificate, as `openssl x509 -req` makes without -extfile";
const KEYS: &str = "RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519";

/// The remedy, if TLS is among the causes of `error`. `trusted_in` is the setting that says whom this side trusts.
pub fn remedy(error: &(dyn StdError + 'static), trusted_in: &str) -> Option<String> {
    // An I/O error does not count what it wraps as its source.
    let mut causes = std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn StdError + 'static)),
        None => error.source(),
    });
    let error = causes.find_map(|cause| cause.downcast_ref::<Error>())?;
    let fault = match error {
        Error::InvalidCertificate(fault) => fault,
        Error::PeerIncompatible(_) | Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            return Some(format!("the other side must speak TLS 1.2 or 1.3, and each side's key must be {KEYS}"));
        }
        _ => return None,
    };
    Some(match fault {
        _ if is_version_1(error) => format!("{VERSION_1}; {REISSUE}"),
        _ if is_about(error, "CaUsedAsEndEntity") => {
            format!(
                "it is an authority's certificate (CA:TRUE); add that very certificate to {trusted_in}, or {REISSUE}"
            )
        }
        CertificateError::UnknownIssuer => format!("add the certificate, or its authority's, to {trusted_in}"),
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "use a name that the certificate has, or reissue it with this one, as in \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
                .to_owned()
        }
        CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. } => {
            "renew the certificate, or set this machine's clock".to_owned()
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "reissue it with keyUsage=digitalSignature and extendedKeyUsage=serverAuth,clientAuth".to_owned()
        }
        CertificateError::BadSignature => {
            format!("check that {trusted_in} has the current certificate of that name, and that every key is {KEYS}")
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "reissue it with SHA-256, SHA-384 or SHA-512 (for PSS, with rsa_pss_saltlen:digest), and with keys that are \
             {KEYS}"
        ),
        _ => REISSUE.to_owned(),
    })
}

pub(crate) fn is_version_1(error: &Error) -> bool {
    is_about(error, "UnsupportedCertVersion")
}

/// rustls passes on some of webpki's errors with no type of its own.
fn is_about(error: &Error, name: &str) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other)) if format!("{other:?}").contains(name))
}
