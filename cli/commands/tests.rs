use std::io::Cursor;

use sakia_client::Start;
use sakia_records::{BatchBuilder, Codec, NewRecord, RecordHeader};

use super::arguments::start;
use super::consume::{Decoded, write_json, write_plain};
use super::lines;
use super::produce::split_key;

fn read_lines(input: &[u8], line_bytes_max: usize) -> (Vec<Vec<u8>>, Option<String>) {
    let mut chunks = lines::read(Cursor::new(input.to_vec()), line_bytes_max);
    let mut found = Vec::new();
    while let Some(chunk) = chunks.blocking_recv() {
        match chunk {
            Ok(chunk) => found.extend(lines::split(&chunk).map(<[u8]>::to_vec)),
            Err(error) => return (found, Some(error.to_string())),
        }
    }
    (found, None)
}

#[test]
fn lines_keep_every_byte_but_their_lf() {
    let mut expected = vec![b"\xef\xbb\xbfa\r".to_vec(), Vec::new(), b"\xff\0".to_vec()];
    expected.extend((0..600).map(|length| vec![b'x'; length]));
    expected.push(vec![b'y'; 200_000]);
    let unended = expected.join(&b'\n');
    assert!(read_lines(&unended, 200_000) == (expected.clone(), None));
    assert!(read_lines(&[&unended[..], b"\n"].concat(), 200_000) == (expected.clone(), None));
    assert_eq!(read_lines(b"", 1), (vec![], None));
    assert_eq!(read_lines(b"\n", 1), (vec![vec![]], None));

    let (before, error) = read_lines(&unended, 199_999);
    assert!(before == expected[..expected.len() - 1] && error.unwrap().contains("longer"));
}

#[test]
fn a_key_ends_at_the_first_separator() {
    assert_eq!(split_key(b"a::b::c", b"::"), Some((&b"a"[..], &b"b::c"[..])));
    assert_eq!(split_key(b"a:", b"::"), None);
}

#[test]
fn every_form_of_start_is_read() {
    assert_eq!(start("Beginning"), Ok(Start::Beginning));
    assert_eq!(start("15"), Ok(Start::Offset(15)));
    assert_eq!(start("1970-01-02"), Ok(Start::TimeMs(86_400_000)));
    assert_eq!(start("1970-01-01T00:00:01.5Z"), Ok(Start::TimeMs(1500)));
    assert_eq!(start("1970-01-01T02:00:01.5+02:00"), Ok(Start::TimeMs(1500)));
    assert_eq!(start("1970-01-01 00:00:00-00:30"), Ok(Start::TimeMs(1_800_000)));
    assert_eq!(start("1970-01-01T00:59:59.999+01:00"), Ok(Start::TimeMs(0)));
    assert!(matches!((start("2h"), start("10m")), (Ok(Start::TimeMs(a)), Ok(Start::TimeMs(b))) if a < b));
    for text in ["-1", "yesterday", "2026-01-31T12:00:00.5+2", "01/02/2026", "2026-01-31T12:00:00[Europe/Paris]"] {
        assert!(start(text).is_err(), "{text}");
    }
}

#[test]
fn records_are_exact_in_a_pipe_and_inert_on_a_terminal() {
    let mut batch = BatchBuilder::new(Codec::None);
    let headers = &[RecordHeader { key: b"h", value: None }];
    batch.push(NewRecord { timestamp: 7, key: Some(b"\xff\x01"), value: Some("\u{1b}\u{9b}é".as_bytes()), headers });
    let batch = batch.finish().unwrap();
    let record = sakia_records::records(&batch, 1024).next().unwrap().unwrap();

    let mut piped = Vec::new();
    let mut shown = Vec::new();
    let mut json = Vec::new();
    write_plain(&mut piped, &record, &Decoded::default(), Some(":"), false).unwrap();
    write_plain(&mut shown, &record, &Decoded::default(), None, true).unwrap();
    write_json(&mut json, "t", 3, &record, &Decoded::default(), None).unwrap();
    assert_eq!(piped, b"\xff\x01:\x1b\xc2\x9b\xc3\xa9\n");
    assert_eq!(String::from_utf8(shown).unwrap(), "\\u001b\\u009bé\n");
    let expected = concat!(
        r#"{"topic":"t","partition":3,"offset":0,"timestamp":7,"key":{"hex":"ff01"},"value":"\u001b\u009bé","#,
        r#""headers":[{"key":"h","value":null}]}"#,
        "\n"
    );
    assert_eq!(String::from_utf8(json).unwrap(), expected);
}
