//! Keeps in the binary the Protobuf schemas, so that `sakia inspect` can show any stored message, and the commit.

use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rustc-env=GIT_COMMIT={}", commit().unwrap_or_default());
    let folders = ["wal/proto", "state/proto"];
    folders.iter().for_each(|folder| watch(folder.as_ref()));
    let schemas =
        protox::Compiler::new(folders)?.include_imports(true).open_file("bucket.proto")?.encode_file_descriptor_set();
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("schemas.bin"), schemas)?)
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
