//! `serve` and `ui`: sandboxes over HTTP.
//!
//! ```text
//! client ──HTTP──> door ──> route ──link──> handler ──> a sandbox's keeper
//! ```
//!
//! The runtime blocks and forks, so each request that touches a sandbox gets a process of its own: a [`handler`], forked
//! from the [`zygote`]. That has never seen a token or another request, so neither can reach a sandbox's memory.

mod api;
mod asked;
mod call;
mod chore;
mod console;
mod door;
mod e2b;
mod errand;
mod failure;
mod handler;
mod jobs;
mod link;
mod listen;
mod metrics;
mod openapi;
mod route;
mod settings;
mod store;
mod token;
mod zygote;

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use listen::Address;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use sandtree_error::{Context, Error, Result};
use sandtree_files::Lock;
use sandtree_runtime::Project;
use serde_json::json;
pub use token::token;

use self::listen::Listener;
use self::settings::Settings;
use self::store::Store;
use self::zygote::Zygote;
use crate::arguments::{Serve, Ui};
use crate::output::report;

pub struct Gateway {
    settings: Settings,
    store: Store,
    zygote: Zygote,
    door: door::Door,
    jobs: jobs::Active,
    metrics: metrics::Metrics,
}

/// A panic ends the process, so no lock is ever left poisoned.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It waits on a thread, since tokio takes no such descriptor without `unsafe`.
async fn readable(descriptor: OwnedFd) {
    let (told, heard) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None));
        drop(told);
    });
    let _ = heard.await;
}

pub fn serve(nowhere: &Project, asked: &Serve) -> Result<u8> {
    let settings = Settings::of_serve(nowhere, asked)?;
    let zygote = Zygote::start(&settings)?;
    let (store, _lock) = match asked.owner {
        Some(_) => (Store::in_memory()?, None),
        None => (Store::open(&settings.folder)?, Some(sole_use(&settings)?)),
    };
    let tls = asked.tls_cert.as_deref().zip(asked.tls_key.as_deref()).map(listen::tls).transpose()?;
    let usual = [Address::Unix(settings.folder.join("socket"))];
    let addresses = if asked.listen.is_empty() { &usual } else { &asked.listen[..] };
    let listeners = addresses.iter().map(|address| Listener::bind(address, tls.clone())).collect::<Result<Vec<_>>>()?;
    let urls = Vec::from_iter(listeners.iter().map(|listener| listener.url.as_str()));
    let mut words = format!("sandtree: serving on {}", urls.join(" and "));
    if listeners.iter().any(Listener::is_tcp) && store.principals()?.is_empty() {
        words += "\nnext: sandtree token create NAME";
    }
    report(&asked.format, json!({ "urls": urls }), words)?;
    let status = run(Gateway::new(settings, store, zygote), listeners);
    addresses.iter().for_each(Address::release);
    status
}

pub fn ui(project: &Project, asked: &Ui) -> Result<u8> {
    let settings = Settings::of_ui(project)?;
    let (zygote, store) = (Zygote::start(&settings)?, Store::in_memory()?);
    let token = store.create_token(&store::Principal::operator())?;
    let listener = Listener::bind(&Address::Tcp((Ipv4Addr::LOCALHOST, asked.port.unwrap_or(0)).into()), None)?;
    // A browser sends nobody what follows the `#`.
    let url = format!("{}/#token={token}", listener.url);
    report(&asked.format, json!({ "url": url }), format_args!("sandtree: the console is at {url}\nCtrl-C ends it"))?;
    (!asked.no_open).then(|| console::open(&settings.folder, &url));
    run(Gateway::new(settings, store, zygote), vec![listener])
}

/// Two gateways on one list of jobs would each miss the other's calls when a job is cancelled.
fn sole_use(settings: &Settings) -> Result<Lock> {
    Lock::attempt(&settings.folder).doing(|| "lock the gateway's folder")?.ok_or_else(|| {
        let hint = "end that one, or set SANDTREE_HOME to another folder; --listen can be repeated";
        Error::new("gateway_running", "a gateway is already serving from this state folder", hint)
    })
}

impl Gateway {
    fn new(settings: Settings, store: Store, zygote: Zygote) -> Arc<Self> {
        let (door, jobs, metrics) = Default::default();
        Arc::new(Self { settings, store, zygote, door, jobs, metrics })
    }

    /// Never, where it has no owner.
    async fn outlive_owner(self: &Arc<Self>) -> Result<()> {
        let Some(owner) = self.settings.owner.and_then(Pid::from_raw) else { return std::future::pending().await };
        match pidfd_open(owner, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH) => {}
            process => readable(process.doing(|| "watch the owner")?).await,
        }
        self.end_all().await
    }
}

fn run(gateway: Arc<Gateway>, listeners: Vec<Listener>) -> Result<u8> {
    sandtree_sys::process::raise_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "start the server")?;
    runtime.block_on(async {
        let router = route::router(&gateway);
        let serving = listeners.into_iter().map(|listener| listener.serve(router.clone()));
        tokio::select! {
            served = futures_util::future::try_join_all(serving) => served.map(drop),
            tended = gateway.tend() => tended,
            ended = gateway.outlive_owner() => ended,
            lost = gateway.zygote.lost() => Err(lost),
        }
    })?;
    Ok(0)
}
