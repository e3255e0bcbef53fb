//! The bodies of the fuzz targets.
//!
//! Each takes any bytes and panics if Klamm breaks a promise. An `Err` means only that the bytes
//! ran out before they had described a case.

mod assignment;
mod config;
mod edit;
mod framing;
mod records;
mod responses;
pub mod rig;
mod simulation;

pub use self::assignment::assignment;
pub use self::config::config;
pub use self::framing::framing;
pub use self::records::records;
pub use self::responses::responses;
pub use self::simulation::simulation;
