//! The real consumer in the simulator.

mod kit;
mod races;
mod regressions;
mod scripted;
mod seeds;
