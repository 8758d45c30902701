//! The settings for signing the audit chain.

use std::path::PathBuf;

use clap::Args;
use sakia_wal::journal::TipName;

use super::values::List;

#[derive(Debug, Clone, PartialEq, Args)]
#[group(id = "audit_signing")]
pub struct AuditSettings {
    /// An Ed25519 private key in PEM, with which to sign the audit chain. Give it to every broker
    #[arg(long, value_name = "FILE")]
    pub audit_sign_key: Option<PathBuf>,

    /// Files of other public keys whose signatures it may sign on top of, with commas between; for rotation
    #[arg(long, value_name = "LIST", value_parser = files)]
    pub audit_trust_key: Option<List<PathBuf>>,

    /// Sign on top of this unsigned tip, as sakia audit prints it. Check the trail first, and remove this afterwards
    #[arg(long, value_name = "TEXT")]
    pub audit_accept_tip: Option<TipName>,
}

fn files(text: &str) -> Result<List<PathBuf>, &'static str> {
    let files: Vec<_> = text.split(',').map(str::trim).filter(|file| !file.is_empty()).map(PathBuf::from).collect();
    if files.is_empty() { Err("write a file's name") } else { Ok(List(files)) }
}
