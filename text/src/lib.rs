//! Files as people save them, as text.
