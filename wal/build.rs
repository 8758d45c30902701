//! Compiles the Protobuf schemas without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed=../state/proto");
    let schemas = protox::compile(["bucket.proto", "peer.proto"], ["proto", "../state/proto"])?;
    prost_build::Config::new()
        .extern_path(".sakia.state", "::sakia_state::proto")
        .bytes([".sakia.wal"])
        .compile_fds(schemas)?;
    Ok(())
}
