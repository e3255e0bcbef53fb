//! Each driver's admin client behind one trait.

use std::ops::Deref;
use std::thread;
use std::time::Instant;

use klamm_core::{AdminClient, AdminConfig, AdminHandle, Engine, Result};

use crate::driver::seed;

/// A driver's admin client.
pub trait Administering: Deref<Target = AdminHandle> + Send {
    /// Closes it and waits for the outcome.
    fn close(self: Box<Self>) -> Result<()>;
}

impl Administering for klamm_std::Admin {
    fn close(self: Box<Self>) -> Result<()> {
        Self::close(*self)
    }
}

impl Administering for klamm_smol::Admin {
    fn close(self: Box<Self>) -> Result<()> {
        smol::block_on(Self::close(*self))
    }
}

impl Administering for AdminClient {
    fn close(mut self: Box<Self>) -> Result<()> {
        smol::block_on(Self::close(&mut self))
    }
}

/// The core under an example driver, which gets a thread of its own.
pub(crate) fn embed(config: AdminConfig, drive: fn(Engine, Instant)) -> Box<AdminClient> {
    let (client, engine) = AdminClient::new(config, seed());
    thread::spawn(move || drive(engine, Instant::now()));
    Box::new(client)
}
