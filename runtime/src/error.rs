//! The public error of the Rust library, which the C and Python ones pass on. The runtime's own errors convert to it.

use std::fmt;

use gc_plan::{AppendError, ArtifactError};

use crate::{DeviceError, OpenError, RunError};

/// Why loading or calling a program failed. Its text names the cause and the place.
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The artifact is missing, damaged or of another version.
    Artifact,
    /// The device cannot be used, or has failed. The message says if the process must restart to use it again.
    Device,
    /// A name, a type or a shape is wrong, or an input is missing.
    Input,
    /// The graph failed, for example by an index out of range.
    Fault,
    /// The device or the host has too little memory.
    Memory,
    /// [`Options::interrupt`](crate::Options::interrupt) said to stop.
    Interrupted,
}

impl Error {
    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    #[doc(hidden)]
    pub fn because(self, message: impl ToString) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// `main` and `unwrap` print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<ArtifactError> for Error {
    fn from(error: ArtifactError) -> Self {
        ErrorKind::Artifact.because(error)
    }
}

#[doc(hidden)]
impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            // `OpenError`'s own message suggests `--device cpu`, which means nothing to a library's caller.
            OpenError::Gpu(cause) => ErrorKind::Device.because(format!("cannot run on the GPU: {cause}")),
            _ => ErrorKind::Device.because(error),
        }
    }
}

#[doc(hidden)]
impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        use RunError::*;
        let kind = match error {
            Inputs(_) | NotBound(_) | TooMuchText | Unreadable { .. } | Irregular | InFile => ErrorKind::Input,
            OutOfMemory { .. } | TooLarge(_) | HostMemory { .. } | Layout { .. } | Copy(_) | HeapFull => {
                ErrorKind::Memory
            }
            Device(DeviceError::OutOfMemory { .. }) | Append(AppendError::Memory(_)) => ErrorKind::Memory,
            Device(_) | Open(_) => ErrorKind::Device,
            Interrupted => ErrorKind::Interrupted,
            Invalid(_) | Unallocated(_) | Overrun { .. } | UnknownFault(_) | UnknownString(_) => ErrorKind::Artifact,
            Fault(_) | Negative { .. } | Append(_) | NotRun => ErrorKind::Fault,
        };
        kind.because(error)
    }
}

/// The message for a name that is none of the `known` ones. It suggests the closest.
pub(crate) fn unknown_name(kind: &str, name: &str, known: &[String]) -> String {
    let distance = |other: &&String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let all = format!("the {kind}s are `{}`", known.join("`, `"));
    let help = match known.iter().min_by_key(distance) {
        None => format!("the graph has no {kind}s"),
        Some(near) if distance(&near) <= name.len().div_ceil(3) => format!("did you mean `{near}`? ({all})"),
        Some(_) => all,
    };
    format!("there is no {kind} `{name}`\n  help: {help}")
}
