//! Links the program so that it starts quickly. The usual flags for this cannot be set from a package, so they would be
//! lost on `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// What Rust's standard library asks the linker for.
const LIBRARIES: &[&str] = &["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];

fn has(file: &str) -> bool {
    let found = Command::new("cc").arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute())
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Puts the code that the quick commands run in one place. The kernel maps 64 KB at each fault, in each process anew.
///
/// A line of the list is the start of a symbol, or a member of the C library. One that names nothing does no harm.
fn gather_hot_code(list: &str) -> io::Result<()> {
    let rule = |line: &str| match line.ends_with(".o") {
        true => format!("*libc.a:{line}(.text .text.*)\n"),
        false => format!("*(.text.{line}* .text.unlikely.{line}*)\n"),
    };
    let (script, rules) = (Path::new(&setting("OUT_DIR")).join("hot.ld"), String::from_iter(list.lines().map(rule)));
    fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{rules}}} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let is_usual_build = setting("CARGO_CFG_TARGET_ENV") == "gnu"
        && setting("HOST") == setting("TARGET")
        && !setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    // Not every linker takes such a script.
    let has_own_linker = !setting("RUSTC_LINKER").is_empty() || setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if is_usual_build && !has_own_linker && setting("PROFILE") == "release" {
        gather_hot_code(include_str!("order/functions.txt"))?;
    }
    // Loading shared libraries, and copying their mappings at each fork, is a tenth of starting a sandbox.
    if is_usual_build && ["libc.a", "libgcc_eh.a", "rcrt1.o"].into_iter().all(has) {
        // The linker takes these scripts for the shared libraries, since their folder is searched first.
        let folder = PathBuf::from(setting("OUT_DIR"));
        for library in LIBRARIES {
            fs::write(
                folder.join(format!("lib{library}.so")),
                "GROUP(-l:libc.a -l:libm.a -l:libgcc_eh.a -l:libgcc.a)",
            )?;
        }
        println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    Ok(())
}
