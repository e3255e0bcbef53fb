//! SCRAM (RFC 5802) as Kafka has it: no channel binding, and passwords as they are typed.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use hmac::digest::Digest;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use pbkdf2::pbkdf2_hmac_array;
use sha2::{Sha256, Sha512};

use super::{Account, AuthFault, Errand, Secret, printable};

/// Fewer would make the proof cheap to crack, and more would let a peer burn our CPU. Kafka itself
/// stores from 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

/// A user has one salt, or two while a new password spreads through the cluster.
const SALTS_KEPT: usize = 8;

/// Says that there is no channel binding, and no other identity to act as.
const HEADER: &str = "n,,";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

/// How the broker wants the password stretched.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Salt {
    bytes: Vec<u8>,
    iterations: u32,
}

pub(crate) struct Scram {
    hash: Hash,
    account: Account,
    seed: [u8; 32],
    nonces_made: u64,
    /// Oldest first.
    stretched: VecDeque<(Salt, Stretch)>,
}

enum Stretch {
    Wanted,
    Running,
    Done(Vec<u8>),
}

/// The client's first message.
pub(crate) struct Opening {
    nonce: String,
    bare: String,
}

/// The broker's first message, checked.
pub(crate) struct Challenge {
    salt: Salt,
    /// The client's last message, less its proof.
    reply: String,
    /// What both sides sign.
    transcript: String,
}

impl Scram {
    pub(super) fn new(hash: Hash, account: Account, seed: [u8; 32]) -> Self {
        Self {
            hash,
            account,
            seed,
            nonces_made: 0,
            stretched: VecDeque::new(),
        }
    }

    pub(super) fn mechanism(&self) -> &'static str {
        match self.hash {
            Hash::Sha256 => "SCRAM-SHA-256",
            Hash::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub(super) fn open(&mut self) -> Opening {
        // The generator behind jitter is predictable, so nonces come from the whole seed.
        self.nonces_made += 1;
        let label = format!("SCRAM nonce {}", self.nonces_made);
        let nonce = BASE64.encode(&Hash::Sha256.hmac(&self.seed, &label)[..24]);
        Opening::new(self.account.username.expose(), nonce)
    }

    /// The client's last message and the signature that the broker owes, once the password has
    /// been stretched.
    pub(super) fn prove(&mut self, challenge: &Challenge) -> Option<(String, Vec<u8>)> {
        match self
            .stretched
            .iter()
            .find(|(salt, _)| *salt == challenge.salt)
        {
            Some((_, Stretch::Done(password))) => {
                return Some(challenge.prove(self.hash, password));
            }
            Some(_) => {}
            None => self
                .stretched
                .push_back((challenge.salt.clone(), Stretch::Wanted)),
        }
        None
    }

    pub(super) fn take_errand(&mut self) -> Option<Errand> {
        let mut all = self.stretched.iter_mut();
        let (salt, state) = all.find(|(_, state)| matches!(state, Stretch::Wanted))?;
        *state = Stretch::Running;
        let password = self.account.password.clone();
        Some(Errand::Stretch(self.hash, password, salt.clone()))
    }

    pub(super) fn remember(&mut self, salt: &Salt, password: Vec<u8>) {
        self.forget(salt);
        if self.stretched.len() >= SALTS_KEPT {
            self.stretched.pop_front();
        }
        self.stretched
            .push_back((salt.clone(), Stretch::Done(password)));
    }

    pub(super) fn forget(&mut self, salt: &Salt) {
        self.stretched.retain(|(other, _)| other != salt);
    }
}

impl Opening {
    fn new(username: &str, nonce: String) -> Self {
        let name = username.replace('=', "=3D").replace(',', "=2C");
        let bare = format!("n={name},r={nonce}");
        Self { nonce, bare }
    }

    pub(super) fn message(&self) -> String {
        format!("{HEADER}{}", self.bare)
    }

    pub(super) fn challenge(self, answer: &[u8]) -> Result<Challenge, AuthFault> {
        let read = || {
            let text = str::from_utf8(answer).ok()?;
            let mut fields = text.split(',');
            let mut field = |name| fields.next()?.strip_prefix(name);
            let (nonce, bytes) = (field("r=")?, BASE64.decode(field("s=")?).ok()?);
            let iterations = field("i=")?.parse().ok()?;
            Some((text, nonce, Salt { bytes, iterations }))
        };
        let (text, nonce, salt) = read().ok_or_else(|| untrusted("its challenge is not SCRAM"))?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(untrusted("its nonce does not extend ours"));
        }
        if !ITERATIONS.contains(&salt.iterations) {
            let (count, min, max) = (salt.iterations, ITERATIONS.start(), ITERATIONS.end());
            let problem = format!("it asks for {count} SCRAM iterations, outside {min} to {max}");
            return Err(untrusted(&problem));
        }
        let reply = format!("c={},r={nonce}", BASE64.encode(HEADER));
        Ok(Challenge {
            transcript: format!("{},{text},{reply}", self.bare),
            salt,
            reply,
        })
    }
}

impl Challenge {
    fn prove(&self, hash: Hash, stretched: &[u8]) -> (String, Vec<u8>) {
        let client_key = hash.hmac(stretched, "Client Key");
        let signature = hash.hmac(&hash.digest(&client_key), &self.transcript);
        let proof: Vec<_> = client_key
            .iter()
            .zip(signature)
            .map(|(a, b)| a ^ b)
            .collect();
        let message = format!("{},p={}", self.reply, BASE64.encode(proof));
        let server_key = hash.hmac(stretched, "Server Key");
        (message, hash.hmac(&server_key, &self.transcript))
    }
}

/// Checks that the broker knows the password too. A signature gets one try, so the time that the
/// comparison takes tells a peer nothing of use.
pub(super) fn verify(server_signature: &[u8], answer: &[u8]) -> Result<(), AuthFault> {
    let answer = String::from_utf8_lossy(answer);
    match answer
        .split(',')
        .next()
        .and_then(|field| field.split_once('='))
    {
        Some(("v", signature)) if signature == BASE64.encode(server_signature) => Ok(()),
        Some(("e", reason)) => Err(AuthFault::Refused(printable(reason))),
        _ => Err(untrusted(
            "its SCRAM signature shows that it lacks the password",
        )),
    }
}

fn untrusted(problem: &str) -> AuthFault {
    AuthFault::Untrusted(problem.to_owned())
}

impl Hash {
    pub(super) fn stretch(self, password: &Secret, salt: &Salt) -> Vec<u8> {
        let (password, rounds) = (password.expose().as_bytes(), salt.iterations);
        match self {
            Self::Sha256 => pbkdf2_hmac_array::<Sha256, 32>(password, &salt.bytes, rounds).into(),
            Self::Sha512 => pbkdf2_hmac_array::<Sha512, 64>(password, &salt.bytes, rounds).into(),
        }
    }

    fn hmac(self, key: &[u8], text: &str) -> Vec<u8> {
        fn with<D: EagerHash>(key: &[u8], text: &str) -> Vec<u8> {
            let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(text).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => with::<Sha256>(key, text),
            Self::Sha512 => with::<Sha512>(key, text),
        }
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
            Self::Sha512 => Sha512::digest(bytes).to_vec(),
        }
    }
}
