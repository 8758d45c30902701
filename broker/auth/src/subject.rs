//! A certificate's subject as Kafka names it: RFC 2253, in Java's spelling.

use sakia_state::security::{PRINCIPAL_BYTES_MAX, USER_PREFIX};
use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn name_in(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.subject().iter_rdn() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(",")).filter(|name| (1..=PRINCIPAL_BYTES_MAX - USER_PREFIX.len()).contains(&name.len()))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let id = attribute.attr_type().to_id_string();
    let value = attribute.attr_value();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == id).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::T61String => str::from_utf8(value.data).ok(),
        _ => None,
    };
    if let Some((keyword, text)) = keyword.zip(text) {
        return Some(format!("{keyword}={}", escaped(text)));
    }
    Some(format!("{}=#{}", keyword.unwrap_or(&id), hex::encode(value.to_der_vec().ok()?)))
}

/// So that no value can pass for several attributes.
fn escaped(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => escaped.push_str("\\00"),
            c if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}
