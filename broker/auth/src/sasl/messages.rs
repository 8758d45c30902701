//! What clients send in PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628). No error repeats any of it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

type Parsed<T> = Result<T, &'static str>;

const NONCE_BYTES_MAX: usize = 512;
pub(crate) const TOKEN_EXTENSION: &str = "tokenauth=true";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ClientFirst<'a> {
    /// The GS2 header, which the last message repeats.
    pub header: &'a str,
    /// All that follows it, which the proof covers.
    pub bare: &'a str,
    pub user: String,
    pub nonce: &'a str,
    /// `user` is the id of a delegation token.
    pub is_token: bool,
}

pub(crate) struct ClientFinal<'a> {
    pub header: Vec<u8>,
    pub nonce: &'a str,
    pub without_proof: &'a str,
    pub proof: Vec<u8>,
}

/// The user and the password.
pub(crate) fn plain(message: &[u8]) -> Parsed<(&str, &str)> {
    let mut parts = text(message)?.split('\0');
    let (Some(acting_as), Some(user), Some(password), None) = (parts.next(), parts.next(), parts.next(), parts.next())
    else {
        return Err("a PLAIN message has three parts, with NUL between them");
    };
    if user.is_empty() || password.is_empty() {
        return Err("the user name or the password is empty");
    }
    same_user(Some(acting_as).filter(|name| !name.is_empty()), user)?;
    Ok((user, password))
}

pub(crate) fn client_first(message: &[u8]) -> Parsed<ClientFirst<'_>> {
    const FORM: &str = "SCRAM's first message lacks its user or its nonce";
    let message = text(message)?;
    let (acting_as, bare) = gs2_header(message)?;
    let mut attributes = bare.split(',');
    let user = sasl_name(attributes.next().and_then(|it| it.strip_prefix("n=")).ok_or(FORM)?)?;
    let nonce = attributes.next().and_then(|it| it.strip_prefix("r=")).ok_or(FORM)?;
    if !(1..=NONCE_BYTES_MAX).contains(&nonce.len()) || !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("a SCRAM nonce is 1 to 512 printable characters");
    }
    let is_token = attributes.any(|extension| extension.eq_ignore_ascii_case(TOKEN_EXTENSION));
    same_user(acting_as.as_deref(), &user)?;
    Ok(ClientFirst { header: &message[..message.len() - bare.len()], bare, user, nonce, is_token })
}

pub(crate) fn client_final(message: &[u8]) -> Parsed<ClientFinal<'_>> {
    const FORM: &str = "SCRAM's last message lacks its channel binding, its nonce or its proof";
    let (without_proof, proof) = text(message)?.rsplit_once(",p=").ok_or(FORM)?;
    let mut attributes = without_proof.split(',');
    let mut next = |key| attributes.next().and_then(|it| it.strip_prefix(key)).ok_or(FORM);
    let header = next("c=")?;
    let nonce = next("r=")?;
    let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| "SCRAM's last message has bad base64");
    Ok(ClientFinal { header: decode(header)?, nonce, without_proof, proof: decode(proof)? })
}

/// The user that the client wants to act as, if it says, and the token. Extensions are ignored.
pub(crate) fn bearer(message: &[u8]) -> Parsed<(Option<String>, &str)> {
    const FORM: &str = "an OAUTHBEARER message has one auth=Bearer TOKEN between its separators";
    let (acting_as, rest) = gs2_header(text(message)?)?;
    let pairs = rest.strip_prefix('\x01').and_then(|rest| rest.strip_suffix("\x01\x01")).ok_or(FORM)?;
    let mut values = pairs.split('\x01').filter_map(|pair| pair.strip_prefix("auth="));
    match (values.next().and_then(|value| value.split_once(' ')), values.next()) {
        (Some((scheme, token)), None) if scheme.eq_ignore_ascii_case("bearer") => Ok((acting_as, token.trim())),
        _ => Err(FORM),
    }
}

pub(crate) fn same_user(acting_as: Option<&str>, user: &str) -> Parsed<()> {
    if acting_as.is_none_or(|name| name == user) { Ok(()) } else { Err("a user cannot act as another") }
}

fn text(message: &[u8]) -> Parsed<&str> {
    str::from_utf8(message).map_err(|_| "the SASL message is not UTF-8")
}

/// The user to act as, and the rest of the message.
fn gs2_header(message: &str) -> Parsed<(Option<String>, &str)> {
    const FORM: &str = "the SASL message lacks its header, or asks for channel binding";
    let rest = message.strip_prefix("n,").or_else(|| message.strip_prefix("y,")).ok_or(FORM)?;
    match rest.split_once(',').ok_or(FORM)? {
        ("", rest) => Ok((None, rest)),
        (name, rest) => Ok((Some(sasl_name(name.strip_prefix("a=").ok_or(FORM)?)?), rest)),
    }
}

fn sasl_name(escaped: &str) -> Parsed<String> {
    const FORM: &str = "a user name is not empty, and has =2C for a comma and =3D for an equals sign";
    let mut pieces = escaped.split('=');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_at_checked(2) {
            Some(("2C", rest)) => name.extend([",", rest]),
            Some(("3D", rest)) => name.extend(["=", rest]),
            _ => return Err(FORM),
        }
    }
    if name.is_empty() { Err(FORM) } else { Ok(name) }
}
