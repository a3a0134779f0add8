//! What other tools' policies come to mean here, asked of the policy that they make, and that rules read back as written.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_policy::network::{Judgement, Reach, Request};
use sandtree_policy::{Anchors, Format, Imported, Machine, Places, Policy, Rule, Source, Stated, Trust, parse, render};

struct Plain;

impl Machine for Plain {
    fn real(&self, path: &Path) -> PathBuf {
        path.into()
    }

    fn shown(&self) -> Vec<PathBuf> {
        ["/usr", "/etc", "/h/.cargo", "/h/.npm"].map(Into::into).into()
    }

    fn why_unreadable(&self, path: &Path) -> Option<&'static str> {
        path.ends_with("absent").then_some("does not exist")
    }
}

fn anchors() -> Anchors<'static> {
    Anchors { home: Path::new("/h"), project: Path::new("/h/w"), base: Path::new("/h/w") }
}

fn import(text: &str) -> Result<Imported> {
    sandtree_policy::import(Path::new("/p"), text.as_bytes(), &anchors(), &Plain)
}

fn effective(rules: Vec<Stated>) -> BTreeSet<Rule> {
    let has_effect = |rule: &Rule| !matches!(rule, Rule::PassedOver(_) | Rule::Listed(_));
    rules.into_iter().map(|stated| stated.rule).filter(has_effect).collect()
}

/// On the way, checks that what `policy import` prints has the same rules.
fn rules(text: &str) -> Vec<Stated> {
    let imported = import(text).unwrap();
    let printed = parse(Path::new("/q"), imported.to_toml(&anchors()).as_bytes(), Source::File, &anchors()).unwrap();
    let rules = imported.into_rules().unwrap();
    assert_eq!(effective(printed), effective(rules.clone()));
    rules
}

/// Without the paths that srt always guards.
fn listed(text: &str) -> String {
    let rules = effective(rules(text)).into_iter().filter(|rule| !rule.to_string().starts_with("protect = **/."));
    Vec::from_iter(rules.map(|rule| rule.to_string())).join("; ")
}

fn reach(text: &str) -> Reach {
    let private = ["/h/state", "/h/config"].map(Path::new);
    let places = Places { project: Path::new("/h/w"), home: Path::new("/h"), private, ceiling: Path::new("/etc/s") };
    Reach::new(&Policy::combine(rules(text), Trust::Given, &places).unwrap(), [])
}

/// For every program.
fn openshell(endpoints: &str) -> String {
    format!("version: 1\nnetwork_policies:\n  a:\n    binaries: [{{path: '/**'}}]\n    endpoints: [{endpoints}]\n")
}

fn rest(fields: &str) -> String {
    openshell(&format!("{{host: a.test, port: 443, protocol: rest, {fields}}}"))
}

fn judge(reach: &Reach, line: &str) -> Judgement {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    reach.judge(&"a.test".parse().unwrap(), 443, &[], Some(&Request { method, path, query }))
}

#[track_caller]
fn assert_reported(text: &str, phrases: &[&str]) {
    let imported = import(text).unwrap();
    let sentences = imported.sentences(&imported.reported).join("\n");
    assert!(phrases.iter().all(|words| sentences.contains(words)) && imported.refused.is_empty(), "{imported:?}");
}

#[test]
fn rules_read_back_as_they_were_written() {
    let text = r#"
        profile = "exclusive"
        read = ["~/a b", "/é\"x"]
        hide = [".env", "*.pem", "a/**/[bc]?"]
        read_only = "v"
        write_through = []
        protect = ["deploy/", "./top", "[id]", "a/[id]"]
        env = ["A", "B=x=\"y\"\nz"]
        in_place = false
        copying = "never"
        memory = "1500M"
        cpus = 0.5
        pids = 7
        max_depth = 0
        ttl = "90m"
        allow_host = ["a.test", "*.b.test:*", "+.c.test:22", "10.0.0.0/8:5432", "[fd00::/8]", "[2001:db8::1]:22"]
        deny_host = ["*:25", "x.b.test", "2001:db8::2"]
        resolve = ["a.test=10.0.0.1", "*.b.test=10.0.0.1/32", "d.test=fd00::/8"]
        ssh_agent = "git.test"
        host_port = 8080
        host_socket = "/run/s"
        publish = [80, "0:81", "8082:82"]
        endpoint = [
            "a.test=GET /x?q=a%26b&q=*",
            { host = ["b.test:1", "c.test"], access = "read-write", deny = "* /a/**", programs = "~/bin/*", audit = true },
            { host = "d.test", allow = [] },
        ]
        secret = [
            "A@a.test",
            { name = "C", host = "b.test:8443", command = "printf '%s\\n' \"x\"\ntrue", plaintext = true },
            { name = "D", host = "*.b.test", file = "~/key" },
            { name = "E", host = "[::1]", variable = "F" },
        ]"#;
    for text in [text, "secret = []\nallow_host = []\nhost_port = []"] {
        let read = |text: &str| parse(Path::new("p"), text.as_bytes(), Source::File, &anchors()).unwrap();
        let set = |rules: Vec<Stated>| BTreeSet::from_iter(rules.into_iter().map(|stated| stated.rule));
        let mut again = set(read(&render(&read(text))));
        again.extend((!text.contains("secret = []")).then(|| Rule::Listed("secret".into())));
        assert_eq!(again, set(read(text)));
    }
}

#[test]
fn the_format_is_told_from_the_content() {
    let cases = [
        ("", Format::Sandtree),
        ("env = '''A=\nversion: 1'''", Format::Sandtree),
        ("# note\n---\n\"version\": 1", Format::OpenShell),
        (r#"{"version": 1}"#, Format::OpenShell),
        (r#"{"network": {}, "filesystem": {"allowWrite": []}}"#, Format::Srt),
        (r#"{"enabled": true, "filesystem": {"allowWrite": []}}"#, Format::ClaudeCode),
        ("{\n\t\"sandbox\":{},\n\t\"x\":\"\\ud83d\\ude00\\/\"}", Format::ClaudeCode),
    ];
    cases.iter().for_each(|(text, format)| assert_eq!(import(text).unwrap().format, *format, "{text}"));
}

#[test]
fn openshell_hosts_and_addresses_match_no_more_than_there() {
    let text = openshell(
        "{host: '*.one.test', port: 443}, {host: '**.any.test', ports: [80, 81]}, {host: 'a.*.mid.test', port: 443},
      {host: db.test, ports: [5432, 6443], allowed_ips: [10.0.0.0/8, 192.168.0.1]}, {host: 127.0.0.1, port: 1},
      {host: wide.test, port: 1, allowed_ips: [0.0.0.0/0]}, {host: 10.1.1.1, port: 1, allowed_ips: [10.2.0.0/16]}",
    );
    assert_eq!(
        listed(&text),
        "allow_host = db.test:5432; allow_host = *.any.test:80; allow_host = *.any.test:81; allow_host = +.one.test:443; \
         resolve = db.test=10.0.0.0/8; resolve = db.test=192.168.0.1/32"
    );
    assert_reported(&text, &["a whole first label", "\"6443\": not allowed", "allows nothing"]);
}

#[test]
fn openshell_requests_match_no_more_than_there() {
    let reach = reach(&rest(
        "enforcement: enforce, deny_rules: [{method: get, path: '/r/private/**'}], rules: [
      {allow: {method: GET, path: '/r/**'}}, {allow: {method: PUT, path: '/f[0-9]'}},
      {allow: {method: POST, path: /q, query: {v: {any: ['1.*', 'a&b']}, w: '**'}}}]",
    ));
    for line in ["GET /r/a", "HEAD /r/a/b", "POST /q?v=1.2&w=a.b", "POST /q?v=a%26b&w="] {
        assert_eq!(judge(&reach, line), Judgement::Allowed, "{line}");
    }
    for line in ["GET /r", "POST /r/a", "HEAD /r/private/x", "PUT /f[0-9]", "POST /q?v=1.2.3&w=a", "POST /q?v=1.2"] {
        assert!(judge(&reach, line) > Judgement::Audited, "{line}");
    }
}

#[test]
fn openshell_audits_by_default_and_keeps_an_endpoint_to_its_path() {
    assert_eq!(judge(&reach(&rest("access: read-only")), "POST /"), Judgement::Audited);
    assert_reported(&rest("access: read-only"), &["only logged"]);
    let kept = reach(&rest("access: read-only, path: '/v1/**'"));
    assert_eq!([judge(&kept, "GET /v1/a"), judge(&kept, "GET /v2")], [Judgement::Allowed, Judgement::Unlisted]);
}

#[test]
fn each_openshell_rule_has_its_own_programs() {
    let rule = |name: &str, binaries: &str, host: &str| {
        format!("  {name}: {{binaries: [{binaries}], endpoints: [{{host: {host}, port: 443}}]}}\n")
    };
    let text = [
        "version: 1\nnetwork_policies:\n".into(),
        rule("a", "{path: /usr/bin/curl}", "a.test"),
        rule("b", "{path: /usr/bin/curl}", "b.test"),
        rule("c", "{path: '/**'}", "b.test"),
        rule("d", "", "d.test"),
        rule("e", "{path: '/usr/bin/py[23]'}", "e.test"),
    ];
    let reach = reach(&text.concat());
    let admits = |host: &str, program: &str| {
        let host = host.parse().unwrap();
        reach.admit(&host, 443).is_ok() && reach.admits_program(&host, 443, &[program.into()])
    };
    assert!(admits("a.test", "/usr/bin/curl") && admits("b.test", "/usr/bin/wget"));
    assert!(
        !admits("a.test", "/usr/bin/wget") && !admits("d.test", "/usr/bin/curl") && !admits("e.test", "/usr/bin/py2")
    );
}

#[test]
fn openshell_paths_open_nothing_on_the_host() {
    let files = |fields: &str| format!("version: 1\nfilesystem_policy: {{{fields}}}");
    let text = files("read_only: [/usr, /proc, /var/log, /sandbox/v], read_write: [/sandbox, /tmp, /dev/null, /data]");
    assert_eq!(listed(&text), "read_only = /h/w/v");
    assert_reported(&text, &["\"/var/log\": not granted", "\"/data\": not granted"]);
    assert_eq!(listed(&files("read_only: [/sandbox], read_write: [/sandbox/out]")), "read_only = /h/w");
}

#[test]
fn a_folder_that_srt_opens_again_in_part_is_hidden_but_for_that() {
    let srt = |lists: &str| format!(r#"{{"network": {{}}, "filesystem": {{"allowWrite": ["."], {lists}}}}}"#);
    let cases = [
        (r#""denyRead": ["/h"], "allowRead": ["~/.npm", "~/d", "~/absent"]"#, "read = /h/d; hide = /h/.cargo"),
        (r#""denyRead": ["~/d"], "allowRead": ["~/d/open"]"#, "read = /h/d/open"),
        (r#""denyRead": ["~/d/shut"], "allowRead": ["~/d"]"#, "read = /h/d; hide = /h/d/shut"),
        (r#""denyRead": ["s", "/etc/k/**"], "allowRead": ["s/open"]"#, "hide = /etc/k; hide = /h/w/s"),
        (r#""denyRead": ["*.pem", "**/build/**", "~/.aws/*"]"#, "hide = **/build; hide = *.pem"),
        (r#""denyWrite": ["v/**", "*.lock", "/etc"]"#, "read_only = /h/w/v; protect = *.lock"),
    ];
    cases.iter().for_each(|(lists, rules)| assert_eq!(listed(&srt(lists)), *rules));
    assert_reported(&srt(cases[3].0), &["\"s/open\": stays hidden"]);
    assert_eq!(listed(r#"{"filesystem": {"allowWrite": ["src", "/data"]}}"#), "read_only = /h/w");
}

#[test]
fn a_masked_variable_goes_only_where_srt_would_send_it() {
    let masked = |tls: &str, fields: &str| {
        let network = format!(r#""network": {{{tls} "allowedDomains": ["a.test:8443", "*.b.test"]}}"#);
        format!(r#"{{{network}, "credentials": {{"envVars": [{{"name": "K", "mode": "mask"{fields}}}]}}}}"#)
    };
    let tls = r#""tlsTerminate": {},"#;
    let cases = [
        (masked(tls, ""), "; secret = K@a.test:8443; secret = K@*.b.test"),
        (
            masked(tls, r#", "injectHosts": ["a.test", "x.b.test", "c.test"]"#),
            "; secret = K@a.test:8443; secret = K@x.b.test",
        ),
        (masked(r#""tlsTerminate": {"excludeDomains": ["x.b.test"]},"#, ""), "; secret = K@a.test:8443"),
        (masked(tls, r#", "injectHosts": []"#), ""),
        (masked(tls, r#", "extract": "(.)""#), ""),
        (masked("", ""), ""),
    ];
    for (text, secrets) in cases {
        assert_eq!(listed(&text), format!("allow_host = a.test:8443; allow_host = *.b.test:*{secrets}"));
    }
}

#[test]
fn the_permission_rules_that_claude_code_adds_to_its_sandbox_are_added_here() {
    let text = r#"{"sandbox": {}, "hooks": {"x": 1}, "permissions": {
        "allow": ["WebFetch(domain:a.test)", "Bash(curl -H 'canary')", "Edit(//data)"],
        "deny": ["Read(.env)", "Read(./k)", "Read(/s/**)", "Read(//etc/k)", "Edit(a/b)", "WebFetch(domain:b.test)"]}}"#;
    assert_eq!(
        listed(text),
        "hide = /etc/k; hide = /h/w/k; hide = /h/w/s; hide = **/.env; read_only = /h/w/a/b; allow_host = a.test:*; \
         deny_host = b.test"
    );
    assert_reported(text, &["`hooks`", "`permissions.allow`"]);
    assert!(!format!("{:?}", import(text).unwrap()).contains("canary"));
    let own = br#"{"sandbox": {"filesystem": {"denyRead": ["k"]}}}"#;
    let own = sandtree_policy::import(Path::new("/h/.claude/settings.json"), own, &anchors(), &Plain).unwrap();
    assert!(effective(own.into_rules().unwrap()).contains(&Rule::Hide(Path::new("/h/.claude/k").into())));
}

#[test]
fn a_restriction_that_would_be_lost_is_refused_by_name() {
    let cases = [
        (openshell("{host: a.test, port: 1, protocol: graphql, access: read-only}"), "endpoints.protocol`"),
        (rest("access: full, deny_rules: [{method: GET, path: '/a?'}]"), "endpoints.deny_rules`"),
        (rest("access: full, path: '/v*'"), "endpoints.path`"),
        (openshell("{host: a.test, port: 1, allowed_ips: [10.0.0.1]}, {host: a.test, port: 2}"), "`allowed_ips`"),
        (
            openshell("{host: '*.a.test', port: 1}, {host: 'x*.a.test', port: 1, protocol: rest, access: full}"),
            "may bind",
        ),
        ("version: 1\nnetwork_middlewares: {m: {endpoints: {include: [a.test]}}}".into(), "`network_middlewares.m`"),
        ("version: 1\nfilesystem_policy: {read_only: [/usr]}".into(), "`include_workdir`"),
        (r#"{"network": {"httpProxyPort": 1}}"#.into(), "`network.httpProxyPort`"),
        (r#"{"network": {"deniedDomains": ["a.*"]}}"#.into(), "`network.deniedDomains` \"a.*\""),
        (r#"{"filesystem": {"denyRead": ["~"]}}"#.into(), "covers the project"),
        (r#"{"filesystem": {"denyRead": ["~/**/.env"]}}"#.into(), "\"~/**/.env\""),
        (r#"{"filesystem": {"denyRead": ["k[0-9]"]}}"#.into(), "\"k[0-9]\""),
        (r#"{"credentials": {"envVars": [{"name": "EMAIL", "mode": "deny"}]}}"#.into(), "EMAIL"),
    ];
    for (text, words) in cases {
        let imported = import(&text).unwrap();
        let draft = parse(Path::new("q"), imported.to_toml(&anchors()).as_bytes(), Source::File, &anchors());
        assert!(draft.unwrap_err().hint.contains("`refused`"));
        let error = imported.into_rules().unwrap_err();
        assert!(error.code == "policy_unsupported" && error.message.contains(words), "{error}");
    }
}

#[test]
fn an_unknown_field_is_named_wherever_it_stands() {
    let files = [
        r#"{"version": 1, "filesystem_policy": {"include_workdir": true}, "landlock": {"compatibility": "best_effort"},
        "process": {"run_as_user": "1"}, "network_policies": {"a": {"binaries": [{"path": "/x"}], "endpoints": [
        {"host": "a.test", "port": 1, "protocol": "rest", "deny_rules": [{"method": "*", "path": "/"}],
        "rules": [{"allow": {"method": "*", "path": "/", "query": {"k": {"any": ["v"]}}}}]}]}}}"#,
        r#"{"sandbox": {"network": {"allowedDomains": ["a.test"], "tlsTerminate": {"excludeDomains": []}},
        "filesystem": {"denyRead": []}, "credentials": {"files": [{"path": "k", "mode": "deny"}],
        "envVars": [{"name": "A", "mode": "mask"}, {"name": "B", "mode": "deny"}]}}, "permissions": {"deny": []}}"#,
    ];
    for text in files {
        assert_eq!(import(text).unwrap().refused, []);
        // Below these, a key is a name that the user chose.
        let is_for_names =
            |at: usize| ["\"network_policies\": ", "\"query\": "].iter().any(|key| text[..at].ends_with(key));
        for (at, _) in text.match_indices('{').filter(|(at, _)| !is_for_names(*at)) {
            let imported = import(&format!("{}\"novel\": 1, {}", &text[..=at], &text[at + 1..])).unwrap();
            let mut findings =
                imported.refused.iter().chain(imported.reported.iter().filter(|_| text.contains("sandbox")));
            assert!(findings.any(|finding| finding.field.ends_with("novel")), "{}", &text[..at]);
        }
    }
}

#[test]
fn a_broken_or_swollen_file_is_an_error_with_its_line() {
    let doubling = String::from_iter((0..40).map(|level| format!("a{}: &a{0} [*a{level}, *a{level}]\n", level + 1)));
    let cases = [
        ("version: 2".into(), "line 1: `version` is not 1"),
        ("version: 1\nversion: 1".into(), "line 2: `version` is given twice"),
        ("version: 1\n---\nversion: 1".into(), "line 3: a second document"),
        ("version: 1\nprocess: !x {}".into(), "line 2: a tag"),
        ("version: 1\nprocess: &a [*a]".into(), "line 2: "),
        ("version: 1\nprocess: [".into(), "line "),
        (format!("version: 1\na0: &a0 x\n{doubling}"), "too large or too deep"),
        (format!("version: 1\na: {}{}", "[".repeat(100), "]".repeat(100)), "too large or too deep"),
        (openshell("{host: '+.a.test', port: 1}"), "line 5: `network_policies.a.endpoints.host`"),
        (openshell("{host: a.test}"), "needs one of `port` and `ports`"),
        (rest("access: readonly"), "the nearest is `read-only`"),
        ("{\n// note\n\"network\": {}}".into(), "line 2: "),
        ("{\"network\": {\n\"deniedDomains\": \"a.test\"}}".into(), "line 2: `network.deniedDomains` needs a list"),
        ("{\"filesystem\": {\"denyRead\": [\"k\u{200b}\"]}}".into(), "U+200B"),
        (r#"{"name": "a package"}"#.into(), "no `sandbox`"),
    ];
    for (text, words) in cases {
        let error = import(&text).unwrap_err();
        assert!(error.code == "policy_invalid" && error.message.contains(words), "{words}: {error}");
    }
    let shared = "version: 1\nnetwork_policies:\n  a: {binaries: &b [{path: '/**'}]}\n  b: {binaries: *b, endpoints: [{host: a, port: 1}]}";
    assert_eq!(listed(shared), "allow_host = a:1");
}
