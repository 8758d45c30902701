//! How the values of flags, variables and keys are written. Each error says what to write.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use bytesize::{ByteSize, MIB};
use sakia_auth::{Auth, Mechanism};
use sakia_client::Address;
use sakia_state::NODE_IDS_MAX;
use sakia_state::security::USER_PREFIX;

const MEMORY_MIN: u64 = 32 * MIB;
/// Far beyond any use, and safe to add to a clock.
const DURATION_MAX: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// Several values in one setting.
#[derive(Debug, Clone, PartialEq)]
pub struct List<T>(pub Vec<T>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PutBudget {
    PerSecond(NonZeroU32),
    Unlimited,
}

impl FromStr for PutBudget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(PutBudget::Unlimited);
        }
        text.parse().map(PutBudget::PerSecond).map_err(|_| "write a whole number above 0, or unlimited")
    }
}

pub fn advertised(text: &str) -> Result<Address, String> {
    let address: Address = text.parse()?;
    if address.is_wildcard() {
        return Err("nobody can connect to a wildcard; give the address at which others reach this machine".into());
    }
    Ok(address)
}

pub fn addresses(text: &str) -> Result<List<Address>, String> {
    text.split(',').map(str::parse).collect::<Result<_, _>>().map(List)
}

pub fn word(text: &str) -> Result<String, &'static str> {
    let fits = (1..=2048).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic());
    fits.then(|| text.to_owned()).ok_or("write ASCII letters, digits and punctuation, with no spaces")
}

/// Clients name a zone inside their id, where these characters separate its parts.
pub fn zone(text: &str) -> Result<String, &'static str> {
    Some(word(text)?).filter(|zone| !zone.contains([',', ';', '&', '='])).ok_or("a zone's name has none of , ; & =")
}

pub fn partitions(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|count| (1..=100_000).contains(count)).ok_or("write a whole number above 0, up to 100000")
}

pub fn node_ids(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=NODE_IDS_MAX).contains(count));
    count.ok_or_else(|| format!("write a whole number above 0, up to {NODE_IDS_MAX}"))
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// Refuses the units that other programs read in another way than the library does.
pub fn check_size_unit(text: &str) -> Result<(), &'static str> {
    match text.trim_start_matches(|c: char| !c.is_alphabetic()).trim_end().as_bytes() {
        [prefix] if b"kmgtpe".contains(&prefix.to_ascii_lowercase()) => {
            Err("that unit is ambiguous; write KiB, MiB or GiB for powers of 1024, or KB, MB or GB for powers of 1000")
        }
        [b'K' | b'M' | b'G' | b'T' | b'P' | b'E', b'b'] | [b'K' | b'M' | b'G' | b'T' | b'P' | b'E', b'i', b'b'] => {
            Err("that unit is ambiguous, as a small b stands for bits; write bytes, such as 512MiB or 500MB")
        }
        _ => Ok(()),
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    check_size_unit(text)?;
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| (1..1 << 60).contains(bytes)).ok_or("write a size above 0, such as 512MiB or 2GiB")
}

pub fn cross_zone_bytes(text: &str) -> Result<u64, &'static str> {
    check_size_unit(text)?;
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| *bytes <= 1 << 20).ok_or("write a size from 0 to 1MiB, such as 128KiB")
}

pub fn memory(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes >= MEMORY_MIN).ok_or("the broker needs at least 32MiB")
}

/// A capital M is a month to systemd and Grafana, and a minute to those who write every unit in capitals.
pub fn check_duration_units(text: &str) -> Result<(), &'static str> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous; write m for minutes, or 30d for a month");
    }
    Ok(())
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    check_duration_units(text)?;
    let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    duration.filter(|&duration| duration <= DURATION_MAX).ok_or("write a duration with its unit, such as 30s or 2h")
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|&duration| duration >= Duration::from_millis(1)).ok_or("write at least 1ms")
}

pub fn opa_cache(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    Some(duration(text)?).filter(|duration| allowed.contains(duration)).ok_or("write from 1s to 24h")
}

pub fn auth(text: &str) -> Result<Auth, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(Auth::None),
        "sasl" => Ok(Auth::Sasl),
        "mtls" => Ok(Auth::MutualTls),
        _ => Err("write none, sasl or mtls"),
    }
}

pub fn mechanism(text: &str) -> Result<Mechanism, &'static str> {
    let found = Mechanism::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("the mechanisms are PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER")
}

pub fn mechanisms(text: &str) -> Result<List<Mechanism>, &'static str> {
    text.split(',').map(mechanism).collect::<Result<_, _>>().map(List)
}

/// As Kafka's `super.users`, since a certificate's subject has commas.
pub fn superusers(text: &str) -> Result<List<String>, &'static str> {
    let names = text.split(';').map(str::trim).map(|name| name.strip_prefix(USER_PREFIX).unwrap_or(name));
    let names: Vec<_> = names.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if names.iter().any(|name| name.contains(',') && !name.contains('=')) {
        return Err("put ; between names, since a comma belongs to a certificate's subject");
    }
    if names.is_empty() { Err("write a user's name") } else { Ok(List(names)) }
}
