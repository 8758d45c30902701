//! Compiles the Protobuf schemas without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schemas = protox::compile(["cluster.proto"], ["proto"])?;
    prost_build::Config::new()
        .btree_map(["."])
        .message_attribute(".sakia.state.Acl", "#[derive(PartialOrd, Ord)]")
        .skip_debug([".sakia.state.Verifier"])
        .compile_fds(schemas)?;
    Ok(())
}
