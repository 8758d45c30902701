//! The load generator behind sakia bench.
