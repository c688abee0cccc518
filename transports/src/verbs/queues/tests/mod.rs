//! Drives hubs against a strict model of an adapter.
