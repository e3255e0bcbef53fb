//! The real consumer in the simulator.

mod flavours;
mod kit;
mod producer;
mod races;
mod regressions;
mod scripted;
mod seeds;
