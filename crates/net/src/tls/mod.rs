//! The one `tls` block, for listeners and clients. Its files are read again when they change.

mod keystore;
mod pem;
mod verify;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_model::options::{Invalid, List, resolve_path};
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::keystore::Identity;
pub use self::pem::Pem;
use crate::Stream;

/// TLS. Each file is PEM, JKS or PKCS#12, and is read again when it changes.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// This end's certificate chain, or a keystore that holds it with its key.
    cert: Option<PathBuf>,
    /// Its private key. Default: the one in `cert`.
    key: Option<PathBuf>,
    /// The password of the keystore in `cert`.
    password: Option<String>,
    /// For a client: the certificates to trust. Default: the system's.
    ca: Option<PathBuf>,
    /// For a listener: every sender must show a certificate signed by one of these. Default: none is asked for.
    client_ca: Option<PathBuf>,
    /// The password of the keystore in `ca` or `client_ca`.
    ca_password: Option<String>,
    /// For a client: how much of the server's certificate is checked. Default: `full`.
    verify: Option<Verify>,
    /// For a client: the name that the certificate must have. Default: the host that it connects to.
    server_name: Option<String>,
    /// The versions to allow, among `TLSv1.2` and `TLSv1.3`. Default: both.
    protocols: Option<List<String>>,
    /// The cipher suites to allow, by their standard names. Default: all those with forward secrecy and AEAD.
    ciphers: Option<List<String>>,
    /// Cipher suites to leave out.
    exclude_ciphers: List<String>,
}

impl std::fmt::Debug for TlsOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TlsOptions").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Verify {
    /// Who signed it, and the name in it.
    #[default]
    Full,
    /// Only who signed it, as Java Flume does.
    Chain,
    /// Nothing: anyone on the way can read and change the data.
    None,
}

impl TlsOptions {
    /// Makes its paths absolute.
    pub fn resolve(&mut self, base: &Path) {
        for path in [&mut self.cert, &mut self.key, &mut self.ca, &mut self.client_ca].into_iter().flatten() {
            *path = resolve_path(base, path);
        }
    }

    fn checked(mut self, base: &Path) -> Result<Self, Invalid> {
        self.resolve(base);
        if self.cert.is_none() && (self.key.is_some() || self.password.is_some()) {
            return Err(Invalid::new("`key` and `password` go with a `cert`"));
        }
        if let Some(name) = self.protocols.iter().flat_map(|names| names.iter()).find(|name| version(name).is_none()) {
            return Err(Invalid::new(format!("`{name}` is neither `TLSv1.2` nor `TLSv1.3`")).within("protocols"));
        }
        let offered = ClientConfig::builder_with_provider(self.provider()).with_protocol_versions(&self.versions());
        offered
            .map_err(|_| Invalid::new("no cipher suite is left for these protocols; only AEAD suites are offered"))?;
        Ok(self)
    }

    fn versions(&self) -> Vec<&'static SupportedProtocolVersion> {
        let named = |names: &List<String>| names.iter().filter_map(|name| version(name)).collect();
        self.protocols.as_ref().map_or(rustls::ALL_VERSIONS.to_vec(), named)
    }

    fn provider(&self) -> Arc<CryptoProvider> {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.cipher_suites.retain(|suite| {
            let name = format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
            self.ciphers.as_ref().is_none_or(|names| names.contains(&name)) && !self.exclude_ciphers.contains(&name)
        });
        Arc::new(provider)
    }

    fn identity(&self) -> io::Result<Option<Identity>> {
        let password = self.password.as_deref().unwrap_or_default();
        self.cert.as_ref().map(|cert| keystore::identity(cert, self.key.as_deref(), password)).transpose()
    }

    fn unusable(&self, error: rustls::Error) -> io::Error {
        io::Error::other(format!("cannot use {}: {error}", self.cert.as_deref().unwrap_or("TLS".as_ref()).display()))
    }

    fn server(&self) -> io::Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(self.provider()).with_protocol_versions(&self.versions());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(keystore::trusted(path, self.ca_password.as_deref())?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), self.provider())
                    .build()
                    .map_err(io::Error::other)?
            }
        };
        let (chain, key) = self.identity()?.ok_or(io::ErrorKind::NotFound)?;
        let config =
            builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let mut config = config.map_err(|error| self.unusable(error))?;
        // A sender that only writes never reads them, and closing with unread data resets the connection.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn client(&self) -> io::Result<ClientConfig> {
        let trusted = match &self.ca {
            Some(path) => keystore::trusted(path, self.ca_password.as_deref())?,
            None if self.verify == Some(Verify::None) => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let name = self.server_name.clone().map(ServerName::try_from).transpose().map_err(io::Error::other)?;
        let verifier = verify::Verifier::new(trusted, self.verify.unwrap_or_default(), name, &self.provider());
        let builder = ClientConfig::builder_with_provider(self.provider()).with_protocol_versions(&self.versions());
        let builder =
            builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| self.unusable(error)),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// Changes whenever one of its files does.
    fn stamp(&self) -> Stamp {
        let files = [&self.cert, &self.key, &self.ca, &self.client_ca];
        files.map(|path| {
            path.as_ref()?.metadata().ok().map(|meta| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
        })
    }
}

fn version(name: &str) -> Option<&'static SupportedProtocolVersion> {
    match name {
        "TLSv1.2" => Some(&rustls::version::TLS12),
        "TLSv1.3" => Some(&rustls::version::TLS13),
        _ => None,
    }
}

type Stamp = [Option<(u64, u64, i64, i64)>; 4];

pub struct Tls<Config> {
    options: TlsOptions,
    build: fn(&TlsOptions) -> io::Result<Config>,
    loaded: Mutex<Option<(Stamp, Arc<Config>)>>,
}

pub type Acceptor = Tls<ServerConfig>;
pub type Connector = Tls<ClientConfig>;

impl<Config> Tls<Config> {
    /// Reads the files if they are new. While they are being replaced and do not fit, the last good ones serve.
    pub fn config(&self) -> io::Result<Arc<Config>> {
        let (stamp, mut loaded) = (self.options.stamp(), self.loaded.lock());
        let config = match loaded.clone() {
            Some((known, config)) if known == stamp => config,
            None => Arc::new((self.build)(&self.options)?),
            Some((_, old)) => (self.build)(&self.options)
                .inspect_err(|error| tracing::warn!("{error}; going on with the former certificates"))
                .map_or(old, Arc::new),
        };
        Ok(loaded.insert((stamp, config)).1.clone())
    }
}

impl Acceptor {
    pub fn for_listener(options: TlsOptions, base: &Path) -> Result<Self, Invalid> {
        let refusal = match &options {
            TlsOptions { cert: None, .. } => Some("a listener needs a `cert`"),
            TlsOptions { ca: Some(_), client_ca: None, .. } => {
                Some("a listener checks senders by `client_ca`, not `ca`")
            }
            TlsOptions { verify: Some(_), .. } | TlsOptions { server_name: Some(_), .. } => {
                Some("`verify` and `server_name` are for clients")
            }
            _ => None,
        };
        let options = refusal.map_or_else(|| options.checked(base), |why| Err(Invalid::new(why)));
        Ok(Self {
            options: options.map_err(|invalid| invalid.within("tls"))?,
            build: TlsOptions::server,
            loaded: Mutex::default(),
        })
    }

    pub async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        let accepted = TlsAcceptor::from(self.config()?).accept(stream).await;
        Ok(Box::new(accepted.map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))?))
    }
}

impl Connector {
    pub fn for_client(options: TlsOptions, base: &Path) -> Result<Self, Invalid> {
        let options = match options.client_ca {
            Some(_) => Err(Invalid::new("a client checks the server by `ca`, not `client_ca`")),
            None => options.checked(base),
        };
        Ok(Self {
            options: options.map_err(|invalid| invalid.within("tls"))?,
            build: TlsOptions::client,
            loaded: Mutex::default(),
        })
    }

    pub async fn connect(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(self.options.server_name.as_deref().unwrap_or(host).to_owned());
        let connected = TlsConnector::from(self.config()?).connect(name.map_err(io::Error::other)?, stream).await;
        Ok(Box::new(connected.map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))?))
    }
}
