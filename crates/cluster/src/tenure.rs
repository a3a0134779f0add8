//! One place in the cluster, from its lease to its removal. It holds one pod at a time.

use std::cell::RefCell;
use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kube::api::ListParams;
use sandtree_backends::site::container_name;
use sandtree_backends::site::pod::Model;
use sandtree_backends::site::pod::hall::Hall;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::api::{Api, Kind, text};
use crate::manifest::{self, POOL, Shape};
use crate::obstacle::{Standing, ending, standing};
use crate::stream;
use crate::trouble::{Cause, Trouble};

/// A pod on a node that has gone is never seen to end.
const LEAVING: Duration = Duration::from_secs(60);

/// How long the cluster has to say why a pod has ended.
const INQUEST: Duration = Duration::from_secs(4);

/// In the pool's folder, from its first lease until all is known to be gone.
pub const USED: &str = "used";

pub struct Tenure {
    api: Rc<Api>,
    name: String,
    began: Instant,
    lease: OnceCell<Value>,
    pod: RefCell<Option<String>>,
}

pub struct Pod {
    pub name: String,
    pub address: IpAddr,
    pub shape: Shape,
    pub hall: Rc<Hall>,
    stream: JoinHandle<Vec<u8>>,
}

/// Looks often at first, and then about once a second.
pub async fn pause(since: Instant) {
    sleep((since.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
}

impl From<io::Error> for Trouble {
    fn from(cause: io::Error) -> Self {
        Self::new(Cause::Other, cause.to_string())
    }
}

impl Tenure {
    pub fn new(api: Rc<Api>) -> Self {
        Self { api, name: container_name(), began: Instant::now(), lease: OnceCell::new(), pod: RefCell::default() }
    }

    /// Renews the lease while `work` goes on, and then removes all.
    pub async fn hold(&self, work: impl Future<Output = ()>) {
        let lease = Duration::from(self.api.cluster.lease);
        let renew = async {
            loop {
                sleep(lease / 4).await;
                let change =
                    json!({ "spec": { "activeDeadlineSeconds": (self.began.elapsed() + lease).as_secs() + 1 } });
                // Where it fails four times, the pod is lost, and that is told.
                let _ = self.api.patch(Kind::Job, &self.name, change).await;
            }
        };
        tokio::select! { () = work => {}, () = renew => {} }
        // What stays is left to the pool's last sweep.
        let _ = tokio::join!(self.api.delete(Kind::Job, &self.name), self.remove_pod());
    }

    pub async fn remove_pod(&self) -> Result<(), Trouble> {
        let Some(name) = self.pod.borrow().clone() else { return Ok(()) };
        self.api.remove_pod(&name).await.map(|()| _ = self.pod.take())
    }

    /// Returns once the pod's hall has answered.
    pub async fn raise(&self, model: &Model, shape: Shape) -> Result<Pod, Trouble> {
        self.remove_pod().await?;
        let lease = async || {
            Ok::<_, Trouble>(
                self.api.create(Kind::Job, &self.api.lease(&self.name, &model.image)).await?.unwrap_or_default(),
            )
        };
        let (lease, name) = (self.lease.get_or_try_init(lease).await?, container_name());
        std::fs::write(USED, "")?;
        let asked = self.api.pod(&name, lease, model, shape);
        self.pod.replace(Some(name.clone()));
        let made = self.api.create(Kind::Pod, &asked).await.inspect_err(|_| _ = self.pod.take())?.unwrap_or_default();
        if let Some(addition) = manifest::addition(&asked, &made) {
            return Err(Trouble::new(Cause::Altered, format!("the cluster has added {addition} to the pod")));
        }
        let address = text(&self.await_running(&name).await?, "/status/podIP").parse().map_err(io::Error::other)?;
        let (hall, stream) = self.enter(&name).await?;
        match hall.hindrance.as_ref().filter(|_| shape.confines()) {
            Some(why) => Err(Trouble::new(Cause::Declined, why)),
            None => Ok(Pod { name, address, shape, hall: hall.into(), stream }),
        }
    }

    async fn await_running(&self, name: &str) -> Result<Value, Trouble> {
        let (began, mut events, mut heard) = (Instant::now(), Vec::new(), Instant::now());
        loop {
            pause(began).await;
            if heard.elapsed() > (began.elapsed() / 4).max(Duration::from_millis(700)) {
                let own = ListParams::default().fields(&format!("involvedObject.name={name}"));
                (events, heard) = (self.api.list(Kind::Event, own).await?, Instant::now());
            }
            let pod = self.api.get(Kind::Pod, name).await?;
            match standing(pod.as_ref(), &events, began.elapsed()) {
                Standing::Running => return Ok(pod.unwrap_or_default()),
                Standing::Coming(_) if began.elapsed() < Duration::from(self.api.cluster.patience) => {}
                Standing::Coming(trouble) | Standing::Stuck(trouble) => return Err(trouble),
            }
        }
    }

    async fn enter(&self, name: &str) -> Result<(Hall, JoinHandle<Vec<u8>>), Trouble> {
        let ((ours, theirs), (tell, hear)) = (UnixStream::pair()?, oneshot::channel());
        ours.set_nonblocking(true).and_then(|()| theirs.set_write_timeout(Some(LEAVING)))?;
        let stream = spawn_local(stream::carry(self.api.shell(name).await?, tokio::net::UnixStream::from_std(ours)?));
        let installed = self.api.charter.backend.supervisor.clone();
        std::thread::Builder::new().spawn(move || match Hall::start(theirs, installed.as_deref()) {
            Ok((hall, porter)) => drop((tell.send(Ok(hall)).map_err(drop), porter.carry())),
            Err(cause) => drop(tell.send(Err(cause))),
        })?;
        match hear.await.map_err(io::Error::other)? {
            Ok(hall) => Ok((hall, stream)),
            Err(cause) => {
                let said = timeout(INQUEST, stream).await.ok().and_then(Result::ok).filter(|said| !said.is_empty());
                let why = said.map_or_else(|| cause.to_string(), |said| String::from_utf8_lossy(&said).into());
                Err(Trouble::new(Cause::Other, format!("sandtree does not run in it: {why}")))
            }
        }
    }
}

impl Pod {
    pub async fn outlast(&mut self) {
        let _ = (&mut self.stream).await;
    }

    /// For one whose stream has ended.
    pub async fn why_lost(&self, api: &Api) -> String {
        let (began, name) = (Instant::now(), &self.name);
        let inquest = async {
            loop {
                // It also ends well when only its stream has broken.
                let known = api.get(Kind::Pod, name).await.ok().and_then(|pod| ending(pod.as_ref()));
                match known {
                    Some(why) => return Some(why).filter(|why| why != "has ended"),
                    None => pause(began).await,
                }
            }
        };
        match timeout(INQUEST, inquest).await {
            Ok(Some(why)) => Trouble::new(Cause::Other, format!("the pod {name} {why}")).words,
            _ => format!("the stream to the pod {name} has ended"),
        }
    }
}

impl Api {
    async fn remove_pod(&self, name: &str) -> Result<(), Trouble> {
        let began = Instant::now();
        self.delete(Kind::Pod, name).await?;
        while began.elapsed() < LEAVING && self.get(Kind::Pod, name).await?.is_some() {
            pause(began).await;
        }
        Ok(())
    }

    /// Removes all that has the pool's label, if it may have made any. Gives how many pods that was.
    pub async fn sweep(&self) -> Result<usize, Trouble> {
        if !std::fs::exists(USED)? {
            return Ok(0);
        }
        let own = || ListParams::default().labels(&format!("{POOL}={}", self.charter.key()));
        let pods = self.list(Kind::Pod, own()).await?;
        for lease in self.list(Kind::Job, own()).await? {
            self.delete(Kind::Job, text(&lease, "/metadata/name")).await?;
        }
        for some in pods.chunks(32) {
            let removals = some.iter().map(|pod| self.remove_pod(text(pod, "/metadata/name")));
            futures_util::future::try_join_all(removals).await?;
        }
        std::fs::remove_file(USED)?;
        Ok(pods.len())
    }
}
