//! Compiles the bucket's Protobuf schemas, so that `inspect` can decode any stored message.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folders = ["../../wal/proto", "../../state/proto"];
    folders.iter().for_each(|folder| println!("cargo:rerun-if-changed={folder}"));
    let schemas =
        protox::Compiler::new(folders)?.include_imports(true).open_file("bucket.proto")?.encode_file_descriptor_set();
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("schemas.bin"), schemas)?)
}
