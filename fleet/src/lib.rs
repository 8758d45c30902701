//! Fleet health over Zenoh.
