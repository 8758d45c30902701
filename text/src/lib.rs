//! Files as people save them, as text. This is the one place where a file's bytes become characters.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Decodes UTF-8, or the encoding that a byte-order mark names. The mark is dropped, and line ends are kept.
///
/// Nothing is guessed and nothing is replaced, as the text may be a password. An error never quotes the text.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let mut utf8 = Vec::new();
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes).read_to_end(&mut utf8)?;
    let refuse = |cause| io::Error::new(io::ErrorKind::InvalidData, format!("{cause}; save it as UTF-8"));

    // UTF-16 with no mark is often valid UTF-8, in which every other byte is a control character.
    if utf8.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace()) {
        return Err(refuse("it has control characters, so it is UTF-16 without a byte-order mark, or is not text"));
    }
    let text = String::from_utf8(utf8).map_err(|_| refuse("it is neither UTF-8 nor UTF-16 with a byte-order mark"))?;
    // The library passes UTF-8 through, but puts U+FFFD in place of what is invalid in UTF-16.
    if text.contains(char::REPLACEMENT_CHARACTER) && !bytes.ends_with(text.as_bytes()) {
        return Err(refuse("it has the byte-order mark of UTF-16, but is not valid UTF-16"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::decode;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect())
    }

    #[test]
    fn a_mark_names_the_encoding_and_is_dropped() {
        for text in ["", "a", "pä ss\t🔑\r\nline\rline\n"] {
            let marked = format!("\u{feff}{text}");
            let [little, big] = utf16(&marked);
            for saved in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(saved).unwrap(), text, "{saved:?}");
            }
        }
    }

    #[test]
    fn utf16_without_a_mark_is_refused_with_its_cause() {
        for saved in ["secret", "pä ss\r\n", "пароль"].into_iter().flat_map(utf16) {
            let error = decode(&saved).unwrap_err().to_string();
            assert!(error.contains("UTF-16 without a byte-order mark"), "{error}");
        }
    }

    #[test]
    fn invalid_bytes_are_refused_and_never_replaced() {
        let latin1 = b"p\xe4ss".as_slice();
        let marked_latin1 = b"\xef\xbb\xbfp\xe4ss";
        let lone_surrogate = b"\xff\xfea\0\x00\xd8b\0";
        let half_a_unit = b"\xff\xfea\0b";
        for saved in [latin1, marked_latin1, lone_surrogate, half_a_unit] {
            assert!(decode(saved).unwrap_err().to_string().ends_with("save it as UTF-8"), "{saved:?}");
        }
        assert_eq!(decode("a\u{fffd}".as_bytes()).unwrap(), "a\u{fffd}");
    }
}
