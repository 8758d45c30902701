//! The command that a new broker suggests trying.

use sakia_client::Address;

use super::connect::DEFAULT_BOOTSTRAP;

/// A shell command that writes a record to the broker at `address` and reads it back.
pub fn suggestion(address: &Address) -> String {
    // After `cargo run` the binary is not on the PATH, so it is named as it was started.
    let program = std::env::args_os().next().unwrap_or_else(|| "sakia".into());
    let address = address.to_string();
    let bootstrap: &[&str] = if address == DEFAULT_BOOTSTRAP { &[] } else { &["--bootstrap", &address] };
    // Quoting fails only for a NUL, which neither an argument nor an address can hold.
    let command = |verb| {
        shlex::try_join([&[&*program.to_string_lossy(), verb, "greetings"], bootstrap].concat()).unwrap_or_default()
    };
    format!("echo hello | {} && {}", command("produce"), command("consume"))
}
