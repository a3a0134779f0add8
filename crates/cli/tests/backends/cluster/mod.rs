//! The backend `kubernetes`, on the real cluster of `scripts/with-cluster`, with only the rights of `deploy/`'s Role.

mod deployed;
mod faults;
mod layers;
mod pods;
pub mod scene;

use crate::conformance::conforms;
use crate::scene::Kind;

#[test]
fn conforms_in_shared_pods() {
    conforms(Kind::SharedPod);
}

#[test]
fn conforms_in_restricted_pods() {
    conforms(Kind::RestrictedPod);
}
