//! Logging in: SASL PLAIN (RFC 4616) and SCRAM (RFC 5802).

use std::io;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::access::Access;
use crate::code::{Code, Refusal};
use crate::connection::Client;
use crate::wire::{Reader, Writer};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Slows guessing down.
const PENALTY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Hash(hmac::Algorithm, pbkdf2::Algorithm);

const MECHANISMS: [(&str, Option<Hash>); 3] = [
    ("PLAIN", None),
    ("SCRAM-SHA-256", Some(Hash(hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256))),
    ("SCRAM-SHA-512", Some(Hash(hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512))),
];

pub enum Login {
    Needed,
    /// After a handshake of version 0, the tokens come bare, and not inside requests.
    Begun {
        step: Step,
        is_bare: bool,
    },
    Done,
    Failed,
}

pub enum Step {
    Plain,
    Scram(Hash),
    Proof(Challenge),
}

pub struct Challenge {
    hash: Hash,
    user: String,
    salt: Vec<u8>,
    nonce: String,
    /// What both sides have said so far.
    said: String,
}

impl Login {
    pub fn is_bare(&self) -> bool {
        matches!(self, Self::Begun { is_bare: true, .. })
    }
}

fn random() -> Option<[u8; 24]> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).ok().map(|()| bytes)
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(name))
}

impl Challenge {
    /// Returns the server's first message too. A name that is not known gets one like any other.
    fn new(hash: Hash, first: &str, own_nonce: &str, salt: impl Fn(&str) -> Option<Vec<u8>>) -> Option<(Self, String)> {
        let [binding, acts_as, bare] = first.splitn(3, ',').collect::<Vec<_>>()[..] else { return None };
        let name = attribute(bare, "n=")?;
        (["n", "y"].contains(&binding) && acts_as.strip_prefix("a=").is_none_or(|other| other == name)).then_some(())?;
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (nonce, salt) = (format!("{}{own_nonce}", attribute(bare, "r=")?), salt(&user)?);
        let reply = format!("r={nonce},s={},i={ITERATIONS}", STANDARD.encode(&salt));
        Some((Self { hash, user, salt, nonce, said: format!("{bare},{reply}") }, reply))
    }

    /// The server's last message, if the client has proved that it knows the password.
    fn verify(&self, last: &str, password: &str) -> Option<String> {
        let (Hash(mac, stretch), (bare, proof)) = (self.hash, last.rsplit_once(",p=")?);
        // Before 2.6.1, librdkafka says its own part twice.
        attribute(bare, "r=")?.ends_with(&self.nonce).then_some(())?;
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec();
        let (mut salted, said) = (vec![0; mac.digest_algorithm().output_len()], format!("{},{bare}", self.said));
        pbkdf2::derive(stretch, ITERATIONS, &self.salt, password.as_bytes(), &mut salted);
        let key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(mac.digest_algorithm(), &key).as_ref(), &said);
        let expected: Vec<u8> = key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        verify_slices_are_equal(&expected, &STANDARD.decode(proof).ok()?).ok()?;
        Some(format!("v={}", STANDARD.encode(sign(&sign(&salted, "Server Key"), &said))))
    }
}

/// The same for a name for as long as the process runs, whether the name is known or not.
fn salt(user: &str) -> Option<Vec<u8>> {
    static KEY: LazyLock<Option<hmac::Key>> = LazyLock::new(|| Some(hmac::Key::new(hmac::HMAC_SHA256, &random()?)));
    Some(hmac::sign(KEY.as_ref()?, user.as_bytes()).as_ref().to_vec())
}

/// The next step, or else who has logged in; and the reply.
fn advance(step: Step, token: &str, users: &[(String, String)]) -> Option<(ControlFlow<String, Step>, String)> {
    let password = |user: &str| users.iter().find(|(name, _)| name == user).map(|(_, password)| password.as_str());
    match step {
        Step::Plain => {
            let [acts_as, user, given] = token.split('\0').collect::<Vec<_>>()[..] else { return None };
            let [known, given] = [password(user)?, given].map(|text| digest::digest(&digest::SHA256, text.as_bytes()));
            verify_slices_are_equal(known.as_ref(), given.as_ref()).ok()?;
            ["", user].contains(&acts_as).then(|| (ControlFlow::Break(user.to_owned()), String::new()))
        }
        Step::Scram(hash) => {
            let (challenge, reply) = Challenge::new(hash, token, &STANDARD.encode(random()?), salt)?;
            Some((ControlFlow::Continue(Step::Proof(challenge)), reply))
        }
        Step::Proof(challenge) => {
            let known = password(&challenge.user);
            let reply = challenge.verify(token, known.unwrap_or_default()).filter(|_| known.is_some())?;
            Some((ControlFlow::Break(challenge.user), reply))
        }
    }
}

impl Client<'_> {
    pub fn log_in(&mut self, token: &[u8]) -> Result<Vec<u8>, Refusal> {
        let Login::Begun { step, is_bare } = std::mem::replace(&mut self.login, Login::Failed) else {
            return Err(Code::IllegalSaslState.because("a login begins with a handshake"));
        };
        let users = &Access::logins(self.broker);
        let Some((next, reply)) = str::from_utf8(token).ok().and_then(|token| advance(step, token, users)) else {
            let why = format!("the Kafka client at {} gave a wrong name or password", self.peer);
            self.broker.complain("logins refused", &why);
            std::thread::sleep(PENALTY);
            return Err(Code::SaslAuthenticationFailed.because("Authentication failed: wrong name or password"));
        };
        self.login = match next {
            ControlFlow::Continue(step) => Login::Begun { step, is_bare },
            ControlFlow::Break(name) => {
                let password = users.iter().find(|(own, _)| *own == name).map(|(_, password)| password.clone());
                self.access = Access::of(self.broker, name, password.unwrap_or_default());
                Login::Done
            }
        };
        Ok(reply.into_bytes())
    }
}

pub fn handshake(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let wanted = request.text()?;
    let (code, login) = match (&client.login, MECHANISMS.iter().find(|(name, _)| *name == wanted)) {
        (Login::Needed, Some((_, hash))) => {
            (Code::None, Login::Begun { step: hash.map_or(Step::Plain, Step::Scram), is_bare: request.version == 0 })
        }
        (Login::Needed, None) => (Code::UnsupportedSaslMechanism, Login::Failed),
        _ => (Code::IllegalSaslState, Login::Failed),
    };
    client.login = login;
    out.code(code).list(MECHANISMS, |out, (name, _)| out.text(name));
    Ok(())
}

pub fn authenticate(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let token = client.log_in(&request.bytes()?);
    out.outcome(token.as_ref().err(), 0).bytes(&token.unwrap_or_default()).since(1, |out| out.i64(0));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchange_of_rfc_7677_succeeds_with_its_password_only() {
        let (nonce, salt) = ("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0", "W22ZaJ0SNY7soEsUEjb6gQ==");
        let first = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
        let (challenge, reply) =
            Challenge::new(MECHANISMS[1].1.unwrap(), first, nonce, |_| STANDARD.decode(salt).ok()).unwrap();
        assert_eq!(reply, format!("r=rOprNGfwEbeRWgbNEkqO{nonce},s={salt},i=4096"));
        let last = format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(challenge.verify(&last, "pencil").unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(challenge.verify(&last, "pen"), None);
    }

    #[test]
    fn plain_needs_the_users_own_password() {
        let users = [("app".to_owned(), "secret".to_owned())];
        let passes = |token| advance(Step::Plain, token, &users).is_some();
        assert!(passes("\0app\0secret") && passes("app\0app\0secret"));
        assert!(!["\0app\0secre", "\0other\0secret", "root\0app\0secret", "\0\0", ""].into_iter().any(passes));
    }
}
