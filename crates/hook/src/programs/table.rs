//! What well-known programs do with their arguments. Any other is taken to read those that name a file.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It looks at no file's contents.
    Names,
    Reads,
    /// It reads its first operand, and writes to its second.
    Converts,
    /// The same, but for its first operand, which is a program or a pattern unless one of these options gives that.
    Scripted(&'static str),
    /// It changes its operands, from this one on.
    Changes(usize),
    Removes,
    /// It replaces each with a packed or unpacked one, unless that goes to the output.
    Packs,
    Copies,
    /// It reads all below its operands.
    Sweeps,
    Greps,
    /// It runs what follows its options and this many operands.
    Wraps(usize),
    Shell,
    /// It runs code that these options give, or its input.
    Interprets(&'static str),
    /// Nothing is known but the options by which it writes.
    Other,
}

pub(super) struct Program {
    names: &'static str,
    pub role: Role,
    /// The options that take a value, beside those below.
    pub valued: &'static str,
    /// The options whose value is written to.
    pub outputs: &'static str,
}

const fn program(names: &'static str, role: Role, valued: &'static str) -> Program {
    Program { names, role, valued, outputs: "" }
}

impl Program {
    const fn writing(self, outputs: &'static str) -> Self {
        Self { outputs, ..self }
    }

    pub fn named(name: &str) -> &'static Self {
        // As in `python3.13`.
        let plain = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        let is_it = |program: &&Self| program.names.split(' ').any(|one| one == name || one == plain);
        PROGRAMS.iter().find(is_it).unwrap_or(&OTHER)
    }
}

static OTHER: Program = program("", Role::Other, "");

#[rustfmt::skip]
static PROGRAMS: &[Program] = &[
    program("echo printf ls test [ stat du df dirname basename realpath readlink which type true false : sleep seq \
             date pwd tr kill wait whoami uname", Role::Names, ""),
    program("tree", Role::Names, "-L -I -P").writing("-o"),
    program("cat tac less more bat wc nl od xxd hexdump strings base64 base32 cmp comm paste rev fold md5sum sha1sum \
             sha256sum sha512sum zcat", Role::Reads, ""),
    program("uniq split", Role::Converts, "-f -s -w -a -b -C -l -n"),
    program("head tail cut", Role::Reads, "-n -c -d -b"),
    program("sort", Role::Reads, "-k -t -S").writing("-o --output"),
    program("sed", Role::Scripted("-e -f --expression --file"), "-l"),
    program("awk gawk mawk", Role::Scripted("-f -e"), "-F -v -i"),
    program("jq yq", Role::Scripted("-f"), ""),
    program("tee sponge mkfifo mknod shred", Role::Changes(0), "-m -n -s"),
    program("mkdir", Role::Changes(0), "-m --mode"),
    program("touch", Role::Changes(0), "-d -r -t --date --reference"),
    program("truncate fallocate", Role::Changes(0), "-s -r -l -o --size --reference"),
    program("chmod chown chgrp chattr", Role::Changes(1), ""),
    program("setfacl", Role::Changes(0), "-m -x"),
    program("vi vim nvim nano ed ex dos2unix unix2dos", Role::Changes(0), "-c"),
    program("rm rmdir unlink trash", Role::Removes, ""),
    program("gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd", Role::Packs, "-S -T").writing("-o"),
    program("cp mv ln install", Role::Copies, "-t -S -m -o -g --target-directory --suffix --mode --owner --group"),
    program("rsync", Role::Copies, "-e -f --exclude --include --filter --rsh --exclude-from").writing("--log-file"),
    program("scp", Role::Copies, "-i -P -o -F -J"),
    program("diff", Role::Sweeps, "-x -U -I --exclude"),
    program("zip", Role::Sweeps, "-x --exclude"),
    program("grep egrep fgrep rgrep zgrep", Role::Greps,
            "-e -f -m -A -B -C -d -D --regexp --file --include --exclude --exclude-dir --max-count"),
    program("rg ag ack", Role::Greps,
            "-e -f -m -A -B -C -g -t -T -d -j -M -r -E --regexp --file --glob --iglob --type --type-not --max-depth \
             --max-count --replace --context --color --sort --max-columns"),
    program("sudo doas", Role::Wraps(0), "-u -g -h -p -C -D -R -T -U --user --group --chdir"),
    program("env", Role::Wraps(0), "-u -C -S -a --unset --chdir --split-string"),
    program("command builtin nohup setsid busybox unbuffer chronic noglob pkexec", Role::Wraps(0), ""),
    program("exec nice ionice stdbuf", Role::Wraps(0), "-a -n -c -i -o -e --adjustment"),
    program("time", Role::Wraps(0), "-f --format").writing("-o --output"),
    program("strace ltrace", Role::Wraps(0), "-e -s -p -E -P -u").writing("-o"),
    program("watch", Role::Wraps(0), "-n --interval"),
    program("npx bunx uvx", Role::Wraps(0), "-p --package --from --with"),
    program("timeout", Role::Wraps(1), "-s -k --signal --kill-after"),
    program("flock", Role::Wraps(1), "-w -E --timeout"),
    program("taskset chrt", Role::Wraps(1), ""),
    program("sh bash dash zsh ksh ash mksh fish", Role::Shell, "-o -O --rcfile --init-file"),
    program("python pypy", Role::Interprets("-c"), "-m -W -X"),
    program("node bun deno", Role::Interprets("-e -p --eval --print"), "-r"),
    program("perl ruby", Role::Interprets("-e -E"), "-M -I"),
    program("php", Role::Interprets("-r"), ""),
    program("curl", Role::Other, "-H -d -X -u -A -F -w -m -x -e -b -T")
        .writing("-o -D -c --output --output-dir --dump-header --cookie-jar"),
    program("wget", Role::Other, "-U -t -T").writing("-O -P -o -a --output-document --directory-prefix --output-file"),
    program("cc c++ gcc g++ clang clang++ rustc ld as go pandoc", Role::Other, "-I -L -l -D -W -f -m -s -x")
        .writing("-o"),
    program("unzip", Role::Other, "-P").writing("-d"),
    program("patch", Role::Other, "-p -i -F").writing("-o -d -r --output --directory"),
    program("mktemp", Role::Other, "").writing("-p --tmpdir"),
];

/// Runners that take a command after a word of their own.
pub(super) const RUNNERS: &[[&str; 2]] =
    &[["uv", "run"], ["poetry", "run"], ["pipenv", "run"], ["pnpm", "exec"], ["npm", "exec"], ["bundle", "exec"]];

/// Their output is meant for `eval`, and only sets variables.
#[rustfmt::skip]
pub(super) const SETTERS: &[[&str; 2]] = &[
    ["ssh-agent", ""], ["pyenv", "init"], ["rbenv", "init"], ["nodenv", "init"], ["conda", "shell.bash"],
    ["mamba", "shell"], ["micromamba", "shell"], ["fnm", "env"], ["opam", "env"], ["brew", "shellenv"],
    ["mise", "activate"],
];
