use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::Rope;

proptest! {
    #[test]
    fn a_rope_holds_what_was_added_in_its_order(steps in vec((0..3_u8, 0..5000_usize), 0..40)) {
let mut rope = Rope::default();
let mut expected = Vec::new();
        for (number, (step, length)) in steps.into_iter().enumerate() {
            let bytes = vec![number as u8; length];
            expected.extend_from_slice(&bytes);
            match step {
                0 => rope.copy(&vec![0xff; length]).fill(number as u8),
                1 => rope.share(bytes.into()),
                _ => rope.append(bytes.into()),
            }
        }
        prop_assert_eq!(rope.len(), expected.len());
        prop_assert_eq!(&rope.to_vec(), &expected);
        let pieces = rope.into_pieces();
        prop_assert!(pieces.iter().all(|piece| !piece.is_empty()));
        prop_assert_eq!(pieces.concat(), expected);
    }
}

#[test]
fn large_parts_are_shared_and_small_ones_do_not_keep_their_source() {
    let source = Bytes::from(vec![7; 1 << 20]);
    let mut rope = Rope::default();
    rope.share(source.slice(..100));
    assert!(source.is_unique());
    rope.share(source.slice(100..));
    assert_eq!(rope.into_pieces()[1].as_ptr(), source[100..].as_ptr());
}
