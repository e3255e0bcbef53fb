//! The real consumer in the simulator.

mod flavours;
mod kit;
mod races;
mod regressions;
mod scripted;
mod seeds;
