//! Random hosts, paths and families of policies, each held against a second, plainer reading of the rules.
//!
//! `SANDTREE_TEST_SEEDS` gives the number of seeds, or a range such as `17..18`.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

mod network {
    mod families;
    mod hosts;
    mod model;
    mod paths;

    /// Each with its generator. `usual` is their number where none is asked for.
    fn seeds(usual: u64) -> impl Iterator<Item = (u64, fastrand::Rng)> {
        let setting = std::env::var("SANDTREE_TEST_SEEDS").unwrap_or_else(|_| usual.to_string());
        let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
        (first.parse().unwrap()..end.parse().unwrap()).map(|seed| (seed, fastrand::Rng::with_seed(seed)))
    }

    /// A property that holds for lack of cases proves nothing. A few seeds alone need not have each kind.
    #[track_caller]
    fn assert_often(counts: &[usize]) {
        assert!(
            std::env::var_os("SANDTREE_TEST_SEEDS").is_some() || counts.iter().all(|&count| count >= 10),
            "{counts:?}"
        );
    }

    fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
        choices[random.usize(..choices.len())]
    }
}
