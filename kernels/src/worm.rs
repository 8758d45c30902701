//! Whether a copy is still the one that was signed.

/// A SHA-256 digest or an Ed25519 public key, in two halves.
pub type Bits256 = (u128, u128);

/// One key, as the manifest and the store each know it. `None` is absent.
#[derive(Debug, Clone, Copy)]
pub struct ObjectSetFacts {
    pub listed: Option<(u64, Bits256)>,
    pub stored_bytes: Option<u64>,
    /// `None` if the object was not read.
    pub stored_digest: Option<Bits256>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ObjectSet {
    Agrees,
    /// Its size is right, and that is all that is known.
    Unread,
    Missing,
    Added,
    Altered,
}

pub fn worm_object_set_decision(facts: ObjectSetFacts) -> ObjectSet {
    match (facts.listed, facts.stored_bytes) {
        (None, None) => ObjectSet::Agrees,
        (None, Some(_)) => ObjectSet::Added,
        (Some(_), None) => ObjectSet::Missing,
        (Some((bytes, _)), Some(stored)) if bytes != stored => ObjectSet::Altered,
        (Some((_, digest)), Some(_)) => match facts.stored_digest {
            None => ObjectSet::Unread,
            Some(stored) if stored == digest => ObjectSet::Agrees,
            Some(_) => ObjectSet::Altered,
        },
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    Trusted,
    Unsigned,
    Forged,
    /// Well signed, with a key that anyone could have made.
    Stranger,
}

/// `signer` is the key that the manifest names, and whether its signature holds under that key; `None` for no manifest.
pub fn worm_signature_decision(signer: Option<(Bits256, bool)>, trusted: Bits256) -> Signature {
    match signer {
        None => Signature::Unsigned,
        Some((_, false)) => Signature::Forged,
        Some((key, true)) if key == trusted => Signature::Trusted,
        Some(_) => Signature::Stranger,
    }
}
