//! Tells the binary which commit it was built from.

use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo:rustc-env=GIT_COMMIT={}", commit().unwrap_or_default());
    // With nothing watched, as outside a repository, Cargo would run this again whenever any file changes.
    watch("cli/build.rs".as_ref());
}

/// The commit that is checked out. Cargo is told to ask again only when that may have changed.
fn commit() -> Option<String> {
    let file = |name: &str| git(&["rev-parse", "--git-path", name]).map(PathBuf::from);
    // Cargo takes a missing file for a changed one, so only those that exist are watched.
    watch(&file("HEAD")?);
    if let Some(table) = file("reftable").filter(|table| table.exists()) {
        watch(&table);
    } else if let Some(branch) = git(&["symbolic-ref", "--quiet", "HEAD"]) {
        // A packed branch has no file until it next moves, which changes its folder.
        watch(file(&branch)?.ancestors().find(|path| path.exists())?);
    }
    git(&["rev-parse", "--short=12", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    // With no `.git` of its own, a source tree must not take the commit of a repository around it.
    let output = Command::new("git").arg("--git-dir=.git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn watch(path: &Path) {
    println!("cargo:rerun-if-changed={}", path.display());
}
