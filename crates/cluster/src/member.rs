//! The life of one pod of a pool: the first shape that the cluster takes, and then its end.

use std::rc::Rc;

use sandtree_backends::site::pod::Model;
use sandtree_backends::site::pod::hall::Hall;
use sandtree_policy::Pods;
use tokio::sync::oneshot;

use crate::api::Api;
use crate::fence::Fence;
use crate::manifest::Shape;
use crate::tenure::{Pod, Tenure};
use crate::trouble::{Cause, Trouble};

#[derive(Clone)]
pub struct Ready {
    pub name: String,
    pub shape: Shape,
    pub hall: Rc<Hall>,
}

/// Told in this order. The last always is.
pub enum Stage {
    Ready(Ready),
    Failed(Trouble),
    Lost(String),
    Gone,
}

pub struct Plan {
    pub api: Rc<Api>,
    pub fence: Rc<Fence>,
    pub model: Model,
    /// To be tried in turn.
    pub shapes: Vec<Shape>,
    /// Ends when the pod whose place it takes has gone.
    pub vacancy: Option<oneshot::Receiver<()>>,
}

pub fn shapes_of(pods: Pods) -> Vec<Shape> {
    match pods {
        Pods::Auto => vec![Shape::OwnUsers, Shape::NodesUsers, Shape::Restricted],
        Pods::Shared => vec![Shape::OwnUsers, Shape::NodesUsers],
        Pods::Privileged => vec![Shape::Privileged],
        Pods::Restricted => vec![Shape::Restricted],
    }
}

impl Plan {
    async fn raise(&self, tenure: &Tenure) -> Result<Pod, Trouble> {
        let mut declined: Vec<String> = Vec::new();
        for &shape in &self.shapes {
            let raising = tenure.raise(&self.model, shape);
            let needs_fence = !shape.confines() && !self.model.is_open;
            match if needs_fence { self.fence.around(&self.model.image, raising).await } else { raising.await } {
                Err(Trouble { cause: Cause::Declined, words }) => declined.push(words),
                Err(Trouble { cause: cause @ Cause::Unfenced, words }) if !declined.is_empty() => {
                    let why = declined.join("; and ");
                    return Err(Trouble::new(cause, format!("{words}. No pod can close its own: {why}")));
                }
                outcome => return outcome,
            }
        }
        declined.dedup();
        Err(Trouble::new(Cause::Declined, declined.join("; and ")))
    }

    /// The pod is removed once `wanted` ends.
    pub async fn live(mut self, wanted: oneshot::Receiver<()>, tell: impl Fn(Stage)) {
        if let Some(vacancy) = self.vacancy.take() {
            let _ = vacancy.await;
        }
        let tenure = Tenure::new(self.api.clone());
        let serve = async {
            match self.raise(&tenure).await {
                Ok(mut pod) => {
                    tell(Stage::Ready(Ready { name: pod.name.clone(), shape: pod.shape, hall: pod.hall.clone() }));
                    pod.outlast().await;
                    tell(Stage::Lost(pod.why_lost(&self.api).await));
                }
                Err(trouble) => tell(Stage::Failed(trouble)),
            }
        };
        tenure
            .hold(async {
                tokio::select! { () = serve => {}, _ = wanted => {} }
            })
            .await;
        tell(Stage::Gone);
    }
}
