//! Proxies in front of brokers that know nothing of them.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use klamm_testkit::proxy::{Action, Proxy, api};

use crate::lock;

/// A [`Proxy`] for each broker, which only the consumers that bootstrap from it pass through. So
/// faults need no private broker. It derefs to broker 1's proxy.
#[derive(Debug)]
pub struct Relay {
    proxies: Vec<Proxy>,
    /// Each broker's true address, and the one that clients are told.
    routes: Arc<Mutex<Vec<(SocketAddr, SocketAddr)>>>,
    /// A second hop rewrites the addresses, which leaves every hook of the first to the scenario.
    _rewriters: Vec<Proxy>,
}

impl Relay {
    pub(crate) fn start(brokers: &[SocketAddr]) -> Self {
        let rewriters: Vec<_> = brokers.iter().copied().map(Proxy::start).collect();
        let proxies: Vec<_> = rewriters.iter().map(address).map(Proxy::start).collect();
        let routes = brokers.iter().copied().zip(proxies.iter().map(address));
        let routes = Arc::new(Mutex::new(routes.collect::<Vec<_>>()));
        for rewriter in &rewriters {
            for api in [
                api::METADATA,
                api::FIND_COORDINATOR,
                api::FETCH,
                api::PRODUCE,
            ] {
                let routes = Arc::clone(&routes);
                rewriter.on_response(api, move |frame| {
                    // A fetch names brokers only in its leader hints, which come last.
                    let skip = if api == api::FETCH { 256 } else { usize::MAX };
                    let tail = frame.bytes.len().saturating_sub(skip);
                    for &(actual, told) in lock(&routes).iter() {
                        replace(&mut frame.bytes[tail..], &on_wire(actual), &on_wire(told));
                    }
                    Action::Forward
                });
            }
        }
        Self {
            proxies,
            routes,
            _rewriters: rewriters,
        }
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        let addresses: Vec<_> = self.proxies.iter().map(Proxy::address).collect();
        addresses.join(",")
    }

    /// The proxy of one broker, counted from 1.
    pub fn broker(&self, broker: i32) -> &Proxy {
        &self.proxies[broker as usize - 1]
    }

    /// Every broker's proxy.
    pub fn brokers(&self) -> &[Proxy] {
        &self.proxies
    }

    /// Tells clients from now on that `broker` listens on another port of 127.0.0.1.
    pub fn advertise(&self, broker: i32, address: SocketAddr) {
        lock(&self.routes)[broker as usize - 1].1 = address;
    }
}

impl Deref for Relay {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        self.broker(1)
    }
}

fn address(proxy: &Proxy) -> SocketAddr {
    proxy.address().parse().unwrap()
}

/// Every response that names a broker has its port right after its host.
fn on_wire(address: SocketAddr) -> Vec<u8> {
    let port = i32::from(address.port()).to_be_bytes();
    [address.ip().to_string().as_bytes(), &port].concat()
}

fn replace(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    if let Some(start) = bytes.windows(from.len()).position(|window| window == from) {
        bytes[start..start + from.len()].copy_from_slice(to);
    }
}
