//! The settings that a broker and a cluster have in common.

use std::marker::PhantomData;

use crate::node::Options;

/// The settings of a [`Broker`](crate::Broker) or a [`Cluster`](crate::Cluster).
#[derive(Debug)]
#[must_use]
pub struct Builder<T>(pub(crate) Options, PhantomData<fn() -> T>);

impl<T> Builder<T> {
    pub(crate) fn new() -> Self {
        Self(Options::default(), PhantomData)
    }

    /// Sets a property on every node.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.0.properties.insert(key.to_owned(), value.to_string());
        self
    }

    /// Replaces the JVM's flags, which by default favour a quick start over speed.
    pub fn jvm_flags(mut self, flags: &[&str]) -> Self {
        self.0.jvm = flags.iter().map(ToString::to_string).collect();
        self
    }

    /// Gives each broker a listener that is reached, and advertised, through a
    /// [proxy](crate::Node::proxy) of its own.
    pub fn proxied(mut self) -> Self {
        self.0.proxied = true;
        self
    }
}
