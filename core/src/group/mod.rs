//! Group membership.

pub mod assignor;
