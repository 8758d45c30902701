use super::*;

fn heads_of(batch: Bytes, keys: bool, values: bool) -> Option<Vec<(Part, Vec<u8>)>> {
    let mut heads = Heads::of(keys, values);
    validate_noting(batch, &Rules::default(), &mut heads).unwrap();
    heads.all().map(|all| all.iter().map(|head| (head.part, head.bytes().into())).collect())
}

#[test]
fn each_different_beginning_is_noted_once_under_every_codec() {
    let long = vec![7; 40_000];
    for codec in Codec::ALL {
        let batch = batch_of(codec, &[b"abcdefg", b"", &long, b"abcdeXY", b"abcd", b"abcd\0"]);
        let values = [&b"abcde"[..], b"", &[7; 5], b"abcd", b"abcd\0"].map(|head| (Part::Value, head.to_vec()));
        assert_eq!(heads_of(batch.clone(), false, true).unwrap(), values);
        assert_eq!(heads_of(batch, true, false).unwrap(), [(Part::Key, b"key".to_vec())]);
    }
}

#[test]
fn only_headers_that_may_hold_a_frame_are_noted() {
    let headers = [&b"trace"[..], b"__value_schema_id"].map(|key| RecordHeader { key, value: Some(b"_") });
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(NewRecord { timestamp: 0, key: None, value: None, headers: &headers });
    assert_eq!(heads_of(builder.finish().unwrap(), true, true).unwrap(), [(Part::HeaderKey, b"__val".to_vec())]);
}

#[test]
fn too_many_beginnings_give_none_and_not_some_of_them() {
    let bytes: Vec<u8> = (0..65).collect();
    let values: Vec<&[u8]> = bytes.chunks(1).collect();
    assert_eq!(heads_of(batch_of(Codec::None, &values[..64]), false, true).map(|all| all.len()), Some(64));
    assert_eq!(heads_of(batch_of(Codec::None, &values), false, true), None);
}
