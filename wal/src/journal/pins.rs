//! Pins: earlier states that garbage collection keeps, whatever the history window says.
//!
//! A collector deletes by a floor alone, so that is where a pin must be. Whoever adds or releases one creates the next
//! floor, with the same checkpoint and the new list. If a collector takes that number first, the pin is judged anew.

use sakia_kernels::pin::{PinFacts, pin_admission};
use sakia_state::proto::{Actor, PinChanged};

use super::{Floor, Journal};
use crate::bucket::frame::Kind;
use crate::bucket::{BucketError, keys};
use crate::proto::{FloorBody, Pin};

const FORK_PREFIX: &str = "fork-";
const FORK_PINS_MAX: usize = 100;

impl Pin {
    pub fn name_for_fork(cluster_id: u128) -> String {
        let hex = format!("{cluster_id:032x}");
        format!("{FORK_PREFIX}{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }

    /// The others are the sequencer's to make and release.
    pub fn is_for_fork(&self) -> bool {
        self.name.starts_with(FORK_PREFIX)
    }
}

/// A floor, and the pins that it carries.
#[derive(Debug, Clone, Default)]
pub struct Pins {
    pub floor: Floor,
    pub all: Vec<Pin>,
    /// The number of the last floor that changed a fork's pin.
    last_change: u64,
}

impl Pins {
    pub fn named(&self, name: &str) -> Option<&Pin> {
        self.all.iter().find(|pin| pin.name == name)
    }
}

/// Why a pin cannot be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PinRefused {
    #[error("that moment has left the history")]
    TooLate,
    #[error("the store has {FORK_PINS_MAX} pins of forks already; see: sakia pin list")]
    TooMany,
    #[error("the store is a fork that has just detached, or whose own pin was released; try again, or detach it")]
    ParentUnpinned,
}

impl Journal {
    pub async fn read_pins(&self) -> Result<Pins, BucketError> {
        self.pins_of(self.read_floor().await?).await
    }

    pub async fn pins_of(&self, floor: Floor) -> Result<Pins, BucketError> {
        if floor.pins == 0 {
            return Ok(Pins { floor, ..Pins::default() });
        }
        let list = self.read_floor_body(floor.pins).await?;
        let last_change = if list.change.is_some() { list.number } else { list.earlier_change };
        Ok(Pins { floor, all: list.pins, last_change })
    }

    async fn read_floor_body(&self, number: u64) -> Result<FloorBody, BucketError> {
        let key = keys::floor(number);
        let body = self.bucket.read_body::<FloorBody>(&key, Kind::Floor).await?.filter(|body| body.number == number);
        body.ok_or_else(|| BucketError::damaged(&key, "it is missing, and it lists pins"))
    }

    /// Adds a pin, unless one of its name stands. Its snapshot is stored already, or is another pin's.
    ///
    /// `actor` is for the audit trail. The pins of cuts and undeletes need none, as their facts are there.
    pub async fn add_pin(&self, pin: &Pin, actor: Option<&Actor>) -> Result<Result<(), PinRefused>, BucketError> {
        loop {
            let mut pins = self.read_pins().await?;
            if pins.named(&pin.name).is_some() {
                return Ok(Ok(()));
            }
            let facts = PinFacts {
                slot: pin.slot,
                floor_number: pins.floor.number,
                floor_slot: pins.floor.checkpoint.0,
                is_covered: pins.all.iter().any(|other| other.snapshot == pin.snapshot),
            };
            let Some(number) = pin_admission(facts) else { return Ok(Err(PinRefused::TooLate)) };
            if pin.is_for_fork() && pins.all.iter().filter(|it| it.is_for_fork()).count() >= FORK_PINS_MAX {
                return Ok(Err(PinRefused::TooMany));
            }
            pins.all.push(pin.clone());
            if self.publish_pins(number, pins, pin, actor).await? {
                return Ok(Ok(()));
            }
        }
    }

    /// Says whether there was such a pin.
    pub async fn release_pin(&self, name: &str, actor: Option<&Actor>) -> Result<bool, BucketError> {
        loop {
            let mut pins = self.read_pins().await?;
            let Some(pin) = pins.all.extract_if(.., |pin| pin.name == name).next() else { return Ok(false) };
            if self.publish_pins(pins.floor.number.saturating_add(1), pins, &pin, actor).await? {
                return Ok(true);
            }
        }
    }

    async fn publish_pins(
        &self,
        number: u64,
        pins: Pins,
        pin: &Pin,
        actor: Option<&Actor>,
    ) -> Result<bool, BucketError> {
        let is_released = pins.named(&pin.name).is_none();
        let change = PinChanged { floor: number, name: pin.name.clone(), holder: pin.holder.clone(), is_released };
        self.create_floor(&FloorBody {
            number,
            checkpoint: pins.floor.checkpoint.0,
            pins_floor: number,
            pins: pins.all,
            change: actor.map(|_| change),
            actor: actor.cloned(),
            earlier_change: pins.last_change,
        })
        .await
    }

    /// Who has changed forks' pins since the floor with this number, oldest first.
    pub async fn pin_changes(&self, pins: &Pins, after: u64) -> Result<Vec<(Actor, PinChanged)>, BucketError> {
        let mut changes = Vec::new();
        let mut number = pins.last_change;
        while number > after {
            let body = self.read_floor_body(number).await?;
            changes.extend(body.actor.zip(body.change));
            number = body.earlier_change.min(number - 1);
        }
        changes.reverse();
        Ok(changes)
    }
}
