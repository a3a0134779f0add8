//! The arguments of `serve`, `ui` and `token`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use sandtree_runtime::Name;

use super::{Format, duration, name};
use crate::gateway::Address;
use crate::policy_flags::PolicyFlags;

#[derive(Args)]
pub struct Serve {
    /// PORT on the loopback, IP:PORT, or the path of a unix socket [default: gateway/socket in the state folder]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub listen: Vec<Address>,
    /// Let jobs start from this project
    #[arg(long, value_name = "[NAME=]DIR")]
    pub project: Vec<String>,
    /// Let jobs start from this image
    #[arg(long, value_name = "NAME=IMAGE")]
    pub template: Vec<String>,
    /// Let principals merge a job into its project, but for protected paths
    #[arg(long)]
    pub allow_merge: bool,
    /// Also answer requests for this host name
    #[arg(long, value_name = "NAME")]
    pub host: Vec<String>,
    /// The certificate chain, as PEM; needed beyond the loopback
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The largest file or input that one request may send
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    pub max_upload: u64,
    /// Serve this process alone: know no token, and end all jobs and exit when it ends
    #[arg(long, value_name = "PID", requires = "listen", value_parser = clap::value_parser!(i32).range(1..))]
    pub owner: Option<i32>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Ui {
    /// The port on the loopback [default: a free one]
    #[arg(long)]
    pub port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    pub no_open: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token for a principal; it is shown only now
    Create(NewToken),
    /// List the principals that have a token
    Ls(Format),
    /// Refuse a principal's token from now on; its jobs stay
    Revoke {
        #[arg(value_parser = name)]
        name: Name,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct NewToken {
    /// The principal, who owns the jobs that the token makes
    #[arg(value_parser = name)]
    pub name: Name,
    /// Let it do all that you can to the gateway's projects, and see every job
    #[arg(long)]
    pub operator: bool,
    /// How many jobs it may have at once
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    pub max_jobs: u32,
    /// How many commands, transfers and streams it may have at once
    #[arg(long, value_name = "COUNT", default_value_t = 256)]
    pub max_calls: u32,
    /// How many requests it may make in a second
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_rate: u32,
    /// How far ahead it may put a job's end
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration)]
    pub max_ttl: Duration,
    #[command(flatten)]
    pub format: Format,
}

impl TokenCommand {
    pub fn format(&self) -> &Format {
        match self {
            Self::Create(NewToken { format, .. }) | Self::Ls(format) | Self::Revoke { format, .. } => format,
        }
    }
}

fn size(text: &str) -> Result<u64, String> {
    text.parse::<sandtree_policy::Size>().map(|size| size.0).map_err(|why| format!("it {why}"))
}

fn address(text: &str) -> Result<Address, &'static str> {
    if let Some(path) =
        text.strip_prefix("unix://").or(text.strip_prefix("unix:")).or(text.contains('/').then_some(text))
    {
        return if text.starts_with("http") { Err("leave the scheme out") } else { Ok(Address::Unix(path.into())) };
    }
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address = port.map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).or_else(|_| text.parse());
    address.map(Address::Tcp).map_err(|_| "write 8080, 0.0.0.0:8443, [::1]:8080 or ./socket")
}
