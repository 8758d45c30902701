//! Verifying, restoring and inspecting a cluster from its bucket alone.
