//! A destination's URL.

use millrace_model::options::Invalid;

/// Where a path lies.
#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    /// Wherever Hadoop's `fs.defaultFS` says.
    Default,
    Local,
    /// Its URL without a path. With no host, it is the default one.
    Hdfs(String),
    S3 {
        bucket: String,
        keys: Option<(String, String)>,
    },
}

/// Returns the path too. No error repeats the URL, which may hold a secret.
pub fn split(url: &str) -> Result<(Place, &str), Invalid> {
    let is_scheme = |(scheme, _): &(&str, &str)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let Some((scheme, rest)) = url.split_once(":/").filter(is_scheme) else { return Ok((Place::Default, url)) };
    let (scheme, alone) = (scheme.to_ascii_lowercase(), &url[scheme.len() + 1..]);
    let is_s3 = ["s3", "s3a", "s3n"].contains(&&*scheme);
    let (keys, rest) = match rest.strip_prefix('/') {
        // A secret key may hold a slash.
        Some(rest) => match rest.split_once('@').and_then(|(keys, rest)| Some((keys.split_once(':')?, rest))) {
            Some((keys, rest)) if is_s3 && !keys.0.contains('/') => (Some(keys), rest),
            _ => (None, rest),
        },
        None => (None, alone),
    };
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if host.contains('%') {
        return Err(Invalid::new("a host or a bucket cannot have escapes"));
    }
    let plain = |key: &str| key.replace("%2F", "/").replace("%2f", "/").replace("%2B", "+").replace("%2b", "+");
    let place = match &*scheme {
        "file" if ["", "localhost"].contains(&host) => Place::Local,
        "file" => return Err(Invalid::new("a local folder has three slashes, as in `file:///var/log`")),
        "hdfs" | "viewfs" => Place::Hdfs(format!("{scheme}://{host}")),
        _ if is_s3 && host.is_empty() => return Err(Invalid::new("the URL names no bucket")),
        _ if is_s3 => Place::S3 { bucket: host.to_owned(), keys: keys.map(|(id, secret)| (plain(id), plain(secret))) },
        _ => {
            return Err(Invalid::new(format!("Millrace cannot write `{scheme}://`"))
                .help("use `hdfs://`, `viewfs://`, `s3a://` or `file://`"));
        }
    };
    Ok((place, if path.is_empty() { "/" } else { path }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_hadoops_forms() {
        let hdfs = |url: &str| Place::Hdfs(url.to_owned());
        let s3 = |keys: Option<(&str, &str)>| Place::S3 {
            bucket: "b".into(),
            keys: keys.map(|(a, b)| (a.into(), b.into())),
        };
        for (url, place, path) in [
            ("/logs/%H:/x", Place::Default, "/logs/%H:/x"),
            ("logs", Place::Default, "logs"),
            ("file:/logs", Place::Local, "/logs"),
            ("file:///logs", Place::Local, "/logs"),
            ("HDFS://nn:8020", hdfs("hdfs://nn:8020"), "/"),
            ("hdfs:///a:b@c", hdfs("hdfs://"), "/a:b@c"),
            ("s3://b/a:b@c", s3(None), "/a:b@c"),
            ("s3a://id:se/c%2Fret@b/%Y", s3(Some(("id", "se/c/ret"))), "/%Y"),
        ] {
            assert!(split(url) == Ok((place, path)), "{url}");
        }
        assert!(["gs://b/x", "file://logs/x", "s3:///x", "hdfs://%{host}/x"].iter().all(|url| split(url).is_err()));
    }
}
