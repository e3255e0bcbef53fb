//! The real consumer in the simulator.

mod kit;
mod regressions;
mod seeds;
