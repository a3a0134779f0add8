//! The route and the NAT rules that bring a client's connection to the gate, whatever address it dials.
//!
//! They are a convenience and no boundary: with none of them, nothing leaves the namespace at all. What no rule of the
//! policy could allow is refused by the kernel at once, which tells us of it.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};

use ipnet::{IpNet, Ipv4Net};
use libc::{IPPROTO_TCP, IPPROTO_UDP, NFT_REG_1, NFT_REG_2, NLM_F_APPEND, NLM_F_CREATE};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use sandtree_policy::network::{HostPattern, Target};

use super::netlink::{self, Messages};
use super::{DEAD_END, GATE, OWN, STAND_INS};

const NAME: &[u8] = b"sandtree\0";
const LOG_GROUP: [u8; 2] = [0, 1];
const LOOPBACK_INDEX: [u8; 4] = 1u32.to_ne_bytes();
const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);
const EVERYWHERE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0);

/// More would not fit one message. All connections then go to the gate.
const MOST_RULES: usize = 200;

pub struct Steering {
    netfilter: OwnedFd,
    /// Whether the sandbox has the host's `resolv.conf`, which may name a server on the loopback.
    has_hosts_resolver: bool,
    has_rules: bool,
}

/// Hears of each first packet that is steered to the dead end.
pub struct Strays(OwnedFd);

pub struct Refused {
    pub is_tcp: bool,
    pub to: SocketAddrV4,
}

/// The expressions of one rule. The attributes' numbers are those of `linux/netfilter/nf_tables.h`.
struct Rule<'a>(&'a mut Messages);

impl Rule<'_> {
    fn expression(&mut self, name: &[u8], data: impl FnOnce(&mut Messages) -> &mut Messages) -> &mut Self {
        self.0.nested(1, |element| element.bytes(1, name).nested(2, data));
        self
    }

    fn compare(&mut self, operator: i32, value: &[u8]) -> &mut Self {
        self.expression(b"cmp\0", |cmp| {
            cmp.number(1, NFT_REG_1).number(2, operator).nested(3, |data| data.bytes(1, value))
        })
    }

    fn load(&mut self, header: i32, offset: i32, length: i32) -> &mut Self {
        self.expression(b"payload\0", |load| {
            load.number(1, NFT_REG_1).number(2, header).number(3, offset).number(4, length)
        })
    }

    fn to(&mut self, network: Ipv4Net) -> &mut Self {
        self.load(libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4)
            .compare(libc::NFT_CMP_GTE, &network.network().octets())
            .compare(libc::NFT_CMP_LTE, &network.broadcast().octets())
    }

    fn port(&mut self, protocol: i32, port: Option<u16>) -> &mut Self {
        self.load(libc::NFT_PAYLOAD_NETWORK_HEADER, 9, 1).compare(libc::NFT_CMP_EQ, &[protocol as u8]);
        match port {
            Some(port) => {
                self.load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2).compare(libc::NFT_CMP_EQ, &port.to_be_bytes())
            }
            None => self,
        }
    }

    fn set(&mut self, register: i32, data: impl FnOnce(&mut Messages) -> &mut Messages) -> &mut Self {
        self.expression(b"immediate\0", |set| set.number(1, register).nested(2, data))
    }

    fn leave(&mut self) {
        self.set(libc::NFT_REG_VERDICT, |data| data.nested(2, |verdict| verdict.number(1, libc::NF_ACCEPT)));
    }

    fn steer(&mut self, to: SocketAddrV4) {
        self.set(NFT_REG_1, |data| data.bytes(1, &to.ip().octets()))
            .set(NFT_REG_2, |data| data.bytes(1, &to.port().to_be_bytes()))
            .expression(b"nat\0", |nat| {
                nat.number(1, libc::NFT_NAT_DNAT)
                    .number(2, libc::NFPROTO_IPV4)
                    .number(3, NFT_REG_1)
                    .number(5, NFT_REG_2)
            });
    }
}

fn change(batch: &mut Messages, kind: i32, flags: i32, attributes: impl FnOnce(&mut Messages) -> &mut Messages) {
    let fixed = [libc::NFPROTO_IPV4 as u8, 0, 0, 0];
    batch.message(libc::NFNL_SUBSYS_NFTABLES << 8 | kind, flags, &fixed, |message| {
        _ = attributes(message.bytes(1, NAME))
    });
}

fn rule(batch: &mut Messages, build: impl FnOnce(&mut Rule)) {
    change(batch, libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, |rule| {
        rule.bytes(2, NAME).nested(4, |list| {
            build(&mut Rule(list));
            list
        })
    });
}

/// Where a connection to one of `allowed` can be headed, each with its port or with none for all.
fn destinations(allowed: &[Target]) -> BTreeSet<(Ipv4Net, Option<u16>)> {
    let mut all = BTreeSet::new();
    for target in allowed {
        let network = match target.host {
            HostPattern::Any => EVERYWHERE,
            HostPattern::Network(IpNet::V4(network)) => network,
            HostPattern::Network(IpNet::V6(_)) => continue,
            _ => STAND_INS,
        };
        all.extend(target.ports.split().into_iter().map(|ports| (network, ports.single())));
    }
    if all.len() > MOST_RULES { BTreeSet::from([(EVERYWHERE, None)]) } else { all }
}

impl Steering {
    /// Gives the loopback the sandbox's address, and routes all others to it.
    pub fn new(route: OwnedFd, netfilter: OwnedFd, has_hosts_resolver: bool) -> io::Result<Self> {
        let (mut messages, own, family) = (Messages::default(), OWN.octets(), libc::AF_INET as u8);
        // Both may be there from a try that failed further on.
        let flags = NLM_F_CREATE | libc::NLM_F_REPLACE;
        let address = [[family, 32, 0, libc::RT_SCOPE_UNIVERSE], LOOPBACK_INDEX];
        messages.message(libc::RTM_NEWADDR.into(), flags, address.as_flattened(), |address| {
            address.bytes(libc::IFA_LOCAL, &own);
        });
        let default = [
            [family, 0, 0, 0],
            [libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST],
            [0; 4],
        ];
        messages.message(libc::RTM_NEWROUTE.into(), flags, default.as_flattened(), |route| {
            route.bytes(libc::RTA_OIF, &LOOPBACK_INDEX).bytes(libc::RTA_PREFSRC, &own);
        });
        messages.send(route.as_fd())?;
        Ok(Self { netfilter, has_hosts_resolver, has_rules: false })
    }

    /// Replaces the rules in one step. Connections that exist are not touched.
    pub fn apply(&mut self, allowed: &[Target]) -> io::Result<()> {
        let mut batch = Messages::default();
        let subsystem = [0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8];
        batch.message(libc::NFNL_MSG_BATCH_BEGIN, 0, &subsystem, |_| {});
        if !self.has_rules {
            change(&mut batch, libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, |table| table);
            change(&mut batch, libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, |chain| {
                chain.bytes(3, NAME).bytes(7, b"nat\0");
                chain.nested(4, |hook| hook.number(1, libc::NF_INET_LOCAL_OUT).number(2, libc::NF_IP_PRI_NAT_DST))
            });
        }
        change(&mut batch, libc::NFT_MSG_DELRULE, 0, |all| all.bytes(2, NAME));
        let lookups = |batch: &mut Messages| {
            [IPPROTO_UDP, IPPROTO_TCP].map(|protocol| rule(batch, |rule| rule.port(protocol, Some(53)).steer(GATE)))
        };
        self.has_hosts_resolver.then(|| lookups(&mut batch));
        [LOOPBACK, OWN.into()].into_iter().for_each(|network| rule(&mut batch, |rule| rule.to(network).leave()));
        (!self.has_hosts_resolver).then(|| lookups(&mut batch));
        for (network, port) in destinations(allowed) {
            rule(&mut batch, |rule| rule.to(network).port(IPPROTO_TCP, port).steer(GATE));
        }
        rule(&mut batch, |rule| rule.expression(b"log\0", |log| log.bytes(1, &LOG_GROUP)).steer(DEAD_END));
        batch.message(libc::NFNL_MSG_BATCH_END, 0, &subsystem, |_| {});
        batch.send(self.netfilter.as_fd()).inspect(|()| self.has_rules = true)
    }
}

impl Refused {
    /// `message` is netfilter's log of a packet.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let packet = netlink::find(message, 4, libc::NFULA_PAYLOAD as u16)?;
        let address: [u8; 4] = *packet.get(16..)?.first_chunk()?;
        let port = *packet.get(usize::from(packet[0] & 0xf) * 4 + 2..)?.first_chunk()?;
        let to = SocketAddrV4::new(address.into(), u16::from_be_bytes(port));
        Some(Self { is_tcp: i32::from(packet[9]) == IPPROTO_TCP, to })
    }
}

impl Strays {
    pub fn new(netfilter: OwnedFd) -> io::Result<Self> {
        let mut messages = Messages::default();
        let kind = libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG;
        messages.message(kind, 0, [[0; 2], LOG_GROUP].as_flattened(), |config| {
            // The longest IP header and the ports, each packet at once.
            let mode = [0, 0, 0, 64, libc::NFULNL_COPY_PACKET as u8, 0];
            config.bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8]);
            config.bytes(libc::NFULA_CFG_MODE as u16, &mode).number(libc::NFULA_CFG_QTHRESH as u16, 1);
        });
        messages.send(netfilter.as_fd()).map(|()| Self(netfilter))
    }

    /// `Ok(None)` where packets came faster than they were read, or one makes no sense.
    pub fn take(&self) -> io::Result<Option<Refused>> {
        let mut message = [0; 1024];
        let length = match rustix::net::recv(&self.0, &mut message, RecvFlags::DONTWAIT) {
            Err(Errno::NOBUFS) => 0,
            received => received?.0,
        };
        Ok(Refused::parse(&message[..length]))
    }
}
