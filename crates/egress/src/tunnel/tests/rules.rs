//! Rules that a tunnel cannot enforce are refused, at the start and later.

use std::io::ErrorKind;
use std::path::Path;

use super::rig::*;
use crate::{Rules, what_a_tunnel_cannot_enforce};

const BY_PROGRAM: &str = "[[endpoint]]\nhost = 'a.test:80'\nprograms = ['/usr/bin/curl']";

#[test]
fn the_rule_that_cannot_hold_is_named() {
    let cases = [
        ("allow_host = ['10.0.0.0/8:5432']", "10.0.0.0/8:5432"),
        ("allow_host = ['a.test', '10.0.0.5']", "10.0.0.5"),
        ("allow_host = ['a.test:*']", "a.test:*"),
        (BY_PROGRAM, "`programs` of the endpoint a.test:80"),
    ];
    for (text, named) in cases {
        assert!(what_a_tunnel_cannot_enforce(&rules(text)).unwrap().contains(named), "{text}");
    }
    let fit = "allow_host = ['*', '*.test:22']\ndeny_host = ['10.0.0.0/8', 'b.test']\nsecret = ['KEY@a.test']";
    assert_eq!(what_a_tunnel_cannot_enforce(&rules(fit)), None);
}

#[test]
fn an_ancestors_programs_count_only_for_hosts_that_the_child_has() {
    let parent = policy(&format!("allow_host = ['*.test:*']\n{BY_PROGRAM}"));
    let under_it = |text| what_a_tunnel_cannot_enforce(&Rules::new(&policy(text), [&parent]));
    assert!(under_it("allow_host = ['*.test']").unwrap().contains("programs"));
    assert_eq!(under_it("allow_host = ['b.test']"), None);
}

#[test]
fn the_egress_process_fails_closed() {
    isolated(|| {
        let (mut refused, _far) = Egress::start(rules(BY_PROGRAM), Path::new("/nowhere"), None);
        assert_eq!(refused.await_rules().unwrap_err().code, "policy_unenforceable");

        serve(80, echo_at_end);
        let (mut egress, sandbox) = started("allow_host = ['a.test:80']");
        assert_eq!(exchange(sandbox.dial("a.test", 80).unwrap(), b"\0").unwrap(), b"\0");
        assert_eq!(egress.apply(BY_PROGRAM).unwrap_err().code, "policy_unenforceable");
        let outcome = sandbox.dial("a.test", 80).and_then(|client| exchange(client, b"\0"));
        assert_ne!(outcome.unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(egress.denials().contains("cannot be seen through a tunnel"));
    });
}
