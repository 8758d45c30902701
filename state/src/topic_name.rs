//! What a topic may be called.

use crate::proto::{Code, Refusal};

const NAME_BYTES_MAX: usize = 249;

/// Kafka's rule for topic names.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if name.is_empty() || name == "." || name == ".." || name.len() > NAME_BYTES_MAX || !name.bytes().all(legal) {
        let rule = format!(
            "a topic name has 1 to {NAME_BYTES_MAX} of a-z, A-Z, 0-9, '.', '_' and '-', and is not '.' or '..'"
        );
        return Err(Refusal::new(Code::InvalidTopic, rule));
    }
    Ok(())
}

/// Kafka keeps its coordinators' state in these. Sakia keeps that in the journal, and has no use for them.
pub fn is_internal_topic(name: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&name)
}
