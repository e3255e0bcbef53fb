//! Reading and changing the frames that pass a [`Relay`](crate::Relay).

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use klamm_testkit::proxy::{Action, Frame, Proxy};

use crate::lock;

/// Shows each request of one API to `change`, and passes on the result.
pub fn on_request<R: Request>(proxy: &Proxy, mut change: impl FnMut(&mut R) + Send + 'static) {
    proxy.on_request(R::KEY, move |frame| {
        rewrite::<RequestHeader, R>(frame, &mut change)
    });
}

/// Shows each response of one API to `change`, and passes on the result.
pub fn on_response<R: Request>(
    proxy: &Proxy,
    mut change: impl FnMut(&mut R::Response) + Send + 'static,
) {
    proxy.on_response(R::KEY, move |frame| {
        rewrite::<ResponseHeader, R::Response>(frame, &mut change)
    });
}

/// Makes the broker seem to speak an API up to `newest` only, or not at all.
pub fn limit_version(proxy: &Proxy, api: i16, newest: Option<i16>) {
    on_response::<ApiVersionsRequest>(proxy, move |response| {
        response.api_keys.retain_mut(|offer| match newest {
            _ if offer.api_key != api => true,
            Some(newest) => {
                offer.max_version = offer.max_version.min(newest);
                true
            }
            None => false,
        });
    });
}

/// Shows each partition of each fetch response to `change`, and passes on the result.
pub fn on_fetched(proxy: &Proxy, mut change: impl FnMut(&mut PartitionData) + Send + 'static) {
    on_response::<FetchRequest>(proxy, move |response| {
        let topics = response.responses.iter_mut();
        topics
            .flat_map(|topic| &mut topic.partitions)
            .for_each(&mut change);
    });
}

/// Copies of the requests of one API, from now on.
#[derive(Debug)]
pub struct Tap<R>(Arc<Mutex<Vec<R>>>);

impl<R: Request + Clone + Send + 'static> Tap<R> {
    /// Takes the proxy's request hook for this API.
    pub fn on(proxy: &Proxy) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&requests);
        on_request(proxy, move |it: &mut R| lock(&sink).push(it.clone()));
        Self(requests)
    }

    /// All so far, in order.
    pub fn requests(&self) -> Vec<R> {
        lock(&self.0).clone()
    }

    /// Whether any so far is like this.
    pub fn saw(&self, is_like: impl FnMut(&R) -> bool) -> bool {
        lock(&self.0).iter().any(is_like)
    }
}

fn rewrite<H, M>(frame: &mut Frame, change: impl FnOnce(&mut M)) -> Action
where
    H: Decodable + Encodable,
    M: Decodable + Encodable + HeaderVersion,
{
    let version = frame.request.api_version;
    let header_version = M::header_version(version);
    let mut bytes = Bytes::from(std::mem::take(&mut frame.bytes));
    let header = H::decode(&mut bytes, header_version).unwrap();
    let mut message = M::decode(&mut bytes, version).unwrap();
    change(&mut message);
    header.encode(&mut frame.bytes, header_version).unwrap();
    message.encode(&mut frame.bytes, version).unwrap();
    Action::Forward
}
