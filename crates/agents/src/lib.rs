//! Presets for coding agents.
