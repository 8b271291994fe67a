//! The names and addresses of machines. Each of this machine's is looked up once.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::sync::LazyLock;

pub fn name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| dns_lookup::get_hostname().unwrap_or("localhost".to_owned()));
    &NAME
}

fn resolved() -> Option<IpAddr> {
    static ADDRESS: LazyLock<Option<IpAddr>> =
        LazyLock::new(|| (name(), 0).to_socket_addrs().ok()?.map(|found| found.ip()).min_by_key(IpAddr::is_ipv6));
    *ADDRESS
}

/// What this machine's name resolves to.
pub fn address() -> IpAddr {
    resolved().unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// What that address resolves back to.
pub fn full_name() -> &'static str {
    static FULL: LazyLock<Option<String>> = LazyLock::new(|| dns_lookup::lookup_addr(&resolved()?).ok());
    FULL.as_deref().unwrap_or(name())
}

/// A peer's name, or its address if it has none.
pub async fn name_of(peer: IpAddr) -> String {
    let found = tokio::task::spawn_blocking(move || dns_lookup::lookup_addr(&peer)).await;
    found.ok().and_then(Result::ok).unwrap_or_else(|| peer.to_string())
}

/// Whether a name resolves to this address. Whoever owns an address can give it any name, but not the reverse.
pub async fn has_address(name: &str, peer: IpAddr) -> bool {
    tokio::net::lookup_host((name, 0)).await.is_ok_and(|mut found| found.any(|found| found.ip() == peer))
}
