//! The core's public parts, each driven alone from outside.

mod classic;
mod commit;
mod config;
mod consumer;
mod engine;
mod fetch;
mod fetch_errors;
mod fetch_lanes;
mod group;
mod kip848;
mod link;
mod lookups;
mod member;
mod support;
