//! The .deb, as dpkg installs it into a folder.

use sandtree_testkit::{Run, fixture, has_programs, source};

#[test]
fn the_deb_has_the_program_its_manual_completions_and_profile_and_runs_the_main_job() {
    if !has_programs(&["dpkg-deb", "man", "objdump", "bash"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("a", "old\n"), ("../root/etc/apparmor.d/abi/4.0", "")]).committed();
    let package = format!(
        "DPKG_DEB_COMPRESSOR_TYPE=none {}/scripts/package --deb-only --binary $SANDTREE ..",
        source().display()
    );
    fixture.host(&package).ok();
    let dpkg = "mkdir -p ../root/var/lib/dpkg; PATH=$PATH:/usr/sbin:/sbin dpkg --root ../root --log /dev/null \
                --force-not-root --force-depends --force-script-chrootless --force-unsafe-io";
    fixture.host(&format!("{dpkg} --install ../sandtree_*.deb")).ok();
    let job = "PATH=$PWD/../root/usr/bin:$PATH; sandtree run -- sh -c 'echo new >a' && sandtree diff --name-status && sandtree merge --rm";
    fixture.host(job).ok().prints("M\ta\n");
    assert_eq!(fixture.read("a"), "new\n");
    assert!(fixture.read("../root/etc/apparmor.d/sandtree").contains("userns,"));
    let page = fixture.host("man --manpath $PWD/../root/usr/share/man sandtree-policy-show").ok().stdout();
    assert!(page.contains("sandtree policy show [OPTIONS]"), "{page}");
    assert!(page.contains("--allow-host"), "{page}");
    let complete = ". ../root/usr/share/bash-completion/completions/sandtree
        COMP_WORDS=(sandtree merge --che) COMP_CWORD=2; _sandtree sandtree --che merge; echo ${COMPREPLY[@]}";
    fixture.command("bash").args(["-c", complete]).outcome().ok().prints("--check\n");
    fixture.host("ls ../root/usr/share/zsh/vendor-completions ../root/usr/share/fish/vendor_completions.d | grep -c sandtree").prints("2\n");
    fixture.host(&format!("{dpkg} --remove sandtree")).ok();
    assert!(!fixture.exists("../root/etc/apparmor.d/sandtree") && !fixture.exists("../root/usr/bin/sandtree"));
}
