//! What can go wrong with a client's process, and on its way to the brokers.

use std::time::Duration;

use super::driver::Driver;
use super::{Process, World};

/// # Faults between a client and the brokers
impl World {
    /// Kills a client's process: its sockets close, and it says nothing more.
    pub fn crash(&mut self, client: impl Process) {
        for conn in self
            .drivers
            .remove(&client.id().0)
            .iter()
            .flat_map(Driver::sockets)
        {
            self.network.close(&mut self.cluster, (client.id().0, conn));
        }
    }

    /// Stops a client's heartbeats, fetches and timers for a while, as a long pause of its
    /// process would.
    pub fn freeze(&mut self, client: &impl Process, duration: Duration) {
        let until = self.now().saturating_add(duration);
        if let Some(driver) = self.drivers.get_mut(&client.id().0) {
            driver.frozen_until = until;
        }
    }

    /// Adds about this much to the journey of each of a client's packets.
    pub fn set_latency(&mut self, client: &impl Process, latency: Duration) {
        self.network.set_latency(client.id().0, latency);
    }

    /// From now on, each reply reaches this client in several pieces.
    pub fn split_replies(&mut self, client: &impl Process) {
        self.network.fragment(client.id().0);
    }

    /// Holds up everything between a client and a broker for a while.
    pub fn block(&mut self, client: &impl Process, broker: i32, duration: Duration) {
        self.network
            .block(client.id().0, broker, self.now().saturating_add(duration));
    }

    /// Resets a client's `nth` socket, counted round and round. What was on its way is lost.
    pub fn cut(&mut self, client: &impl Process, nth: usize) {
        self.network.cut(&mut self.cluster, client.id().0, nth);
    }

    /// Makes a client's `nth` socket drop everything for ever, with no word to either end.
    pub fn silence(&mut self, client: &impl Process, nth: usize) {
        self.network.silence(client.id().0, nth);
    }

    /// Makes one broker, or none, unreachable for all clients while it goes on leading.
    pub fn isolate(&mut self, broker: Option<i32>) {
        self.network.isolated = broker;
    }
}
