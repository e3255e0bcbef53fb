//! Metadata v4 and Fetch v11, for one topic on one broker.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};

pub struct Position {
    pub partition: i32,
    pub offset: i64,
}

pub struct Fetched<'a> {
    pub high_watermark: i64,
    pub records: &'a [u8],
}

pub struct Connection(TcpStream);

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    pub fn count_partitions(&mut self, topic: &str) -> Result<i32> {
        self.send(3, 4, |request| {
            put_one_topic(request, topic);
            request.put_u8(0); // do not create it
        })?;
        let mut buffer = Vec::new();
        let response = &mut self.receive(&mut buffer)?;
        response.advance(4); // throttle time
        for _broker in 0..response.get_i32() {
            response.advance(4); // id
            skip_string(response); // host
            response.advance(4); // port
            skip_string(response); // rack
        }
        skip_string(response); // cluster id
        response.advance(4 + 4); // controller, topic count
        let error = response.get_i16();
        ensure!(error == 0, "Metadata for {topic} failed with code {error}");
        skip_string(response); // name
        response.advance(1); // is internal
        Ok(response.get_i32())
    }

    pub fn send_fetch(&mut self, topic: &str, from: &[Position], bytes_each: i32) -> Result<()> {
        self.send(1, 11, |request| {
            request.put_i32(-1); // replica id
            request.put_i32(500); // max wait
            request.put_i32(1); // min bytes
            request.put_i32(i32::MAX); // max bytes
            request.put_i8(1); // read committed
            request.put_i32(0); // session id
            request.put_i32(-1); // session epoch: no session
            put_one_topic(request, topic);
            request.put_i32(from.len() as i32);
            for position in from {
                request.put_i32(position.partition);
                request.put_i32(-1); // leader epoch
                request.put_i64(position.offset);
                request.put_i64(-1); // log start offset
                request.put_i32(bytes_each);
            }
            request.put_i32(0); // forgotten topics
            request.put_i16(0); // rack
        })
    }

    /// Gives the partitions in the order in which they were asked for.
    pub fn receive_fetch<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Vec<Fetched<'a>>> {
        let mut response = self.receive(buffer)?;
        response.advance(4 + 2 + 4 + 4); // throttle time, error, session id, topic count
        skip_string(&mut response);
        let mut partitions = Vec::new();
        for _ in 0..response.get_i32() {
            response.advance(4); // index
            let error = response.get_i16();
            ensure!(error == 0, "Fetch failed with code {error}");
            let high_watermark = response.get_i64();
            response.advance(8 + 8); // last stable offset, log start offset
            let aborted = response.get_i32();
            ensure!(aborted <= 0, "the floor cannot skip aborted transactions");
            response.advance(4); // preferred replica
            let length = response.get_i32().max(0) as usize;
            let records;
            (records, response) = response.split_at(length);
            partitions.push(Fetched {
                high_watermark,
                records,
            });
        }
        Ok(partitions)
    }

    fn send(&mut self, api: i16, version: i16, body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let mut request = vec![0; 4];
        request.put_i16(api);
        request.put_i16(version);
        request.put_i32(0); // correlation id
        request.put_i16(0); // client id
        body(&mut request);
        let length = request.len() as u32 - 4;
        request[..4].copy_from_slice(&length.to_be_bytes());
        Ok(self.0.write_all(&request)?)
    }

    fn receive<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if buffer.len() < length {
            *buffer = vec![0; length.next_power_of_two()];
        }
        self.0.read_exact(&mut buffer[..length])?;
        Ok(&buffer[4..length]) // after the correlation id
    }
}

fn put_one_topic(request: &mut Vec<u8>, topic: &str) {
    request.put_i32(1);
    request.put_i16(topic.len() as i16);
    request.put_slice(topic.as_bytes());
}

fn skip_string(response: &mut &[u8]) {
    let length = response.get_i16().max(0);
    response.advance(length as usize);
}
