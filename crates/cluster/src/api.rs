//! The few requests that a pool makes, all in its one namespace. Objects are plain JSON.

use std::time::Duration;

use kube::Client;
use kube::api::{AttachParams, DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::client::Connection;
use kube::core::Request;
use sandtree_backends::site::pod::Charter;
use sandtree_error::Result;
use sandtree_policy::Cluster;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::access;
use crate::manifest::CONTAINER;
use crate::trouble::{Cause, Trouble, chain};

const PATIENCE: Duration = Duration::from_secs(30);

/// How often a request is made while the server says that it is busy.
const TRIES: u32 = 6;

#[derive(Clone, Copy)]
pub enum Kind {
    Pod,
    Job,
    Event,
    NetworkPolicy,
}

pub struct Api {
    client: Client,
    server: String,
    pub charter: Charter,
    pub cluster: Cluster,
}

impl Api {
    pub async fn connect(charter: &Charter) -> Result<Self> {
        let cluster = *charter.backend.cluster.clone().unwrap_or_default();
        let (client, server) = access::connect(&charter.backend, &cluster).await?;
        Ok(Self { client, server, charter: charter.clone(), cluster })
    }

    async fn in_time<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<kube::Result<T>, Trouble> {
        let why = match timeout(PATIENCE, request).await {
            Ok(Err(kube::Error::Service(cause))) if !cause.is::<kube::client::AuthError>() => chain(&*cause),
            Ok(answer) => return Ok(answer),
            Err(_) => format!("it has not answered for {} s", PATIENCE.as_secs()),
        };
        Err(Trouble::new(Cause::Unreachable, format!("{}: {why}", self.server)))
    }

    fn at(&self, kind: Kind) -> Request {
        let (group, plural) = match kind {
            Kind::Pod => ("api/v1", "pods"),
            Kind::Event => ("api/v1", "events"),
            Kind::Job => ("apis/batch/v1", "jobs"),
            Kind::NetworkPolicy => ("apis/networking.k8s.io/v1", "networkpolicies"),
        };
        Request::new(format!("/{group}/namespaces/{}/{plural}", self.cluster.namespace.as_deref().unwrap_or("default")))
    }

    /// `None` where the status is the `expected` one.
    async fn send(&self, request: impl Fn() -> Built, expected: u16) -> Result<Option<Value>, Trouble> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.in_time(self.client.request(request().map_err(kube::Error::BuildRequest)?)).await? {
                Err(kube::Error::Api(status)) if status.code == expected => return Ok(None),
                Err(kube::Error::Api(status)) if tries < TRIES && is_busy(status.code, &status.reason) => {
                    sleep(Duration::from_millis(100 << tries)).await;
                }
                answer => return Ok(Some(answer?)),
            }
        }
    }

    /// `None` where there is one of that name.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Option<Value>, Trouble> {
        match self.send(|| self.at(kind).create(&PostParams::default(), object.to_string().into()), 0).await {
            Err(trouble) if trouble.words.ends_with("already exists") => Ok(None),
            created => created,
        }
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>, Trouble> {
        self.send(|| self.at(kind).get(name, &GetParams::default()), 404).await
    }

    pub async fn list(&self, kind: Kind, filter: ListParams) -> Result<Vec<Value>, Trouble> {
        let mut all = self.send(|| self.at(kind).list(&filter), 0).await?.unwrap_or_default();
        Ok(if let Value::Array(items) = all["items"].take() { items } else { Vec::new() })
    }

    pub async fn patch(&self, kind: Kind, name: &str, change: Value) -> Result<Option<Value>, Trouble> {
        self.send(|| self.at(kind).patch(name, &PatchParams::default(), &Patch::Merge(&change)), 404).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<(), Trouble> {
        self.send(|| self.at(kind).delete(name, &DeleteParams::background()), 404).await.map(drop)
    }

    /// A stream to a new shell in the pod. It is no attachment to the first process, whose output the node would log.
    pub async fn shell(&self, pod: &str) -> Result<Connection, Trouble> {
        let request = self.at(Kind::Pod).exec(pod, ["sh"], &AttachParams::default().container(CONTAINER).stdin(true));
        Ok(self.in_time(self.client.connect(request.map_err(kube::Error::BuildRequest)?)).await??)
    }
}

type Built = Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

/// A quota's own counter gives conflicts when many pods are made at once.
fn is_busy(code: u16, reason: &str) -> bool {
    code == 429 || reason == "Conflict"
}

/// The text at `pointer`, or none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}
