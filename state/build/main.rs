//! Compiles the Protobuf schemas without `protoc`, and makes from them the dispatch to each subject.

mod formats;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use heck::ToUpperCamelCase;
use protox::prost_reflect::DescriptorPool;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_file("cluster.proto")?;
    let schemas = compiler.descriptor_pool();
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("dispatch.rs"), dispatch(&schemas)?)?;
    let formats = formats::generate(&schemas, "sakia.state", &std::fs::read_to_string("proto/formats.txt")?)?;
    std::fs::write(out.join("formats.rs"), formats)?;
    prost_build::Config::new()
        .btree_map(["."])
        .message_attribute(".sakia.state.Acl", "#[derive(PartialOrd, Ord)]")
        .skip_debug([".sakia.state.Verifier"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

/// `each_fact!(kind, |fact| ...)` is a `match` with that body for every kind of fact; likewise commands and records.
fn dispatch(schemas: &DescriptorPool) -> Result<String, Box<dyn Error>> {
    let mut code = String::new();
    for list in ["command", "fact", "record"] {
        let name = format!("sakia.state.{}", list.to_upper_camel_case());
        writeln!(code, "macro_rules! each_{list} {{ ($kind:expr, |$it:ident| $body:expr) => {{ match $kind {{")?;
        for field in schemas.get_message_by_name(&name).ok_or(name)?.fields() {
            writeln!(code, "$crate::proto::{list}::Kind::{}($it) => $body,", field.name().to_upper_camel_case())?;
        }
        writeln!(code, "}} }} }}\npub(crate) use each_{list};")?;
    }
    Ok(code)
}
