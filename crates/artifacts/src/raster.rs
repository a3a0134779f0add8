//! Draws an SVG as a PNG, in a process of its own that is bounded in time and memory. It opens no file but fonts.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use resvg::tiny_skia::{Color, Pixmap, Transform};
use resvg::usvg::fontdb::Database;
use resvg::usvg::{FontdbResolver, ImageHrefResolver, Options, Resolvers, Tree};
use rustix::process::{Resource, Rlimit, Signal, WaitOptions};
use sandtree_error::{Context, Error, Result};
use sandtree_sys::process::{Namespaces, fork};

const MAX_SECONDS: u64 = 10;
const MAX_MEMORY: u64 = 1 << 30;

/// A picture's longer side is brought within these, so that small text can be read and no size is a burden.
const SIDE: (f32, f32) = (800.0, 2000.0);

/// For each generic family, the first of these that is installed.
const SANS: &[&str] = &["DejaVu Sans", "Liberation Sans", "Noto Sans", "Arial", "Ubuntu", "Cantarell", "FreeSans"];
const SERIF: &[&str] = &["DejaVu Serif", "Liberation Serif", "Noto Serif", "Times New Roman", "FreeSerif"];
const MONO: &[&str] = &["DejaVu Sans Mono", "Liberation Mono", "Noto Sans Mono", "Courier New", "FreeMono"];

/// The first byte of the answer. The picture or the reason follows.
const DRAWN: u8 = 0;
const FAILED: u8 = 1;

pub fn rasterise(svg: &[u8]) -> Result<Vec<u8>> {
    let ask = || {
        let (mut answers, answering) = io::pipe()?;
        let answer = || {
            let drawn = confine().map_err(|cause| cause.to_string()).and_then(|()| draw(svg));
            let (mark, body) = drawn.map_or_else(|reason| (FAILED, reason.into_bytes()), |png| (DRAWN, png));
            i32::from((&answering).write_all(&[&[mark], &*body].concat()).is_err())
        };
        let drawer = fork(Namespaces::empty(), &[answering.as_raw_fd()], answer)?;
        drop(answering);
        let mut answer = Vec::new();
        let read = answers.read_to_end(&mut answer);
        drop(answers);
        let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(drawer), WaitOptions::empty()));
        // Where SIGCHLD is ignored, there is no status to be had.
        let is_whole = ended.ok().flatten().is_none_or(|(_, status)| status.exit_status() == Some(0));
        read.map(|_| if is_whole { answer } else { Vec::new() })
    };
    let reason = match ask().doing(|| "start the process that draws an SVG")?.split_first() {
        Some((&DRAWN, png)) => return Ok(png.into()),
        Some((_, reason)) => crate::rules::one_line(&String::from_utf8_lossy(reason), 300),
        None => format!("it takes more than {MAX_SECONDS} s or {} MiB", MAX_MEMORY >> 20),
    };
    Err(Error::new("artifact_not_drawn", format!("the SVG cannot be drawn: {reason}"), "write it as a PNG instead"))
}

fn confine() -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Running out of memory or stack is announced there.
    rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    for (resource, limit) in [(Resource::Cpu, MAX_SECONDS), (Resource::Data, MAX_MEMORY), (Resource::Core, 0)] {
        let limit = Some(rustix::process::getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

fn draw(svg: &[u8]) -> Result<Vec<u8>, String> {
    let fonts = FontdbResolver::new(system_fonts);
    let image_href = ImageHrefResolver {
        resolve_data: ImageHrefResolver::default_data_resolver(),
        resolve_string: Box::new(|_, _, _| None),
    };
    let options = Options::default();
    let tree = Tree::from_data(svg, &options, &Resolvers { image_href, font: &fonts }).map_err(|it| it.to_string())?;
    let (width, height) = (tree.size().width(), tree.size().height());
    let scale = width.max(height).clamp(SIDE.0, SIDE.1) / width.max(height);
    let pixels = |side: f32| (side * scale).round().clamp(1.0, SIDE.1) as u32;
    let mut picture = Pixmap::new(pixels(width), pixels(height)).ok_or("it has no size")?;
    // Charts often have black text and no background, which would vanish on a dark page.
    picture.fill(Color::WHITE);
    resvg::render(&tree, Transform::from_scale(scale, scale), &mut picture.as_mut());
    picture.encode_png().map_err(|cause| cause.to_string())
}

fn system_fonts() -> Database {
    let mut fonts = Database::new();
    fonts.load_system_fonts();
    let installed: Vec<String> = fonts.faces().flat_map(|face| &face.families).map(|(name, _)| name.clone()).collect();
    let first = |wanted: &[&str]| {
        let found = wanted.iter().chain(SANS).find_map(|name| installed.iter().find(|own| own == name));
        found.or(installed.first()).cloned().unwrap_or_default()
    };
    fonts.set_sans_serif_family(first(SANS));
    fonts.set_serif_family(first(SERIF));
    fonts.set_monospace_family(first(MONO));
    fonts
}
