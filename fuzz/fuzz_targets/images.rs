//! The names of images, and their indexes, manifests and configurations.

#![no_main]

use std::io::Read;

use libfuzzer_sys::fuzz_target;
use sandtree_error::Result;
use sandtree_files::RelPath;
use sandtree_fuzz::texts;
use sandtree_images::Source;
use sandtree_images::fuzzing::{Blob, Digest, Origin, Plan};

/// Gives the last of them for a digest that none has.
struct Documents([String; 2]);

impl Origin for Documents {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        assert!(RelPath::new(&blob.name[..]).is_some());
        let found = self.0.iter().find(|text| Some(Digest::of(text.as_bytes())) == blob.digest);
        Ok(Box::new(found.unwrap_or(&self.0[1]).as_bytes()))
    }
}

/// `$` stands for the digest of the next document.
fn naming(text: &str, next: &str) -> String {
    text.replace('$', Digest::of(next.as_bytes()).as_str())
}

fuzz_target!(|bytes: &[u8]| {
    let Some([top, middle, config]) = texts(bytes) else { return };
    if let Ok(source) = Source::parse(top) {
        assert_eq!(Source::parse(&source.to_string()).ok(), Some(source));
    }
    let config = naming(config, "");
    let middle = naming(middle, &config);
    let top = naming(top, &middle);
    let documents = Documents([middle, config]);
    let Ok(plan) = Plan::from_manifest(&documents, top.clone().into()) else { return };
    // The configuration is the one that was named, though JSON may have spelt that with escapes.
    assert!([&top, &documents.0[0]].iter().any(|text| text.contains(&plan.image.id) || text.contains('\\')));
    assert!(!plan.layers.is_empty() && plan.layers.iter().all(|(blob, _)| RelPath::new(&blob.name[..]).is_some()));
});
