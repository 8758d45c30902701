//! Group coordinators and assignors.
