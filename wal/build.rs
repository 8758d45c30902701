//! Compiles the Protobuf schemas without `protoc`.

#[path = "../state/build/formats.rs"]
mod formats;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed=../state/proto");
    let stored = protox::Compiler::new(["proto", "../state/proto"])?.open_file("bucket.proto")?.descriptor_pool();
    let formats = formats::generate(&stored, "sakia.wal", &std::fs::read_to_string("../state/proto/formats.txt")?)?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("formats.rs"), formats)?;
    let schemas = protox::compile(["bucket.proto", "peer.proto"], ["proto", "../state/proto"])?;
    prost_build::Config::new()
        .extern_path(".sakia.state", "::sakia_state::proto")
        .btree_map(["."])
        .bytes([".sakia.wal"])
        .compile_fds(schemas)?;
    Ok(())
}
