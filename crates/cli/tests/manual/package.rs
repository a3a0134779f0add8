//! The .deb, as dpkg installs it into a folder.

use sandtree_testkit::{Run, fixture, has_programs, source};

#[test]
fn the_deb_has_the_program_its_manual_completions_and_profile_and_runs_the_main_job() {
    if !has_programs(&["dpkg-deb", "man", "objdump", "bash", "python3"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("a", "old\n"), ("../root/etc/apparmor.d/abi/4.0", "")]).committed();
    // The notices come from the sources that cargo has fetched.
    let (mut package, home) = (fixture.command(source().join("scripts/package")), std::env::home_dir().unwrap());
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PATH", "")] {
        package.env(name, std::env::var_os(name).unwrap_or_else(|| home.join(usual).into()));
    }
    package.env("DPKG_DEB_COMPRESSOR_TYPE", "none").env("CARGO_NET_OFFLINE", "true");
    package.args(["--deb-only", "--binary"]).args([&fixture.binary, &fixture.root]).outcome().ok();
    let dpkg = "mkdir -p ../root/var/lib/dpkg; PATH=$PATH:/usr/sbin:/sbin dpkg --root ../root --log /dev/null \
                --force-not-root --force-depends --force-script-chrootless --force-unsafe-io";
    fixture.host(&format!("{dpkg} --install ../sandtree_*.deb")).ok();
    fixture.host("cd ../root; md5sum --quiet -c var/lib/dpkg/info/sandtree.md5sums").ok();
    fixture.host("zcat ../root/usr/share/doc/sandtree/third-party-notices.gz | grep -q '^====.* rustix v'").ok();
    let job = "PATH=$PWD/../root/usr/bin:$PATH; sandtree run -- sh -c 'echo new >a' && sandtree diff --name-status && sandtree merge --rm";
    fixture.host(job).ok().prints("M\ta\n");
    assert_eq!(fixture.read("a"), "new\n");
    assert!(fixture.read("../root/etc/apparmor.d/sandtree").contains("userns,"));
    let page = fixture.host("man --manpath $PWD/../root/usr/share/man sandtree-policy-show").ok().stdout();
    assert!(page.contains("sandtree policy show [OPTIONS]"), "{page}");
    assert!(page.contains("--allow-host") && page.contains("SEE ALSO"), "{page}");
    let complete = ". ../root/usr/share/bash-completion/completions/sandtree
        COMP_WORDS=(sandtree merge --che) COMP_CWORD=2; _sandtree sandtree --che merge; echo ${COMPREPLY[@]}";
    fixture.command("bash").args(["-c", complete]).outcome().ok().prints("--check\n");
    fixture.host("ls ../root/usr/share/zsh/vendor-completions ../root/usr/share/fish/vendor_completions.d | grep -c sandtree").prints("2\n");
    fixture.host(&format!("{dpkg} --remove sandtree")).ok();
    assert!(!fixture.exists("../root/etc/apparmor.d/sandtree") && !fixture.exists("../root/usr/bin/sandtree"));
}
