//! A tunnel on the real kernel: what its clients see, and what a doorman that lies can get.

mod clients;
mod liar;
mod rig;
mod rules;
