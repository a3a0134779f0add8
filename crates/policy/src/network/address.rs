//! Addresses: which are nobody's to reach by name alone, and the rules that give one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::host::network;
use super::{HostPattern, port};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Public,
    Loopback,
    LinkLocal,
    Private,
    /// One of the host's own.
    Own,
    /// Not for hosts on the internet.
    Reserved,
}

#[rustfmt::skip]
const V4: &[([u8; 4], u32, Class)] = &[
    // Linux takes 0.0.0.0 for the machine itself.
    ([0, 0, 0, 0], 8, Class::Loopback), ([127, 0, 0, 0], 8, Class::Loopback),
    // Most clouds serve a machine's credentials here, and Azure its agent at the second.
    ([169, 254, 0, 0], 16, Class::LinkLocal), ([168, 63, 129, 16], 32, Class::LinkLocal),
    ([10, 0, 0, 0], 8, Class::Private), ([172, 16, 0, 0], 12, Class::Private), ([192, 168, 0, 0], 16, Class::Private),
    // Carriers' NAT, and VPNs that borrow its range.
    ([100, 64, 0, 0], 10, Class::Private),
    // Protocols, documentation, benchmarks, and from multicast up.
    ([192, 0, 0, 0], 24, Class::Reserved), ([192, 0, 2, 0], 24, Class::Reserved), ([198, 51, 100, 0], 24, Class::Reserved),
    ([203, 0, 113, 0], 24, Class::Reserved), ([198, 18, 0, 0], 15, Class::Reserved), ([224, 0, 0, 0], 3, Class::Reserved),
];

/// The IPv4 address that a packet for `address` is passed on to, by the host, by NAT64 or by 6to4.
pub(super) fn embedded(address: IpAddr) -> IpAddr {
    let IpAddr::V6(six) = address else { return address };
    match six.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

impl Class {
    /// `own` are the addresses of the host's interfaces.
    pub fn of(address: IpAddr, own: &[IpAddr]) -> Self {
        let class = match embedded(address) {
            IpAddr::V4(four) => {
                let holds = |&&(first, bits, _): &&(_, u32, _)| {
                    (four.to_bits() ^ u32::from_be_bytes(first)) >> (32 - bits) == 0
                };
                V4.iter().find(holds).map_or(Self::Public, |(.., class)| *class)
            }
            IpAddr::V6(Ipv6Addr::LOCALHOST | Ipv6Addr::UNSPECIFIED) => Self::Loopback,
            IpAddr::V6(six) => match six.segments() {
                [0xfe80..=0xfebf, ..] => Self::LinkLocal,
                [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Self::Private,
                [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => Self::Reserved,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Reserved,
            },
        };
        let is_own = own.contains(&address) || own.contains(&embedded(address));
        if class == Self::Public && is_own { Self::Own } else { class }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "a public address",
            Self::Loopback => "a loopback address",
            Self::LinkLocal => "a link-local address",
            Self::Private => "a private address",
            Self::Own => "this machine's own address",
            Self::Reserved => "a reserved address",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Addresses {
    /// This one is dialled, and no resolver is asked.
    Pinned(IpAddr),
    /// The resolver's answer must lie here, whatever its class.
    Within(IpNet),
}

/// `HOST=ADDRESS` or `HOST=CIDR`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resolve {
    pub host: HostPattern,
    pub to: Addresses,
}

impl Addresses {
    pub fn network(self) -> IpNet {
        match self {
            Self::Pinned(address) => address.into(),
            Self::Within(network) => network,
        }
    }
}

impl FromStr for Resolve {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, to) = text.split_once('=').ok_or("is neither HOST=ADDRESS nor HOST=CIDR")?;
        let network = network(to.trim()).ok_or("has no address or CIDR after the =")?;
        let to = if to.contains('/') { Addresses::Within(network) } else { Addresses::Pinned(network.addr()) };
        match host.trim().parse()? {
            HostPattern::Network(_) => Err("has an address before the =, where a name belongs".into()),
            host => Ok(Self { host, to }),
        }
    }
}

impl fmt::Display for Resolve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to {
            Addresses::Pinned(address) => write!(f, "{}={address}", self.host),
            Addresses::Within(network) => write!(f, "{}={network}", self.host),
        }
    }
}

/// `[HOSTPORT:]PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Publish {
    /// On the host's loopback. Zero asks for a free one, which is chosen before the rule is stored.
    pub outside: u16,
    pub inside: u16,
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split(':').collect::<Vec<_>>()[..] {
            [both] => port(both).map(|both| Self { outside: both, inside: both }),
            ["0", inside] => Ok(Self { outside: 0, inside: port(inside)? }),
            [outside, inside] => Ok(Self { outside: port(outside)?, inside: port(inside)? }),
            _ => Err("is neither PORT nor HOSTPORT:PORT; a port is only ever published on the host's loopback".into()),
        }
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.outside, self.inside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_its_class_also_where_ipv6_carries_it() {
        let own = ["93.184.216.40", "2606:2800::40", "10.0.0.2"].map(|text| text.parse().unwrap());
        let cases = [
            (
                Class::Public,
                "93.184.216.34 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0",
            ),
            (Class::Public, "169.253.255.255 198.20.0.0 223.255.255.255 2606:2800::1 64:ff9b::5db8:d822"),
            (Class::Loopback, "127.0.0.1 127.255.255.254 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1 2002:7f00:1::1"),
            (Class::LinkLocal, "169.254.169.254 168.63.129.16 fe80::1 febf::1 64:ff9b::a9fe:a9fe ::ffff:169.254.0.1"),
            (Class::Private, "10.0.0.2 172.16.0.0 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254 fec0::1"),
            (Class::Own, "93.184.216.40 ::ffff:93.184.216.40 64:ff9b::5db8:d828 2606:2800::40"),
            (Class::Reserved, "224.0.0.1 255.255.255.255 198.19.0.1 192.0.0.192 192.0.2.1 ff02::1 2001:db8::1 2001::1"),
            (Class::Reserved, "::7f00:1 64:ff9b:1::1"),
        ];
        for (class, addresses) in cases {
            addresses.split(' ').for_each(|text| assert_eq!(Class::of(text.parse().unwrap(), &own), class, "{text}"));
        }
    }
}
