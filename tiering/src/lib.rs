//! Reads and the life of data.
