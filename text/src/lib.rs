//! Files as people save them, as text. This is the one place where a file's bytes become characters.
//!
//! A file is UTF-8, or what its byte-order mark says. The mark is dropped, and line ends are kept. Nothing is guessed
//! and nothing is replaced, as the text may be a password. An error never quotes the text.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let mut utf8 = Vec::new();
    reader(bytes)?.read_to_end(&mut utf8)?;
    let text = String::from_utf8(utf8).map_err(|_| refusal("it is neither UTF-8 nor UTF-16 with a byte-order mark"))?;
    // A file that has been converted twice has a second mark, which would become part of a password.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads and decodes all of `source`, unless it has more than `mebibytes_max`.
pub fn read(source: impl Read, mebibytes_max: usize) -> io::Result<String> {
    let bytes_max = mebibytes_max << 20;
    let mut bytes = Vec::new();
    source.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over {mebibytes_max} MiB")));
    }
    decode(&bytes)
}

/// Decodes a stream. UTF-8 passes as it is, so whoever parses it must refuse what is invalid.
pub fn reader(mut source: impl BufRead) -> io::Result<impl BufRead> {
    // UTF-16's mark begins with a byte that UTF-8 never has.
    let is_utf16 = source.fill_buf()?.first().is_some_and(|byte| *byte >= 0xfe);
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    // With a buffer to fill, the library gives whole characters.
    Ok(BufReader::new(Strict { decoded, is_utf16 }))
}

/// Refuses what the library lets through.
struct Strict<R> {
    decoded: DecodeReaderBytes<R, Vec<u8>>,
    is_utf16: bool,
}

impl<R: Read> Read for Strict<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoded.read(buffer)?;
        let utf8 = &buffer[..length];
        // UTF-16 with no mark is often valid UTF-8, in which every other byte is a control character.
        if utf8.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace()) {
            return Err(refusal(
                "it has control characters, so it is UTF-16 without a byte-order mark, or is not text",
            ));
        }
        // The library puts U+FFFD in place of what is invalid in UTF-16.
        if self.is_utf16 && utf8.windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes()) {
            return Err(refusal("it begins as UTF-16 does, but is not valid UTF-16"));
        }
        Ok(length)
    }
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{cause}; save it as UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::{decode, read};

    #[test]
    fn a_second_mark_is_dropped_too() {
        assert_eq!(decode("\u{feff}\u{feff}pw".as_bytes()).unwrap(), "pw");
    }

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

    #[test]
    fn an_endless_source_is_refused() {
        assert_eq!(read(std::io::repeat(b'a'), 1).unwrap_err().to_string(), "it is over 1 MiB");
    }
}
