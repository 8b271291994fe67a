//! Who may send to a listener.

use std::net::IpAddr;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use ipnet::IpNet;
use millrace_net::machine;

/// `allow` or `deny`, then `:ip:` or `:name:`, then a pattern with `*` and `?`. After `ip`, also a network such as
/// `10.0.0.0/8`. `name:localhost` is this machine.
#[derive(Debug, Clone)]
pub struct Rule {
    allows: bool,
    test: Test,
}

#[derive(Debug, Clone)]
enum Test {
    Anyone,
    Local,
    Network(IpNet),
    Address(GlobMatcher),
    Name(GlobMatcher),
}

millrace_model::text_option!(Rule, "`allow` or `deny`, `:ip:` or `:name:`, and a pattern");

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{text}` is not a rule; write one such as `allow:ip:10.0.*`, `allow:name:localhost` or `deny:ip:*`"
            )
        };
        let lower = text.trim().to_lowercase();
        let [verdict @ ("allow" | "deny"), kind, pattern] = lower.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return Err(wrong());
        };
        let glob = || GlobBuilder::new(pattern).case_insensitive(true).build().map(|glob| glob.compile_matcher());
        let test = match (kind, pattern) {
            ("ip" | "name", "*") => Test::Anyone,
            ("name", "localhost") => Test::Local,
            ("ip", network) if network.contains('/') => Test::Network(network.parse().map_err(|_| wrong())?),
            ("ip", _) => Test::Address(glob().map_err(|_| wrong())?),
            ("name", _) => Test::Name(glob().map_err(|_| wrong())?),
            _ => return Err(wrong()),
        };
        Ok(Self { allows: verdict == "allow", test })
    }
}

pub async fn allows(rules: &[Rule], peer: IpAddr, local: IpAddr) -> bool {
    for rule in rules {
        let fits = match &rule.test {
            Test::Anyone => true,
            Test::Local => peer.is_loopback() || peer == local.to_canonical(),
            Test::Network(network) => network.contains(&peer),
            Test::Address(glob) => glob.is_match(peer.to_string()),
            Test::Name(glob) => {
                let name = machine::name_of(peer).await;
                glob.is_match(&name) && (!rule.allows || machine::has_address(&name, peer).await)
            }
        };
        if fits {
            return rule.allows;
        }
    }
    true
}
