//! What a checked graph means.
