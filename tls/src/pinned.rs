//! A certificate that is itself named as trusted, such as one from a plain `openssl req -x509`.
//!
//! As in Java and OpenSSL, it needs no issuer and may say that it is an authority. Its dates, its purpose and the
//! host's name still count, and the handshake still proves its key.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Role {
    Server,
    Client,
}

pub(crate) fn check(der: &CertificateDer<'_>, role: Role, time: UnixTime) -> Result<(), Error> {
    // This refuses old versions, and critical extensions that are unknown.
    ParsedCertificate::try_from(der)?;
    let (_, certificate) = X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let unix = |at: ASN1Time| UnixTime::since_unix_epoch(Duration::from_secs(at.timestamp().try_into().unwrap_or(0)));
    let not_before = unix(certificate.validity().not_before);
    let not_after = unix(certificate.validity().not_after);
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before }.into());
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after }.into());
    }
    let usage = certificate.key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let may_sign = usage.is_none_or(|usage| usage.value.digital_signature());
    let has_role = purposes.is_none_or(|purposes| match role {
        Role::Server => purposes.value.server_auth,
        Role::Client => purposes.value.client_auth,
    });
    if may_sign && has_role { Ok(()) } else { Err(CertificateError::InvalidPurpose.into()) }
}

/// Whether the common name is the host's. It counts only where no alternative name says otherwise.
pub(crate) fn has_common_name(der: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let Ok((_, certificate)) = X509Certificate::from_der(der) else { return false };
    let Ok(alternatives) = certificate.subject_alternative_name() else { return false };
    let is_address = matches!(host, ServerName::IpAddress(_));
    let is_overruled = alternatives.iter().flat_map(|it| &it.value.general_names).any(|name| match name {
        GeneralName::DNSName(_) => true,
        GeneralName::IPAddress(_) => is_address,
        _ => false,
    });
    let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    let host = host.to_str();
    let matches = |name: &str| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => !is_address && domain.contains('.') && domain.eq_ignore_ascii_case(parent),
        _ => name.eq_ignore_ascii_case(&host),
    };
    !is_overruled && name.is_some_and(matches)
}
