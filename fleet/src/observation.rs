//! What an observer saw, on the bus or in a recording.

/// Something that an observer saw, `t_us` after it began.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Observation {
    pub t_us: u64,
    pub seen: Seen,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Seen {
    Sample(Sample),
    /// The observer had no room for this many samples.
    Dropped(u64),
    /// It is listening. Tokens that it knew of before no longer count.
    Connected,
    /// Everyone has had the chance to answer, so from now on silence means something.
    Surveyed,
    /// It cannot hear the bus, for this reason.
    Lost(String),
    /// A question on this key got an error, or with none no answer at all.
    Unanswered {
        key: String,
        error: Option<String>,
    },
    /// Time has passed, and nothing else.
    Tick,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sample {
    pub key: String,
    pub via: Via,
    pub delete: bool,
    pub bytes: Vec<u8>,
    /// It is a broker's state, telemetry or event, and the observer could not prove that a member had just sent it.
    pub is_unproven: bool,
    pub marks: Marks,
    /// From the question to this reply.
    pub took_us: Option<u64>,
}

/// What a sample says of itself beside its payload.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks {
    pub is_synthetic: bool,
    pub lacks_encoding: bool,
    pub lacks_timestamp: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Via {
    #[default]
    Publication,
    Token,
    Reply,
}
