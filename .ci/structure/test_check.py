"""The check, run on small workspaces that break each rule."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).with_name("check.py")
PASSED = "Imports point one way.\n"


def check(folder: Path, crates: dict[str, str], files: dict[str, str]) -> str:
    """`crates` has the end of each crate's manifest, and `files` the sources of the first."""
    everything = {"Cargo.toml": f"[workspace]\nresolver = '3'\nmembers = {list(crates)}"}
    for name, rest in crates.items():
        everything[f"{name}/Cargo.toml"] = f"[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n{rest}"
        everything[f"{name}/src/lib.rs"] = ""
    everything |= {f"{next(iter(crates))}/src/{name}": text for name, text in files.items()}
    for name, text in everything.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    result = subprocess.run([sys.executable, CHECK], cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0 if result.stdout == PASSED else 1, "")
    return result.stdout


def check_b(folder: Path, b: str) -> str:
    """Checks a crate in which `a` imports `b`, whose source is given."""
    files = {
        "lib.rs": "mod a; mod b; pub use a::{A as Renamed, inner::*}; pub struct Root;",
        "a/mod.rs": "use crate::b::B; pub mod inner; pub struct A;",
        "a/inner.rs": "pub const fn deep() {}",
        "b.rs": f"pub struct B;\n{b}",
    }
    return check(folder, {"sakia-wal": ""}, files)


@pytest.mark.parametrize(
    "b",
    [
        "use crate::a::A;",
        "use super::a;",
        "use self::super::a::*;",
        "use crate::{Root, a::{self as other, inner::{deep}}};",
        "pub use crate::a::A;",
        "use crate::Renamed;",
        "use crate::deep;",
        "use super::*; fn f(_: Renamed) {}",
        "use super::*; fn f() { a::inner::deep() }",
        "use crate as top; fn f(_: top::Renamed) {}",
        "fn f() { use crate::a::A; }",
        "fn f<'x>(_: &'x str) { g('\"', ..crate::a::A::new(), '\"') }",
        'fn f() { println!("http://{}", super::deep()) }',
        "macro_rules! m { () => { $crate::a::A } }",
        "mod child { use super::super::a::A; }",
        "#[cfg(test)] mod tests; #[cfg(test)] fn f() {} use crate::a::A;",
        "#[cfg(not(test))] use crate::a::A;",
    ],
)
def test_every_way_to_import_closes_a_circle(tmp_path: Path, b: str) -> None:
    found = check_b(tmp_path, b)
    assert "sakia-wal/src/a/mod.rs:1: a imports b" in found
    assert "sakia-wal/src/b.rs:2: b imports a" in found


@pytest.mark.parametrize(
    "b",
    [
        "use crate::Root;",
        "use super::*; fn f(a: Root) { a.deep() }",
        "use super::*; fn deep() {} fn f() { deep() }",
        "use a::A; use ::a::inner; use bytes::bytes;",
        "/// [`crate::a::A`]\n/* crate::a::A */",
        'const S: [&str; 2] = ["\\" crate::a::A", r#"" crate::a::A "#];',
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "mod tests { #![cfg(test)] use crate::a::A; }",
    ],
)
def test_what_imports_no_sibling_closes_none(tmp_path: Path, b: str) -> None:
    assert check_b(tmp_path, b) == PASSED


def test_a_long_circle_below_the_root_is_named_with_each_of_its_imports(tmp_path: Path) -> None:
    files = {
        "lib.rs": "mod top;",
        "top.rs": 'mod a; mod b; #[path = "elsewhere.rs"] mod c;',
        "top/a.rs": "use super::b::B;",
        "top/b/mod.rs": "mod inner;",
        "top/b/inner.rs": "\n\nuse crate::top::c::C;",
        "elsewhere.rs": "use super::{\n    a::A,\n};",
    }
    assert check(tmp_path, {"sakia-wal": ""}, files).splitlines() == [
        "sakia-wal: modules form a circle: top::a -> top::b -> top::c -> top::a",
        "    sakia-wal/src/top/a.rs:1: top::a imports top::b (super::b::B)",
        "    sakia-wal/src/top/b/inner.rs:3: top::b imports top::c (crate::top::c::C)",
        "    sakia-wal/src/elsewhere.rs:2: top::c imports top::a (super::a::A)",
    ]


def ours(name: str, more: str = "") -> str:
    return f"{name} = {{ path = '../{name}'{more} }}"


STORE = "aws-sdk-s3 = { version = '1', optional = true }\n[features]\nstores = ['aws-sdk-s3']"


@pytest.mark.parametrize(
    ("crates", "expected"),
    [
        ({"sakia-new": ""}, "sakia-new: has no place in ORDER"),
        ({"sakia-state": ours("sakia-wal"), "sakia-wal": ""}, "sakia-state: imports sakia-wal, which is above it"),
        ({"sakia-fleet": ours("sakia-text"), "sakia-text": ""}, "sakia-fleet: imports sakia-text, which is above it"),
        ({"sakia-broker": ours("sakia-lake"), "sakia-lake": ""}, "imports sakia-lake, which only sakia may"),
        ({"sakia-client": "kafka-protocol = '0.18'"}, "imports kafka-protocol, which only sakia-protocol may"),
        ({"sakia-records": "[dev-dependencies]\nkafka-protocol = '0.18'"}, PASSED),
        ({"sakia-state": ours("sakia-records"), "sakia-records": "tokio = '1'"}, "sakia-state: must not link tokio"),
        ({"sakia-broker": ours("sakia-tiering"), "sakia-tiering": "parquet = '1'"}, "broker: must not link parquet"),
        ({"sakia-broker": ours("sakia-store"), "sakia-store": STORE}, PASSED),
        ({"sakia-broker": ours("sakia-store", ", features = ['stores']"), "sakia-store": STORE}, "not link aws-sdk-s3"),
        ({"sakia-broker": ours("sakia-store"), "sakia-store": f"{STORE}\ndefault = ['stores']"}, "not link aws-sdk-s3"),
    ],
)
def test_crates_import_only_what_the_table_allows(tmp_path: Path, crates: dict[str, str], expected: str) -> None:
    assert expected in check(tmp_path, crates, {})
