//! Where a package manager fetches from.

pub struct Registry {
    pub host: String,
    pub port: u16,
    /// With no login, query or fragment.
    pub address: String,
    pub has_login: bool,
    /// The setting that names it. `None` for a manager's default.
    pub origin: Option<String>,
    /// What tells a manager inside of it, since its settings in home are not there.
    pub variable: Option<&'static str>,
}

impl Registry {
    /// `None` unless it is a plain address on the web. So no setting can add a line to the policy.
    pub fn parse(address: &str, origin: Option<String>) -> Option<Self> {
        let (scheme, rest) = address.trim().rsplit_once("://")?;
        let scheme = scheme.rsplit('+').next()?.to_lowercase();
        let usual_port = [("https", 443), ("http", 80)].into_iter().find(|(name, _)| *name == scheme)?.1;
        // A password may hold a slash, so all before the last at sign counts as the login, unless that starts a scope.
        let login = rest.rfind('@').filter(|&at| !rest[..at].ends_with('/'));
        let rest = rest[login.map_or(0, |at| at + 1)..].split(['?', '#']).next()?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)?),
            None => (authority, usual_port),
        };
        let is_plain = |text: &str, more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
        (!host.is_empty() && is_plain(host, ".-_[]:") && is_plain(path, "/.-_~%@+")).then(|| Self {
            host: host.to_lowercase(),
            port,
            address: format!("{scheme}://{authority}{path}"),
            has_login: login.is_some(),
            origin,
            variable: None,
        })
    }

    pub fn target(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.host == "localhost"
            || self.host == "[::1]"
            || self.host.parse().is_ok_and(|it: std::net::Ipv4Addr| it.is_loopback())
    }
}
