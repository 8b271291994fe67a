//! A client's `tls` block for a library that speaks TLS itself, and reads only PEM.

use std::io;
use std::path::PathBuf;

use base64::Engine;
use millrace_model::options::Invalid;
use rustls::pki_types::PrivateKeyDer;

use super::{TlsOptions, Verify, keystore};

pub struct Pem {
    pub trusted: Option<String>,
    /// The chain and its key.
    pub identity: Option<(String, String)>,
    pub checks_chain: bool,
    pub checks_name: bool,
}

fn block(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| base64::prelude::BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

fn chain(certificates: &[impl AsRef<[u8]>]) -> String {
    certificates.iter().map(|certificate| block("CERTIFICATE", certificate.as_ref())).collect()
}

impl TlsOptions {
    /// Refuses what [`Pem`] cannot carry.
    pub fn check_for_pem(&self, client: &str) -> Result<(), Invalid> {
        let given = [
            ("client_ca", self.client_ca.is_some()),
            ("server_name", self.server_name.is_some()),
            ("protocols", self.protocols.is_some()),
            ("ciphers", self.ciphers.is_some()),
            ("exclude_ciphers", !self.exclude_ciphers.is_empty()),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((key, _)) => Err(Invalid::new(format!("{client} has no `{key}`")).within(key)),
            None => self.clone().checked("".as_ref()).map(drop),
        }
    }

    /// For a library that reads the files itself: `ca`, and `cert` with its key.
    pub fn pem_files(&self) -> (Option<PathBuf>, Option<(PathBuf, PathBuf)>) {
        (self.ca.clone(), self.cert.clone().map(|cert| (cert.clone(), self.key.clone().unwrap_or(cert))))
    }

    pub fn to_pem(&self) -> io::Result<Pem> {
        let trusted = self.ca.as_ref().map(|path| keystore::trusted(path, self.ca_password.as_deref())).transpose()?;
        let identity = self.identity()?.map(|(certificates, key)| {
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            (chain(&certificates), block(label, key.secret_der()))
        });
        let verify = self.verify.unwrap_or_default();
        let (checks_chain, checks_name) = (verify != Verify::None, verify == Verify::Full);
        Ok(Pem { trusted: trusted.as_deref().map(chain), identity, checks_chain, checks_name })
    }
}
