import pytest

from prover.coverage import gaps

FILES = {
    "kernels/src/lib.rs": "pub fn outer() {\n    inner()\n}\npub const fn inner() {}\npub(crate) fn helper() {}\n",
    "state/src/lib.rs": "use sakia_kernels::outer;\nfn decide() {\n    outer();\n}\n",
    "docs/verification.md": "| kernel | guarantee |\n|---|---|\n| `outer`, `inner` | like `other` |\n",
}
REACHED = {"outer_is_exact": {"sakia_kernels::outer", "sakia_kernels::inner"}, "inner": {"sakia_kernels::inner"}}


def found(root, changes, reached=REACHED):
    for name, text in (FILES | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return "\n".join(gaps(root, reached))


def test_a_kernel_with_a_proof_a_row_and_a_caller_passes(tmp_path):
    assert found(tmp_path, {}) == ""


@pytest.mark.parametrize("inner", [{}, {"inner": set()}, {"innermost": {"sakia_kernels::inner"}}])
def test_a_kernel_needs_a_proof_of_its_own_that_calls_it(tmp_path, inner):
    assert "`inner` has no proof" in found(tmp_path, {}, {"outer_is_exact": REACHED["outer_is_exact"]} | inner)


def test_the_ledger_lists_exactly_the_kernels(tmp_path):
    text = found(
        tmp_path, {"docs/verification.md": "| kernel | guarantee |\n|---|---|\n| `outer`, `gone` | `inner` |\n"}
    )
    assert "`inner` has no row" in text
    assert "`gone` is not a public kernel" in text


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("state/src/lib.rs", "// outer()"),
        ("state/src/lib.rs", 'const TEXT: &str = "outer()";'),
        ("state/src/lib.rs", "fn outer() {}"),
        ("state/src/lib.rs", "#[cfg(test)]\nmod checks {\n    fn a() {}\n    fn b() { outer() }\n}"),
        ("state/src/tests.rs", "fn test() { outer() }"),
        ("tests/main.rs", "fn test() { outer() }"),
        ("benches/main.rs", "fn bench() { outer() }"),
        ("kernels/proofs/src/lib.rs", "fn proof() { outer() }"),
    ],
)
def test_a_mention_outside_production_code_is_no_caller(tmp_path, file, code):
    text = found(tmp_path, {"state/src/lib.rs": ""} | {file: f"use sakia_kernels::outer;\n{code}\n"})
    assert "`outer` has no caller" in text
    assert "`inner` has no caller" in text


def test_a_second_body_under_a_cfg_is_refused(tmp_path):
    assert "uses `cfg`" in found(tmp_path, {"kernels/src/other.rs": "#[cfg(debug_assertions)]\nfn helper() {}\n"})
