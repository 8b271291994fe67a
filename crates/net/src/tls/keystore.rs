//! Certificates and keys from PEM, JKS and PKCS#12 files. As in Java, the contents tell which it is.

use std::io;
use std::path::Path;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::Buf;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

const JKS: &[u8] = b"\xfe\xed\xfe\xed";
const SHA1_LEN: usize = 20;

/// A chain of certificates, and the key of the first.
pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[derive(Default)]
struct Contents {
    /// Those of the key, if it is a keystore with one.
    chain: Vec<CertificateDer<'static>>,
    others: Vec<CertificateDer<'static>>,
    key: Option<PrivateKeyDer<'static>>,
}

fn problem(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {why}", path.display()))
}

fn read(path: &Path, password: Option<&str>) -> io::Result<Contents> {
    let bytes = std::fs::read(path).map_err(|error| problem(path, error))?;
    let contents = match &bytes[..] {
        bytes if bytes.starts_with(JKS) => jks(bytes, password).map_err(str::to_owned),
        [0x30, 0x80..=0xff, ..] => pkcs12(&bytes, password.unwrap_or_default()),
        pem => {
            // An editor may have put a byte order mark before the first line.
            let pem = pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem);
            let chain =
                CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|error| error.to_string());
            chain.map(|chain| Contents { chain, others: Vec::new(), key: PrivateKeyDer::from_pem_slice(pem).ok() })
        }
    };
    contents.map_err(|why| problem(path, why))
}

pub fn identity(cert: &Path, key: Option<&Path>, password: &str) -> io::Result<Identity> {
    let Contents { chain, key: own, .. } = read(cert, Some(password))?;
    if chain.is_empty() {
        return Err(problem(cert, "it holds no certificate that goes with a key; PEM, JKS and PKCS#12 are read"));
    }
    let found = key.map_or(Ok(own), |key| read(key, Some(password)).map(|contents| contents.key))?;
    Ok((chain, found.ok_or_else(|| problem(key.unwrap_or(cert), "it holds no private key, or one in encrypted PEM"))?))
}

pub fn trusted(path: &Path, password: Option<&str>) -> io::Result<Vec<CertificateDer<'static>>> {
    let Contents { chain, others, .. } = read(path, password)?;
    let all = Some([chain, others].concat()).filter(|all| !all.is_empty());
    all.ok_or_else(|| problem(path, "it holds no certificate; PEM, JKS and PKCS#12 are read"))
}

fn pkcs12(bytes: &[u8], password: &str) -> Result<Contents, String> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)
        .map_err(|error| format!("the password is wrong, or it is not a PKCS#12 keystore ({error})"))?;
    let mut contents = Contents::default();
    if let Some((_, entry)) = store.private_key_chain() {
        contents.chain = entry.certs().iter().map(|cert| cert.as_der().to_vec().into()).collect();
        contents.key = Some(PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into());
    }
    for (_, entry) in store.entries() {
        if let KeyStoreEntry::Certificate(cert) = entry {
            contents.others.push(cert.as_der().to_vec().into());
        }
    }
    Ok(contents)
}

fn sha1(parts: &[&[u8]]) -> Vec<u8> {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts.concat()).as_ref().to_vec()
}

/// Without a password its seal is not checked and its keys are not read, as in Java.
fn jks(bytes: &[u8], password: Option<&str>) -> Result<Contents, &'static str> {
    const DAMAGED: &str = "the JKS keystore is damaged";
    let password: Option<Vec<u8>> = password.map(|text| text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    let (body, seal) = bytes.split_last_chunk::<SHA1_LEN>().ok_or(DAMAGED)?;
    if password.as_ref().is_some_and(|password| sha1(&[password, b"Mighty Aphrodite", body]) != seal) {
        return Err("the password is wrong, or the JKS keystore is damaged");
    }
    let (mut contents, protected) = jks_entries(body).ok_or(DAMAGED)?;
    if let Some((protected, password)) = protected.zip(password) {
        let key = unprotect(protected, &password).ok_or("its key has another password than the keystore")?;
        contents.key = Some(PrivatePkcs8KeyDer::from(key).into());
    }
    Ok(contents)
}

/// The certificates, and the first key as it is stored.
fn jks_entries(body: &[u8]) -> Option<(Contents, Option<&[u8]>)> {
    fn sized<'a>(rest: &mut &'a [u8], len_bytes: usize) -> Option<&'a [u8]> {
        let len = rest.try_get_uint(len_bytes).ok()?;
        rest.split_off(..len as usize)
    }
    let (rest, mut contents, mut protected) = (&mut body.get(JKS.len()..)?, Contents::default(), None);
    let version = rest.try_get_u32().ok()?;
    let certificate = |rest: &mut &[u8]| {
        if version == 2 {
            sized(rest, 2)?;
        }
        Some(CertificateDer::from(sized(rest, 4)?.to_vec()))
    };
    for _ in 0..rest.try_get_u32().ok()? {
        let (tag, _alias, _date) = (rest.try_get_u32().ok()?, sized(rest, 2)?, rest.try_get_u64().ok()?);
        if tag == 1 {
            let key = sized(rest, 4)?;
            let chain = (0..rest.try_get_u32().ok()?).map(|_| certificate(rest)).collect::<Option<Vec<_>>>()?;
            let list = if protected.is_none() { &mut contents.chain } else { &mut contents.others };
            list.extend(chain);
            protected.get_or_insert(key);
        } else {
            contents.others.push(certificate(rest)?);
        }
    }
    Some((contents, protected))
}

/// A key is stored as a salt, the key under a stream of chained SHA-1 digests, and a digest to check it by.
fn unprotect(der: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    fn element<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let len = match rest.try_get_u16().ok()? as u8 {
            long @ 0x81..=0x84 => rest.try_get_uint(usize::from(long - 0x80)).ok()?,
            short => short.into(),
        };
        rest.split_off(..len as usize)
    }
    let mut fields = element(&mut &der[..])?;
    let (_algorithm, protected) = (element(&mut fields)?, element(&mut fields)?);
    let (salt, rest) = protected.split_at_checked(SHA1_LEN)?;
    let (hidden, check) = rest.split_last_chunk::<SHA1_LEN>()?;
    let stream = std::iter::successors(Some(sha1(&[password, salt])), |last| Some(sha1(&[password, last])));
    let key: Vec<u8> = hidden.iter().zip(stream.flatten()).map(|(byte, mask)| byte ^ mask).collect();
    (sha1(&[password, &key]) == check).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_jks_keystore_is_read_or_refused_without_a_panic() {
        let entry = [&[0, 0, 0, 2, 0, 1, b'a'][..], &[0; 8], &[0, 1, b'X', 0, 0, 0, 3, 1, 2, 3]].concat();
        let store = [JKS, &[0, 0, 0, 2, 0, 0, 0, 2], &entry, &entry, &[0; SHA1_LEN]].concat();
        assert_eq!(jks(&store, None).unwrap().others.len(), 2);
        assert!(jks(&store, Some("wrong")).is_err());
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut damaged = store[..rng.usize(1..=store.len())].to_vec();
            let at = rng.usize(..damaged.len());
            damaged[at] = rng.u8(..) >> rng.u8(..8);
            assert!(jks(&damaged, None).map_or(0, |contents| contents.others.len()) <= 2);
            assert!(unprotect(&damaged, b"").is_none());
        }
    }
}
