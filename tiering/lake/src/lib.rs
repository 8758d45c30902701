//! Topics as Parquet.
