//! Links the C library statically where the machine has it in that form.
//!
//! Loading shared libraries, and copying their mappings at each fork, is a tenth of starting a sandbox. The usual flag
//! for this cannot be set from a package, so it would be lost on `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// What Rust's standard library asks the linker for.
const LIBRARIES: &[&str] = &["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];

fn has(file: &str) -> bool {
    let found = Command::new("cc").arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    let is_usual_build = setting("CARGO_CFG_TARGET_ENV") == "gnu"
        && setting("HOST") == setting("TARGET")
        && !setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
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
