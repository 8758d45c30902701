"""Proves the kernels by running rustc's unoptimised LLVM IR on all inputs at once.

A verdict rests on these modules:

    build       calls rustc
    ir, parse   the IR as values, and its text
    program     the crates joined: symbols, addresses, who refers to whom
    terms       bit-vector expressions
    operations  what instructions and intrinsics compute
    memory      bytes
    path        one way through a proof, and the condition for taking it
    execute     follows every path
    hooks       what the harness's `any`, `assume`, tables and loop induction mean
    solve       asks the solvers, under the CPU limits of `isolate`
    verdict     proved, refuted, vacuous or undecided

`report`, `replay`, `mutants`, `mutate` and `coverage` only use verdicts.
"""
