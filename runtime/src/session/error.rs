//! The errors of binding inputs and of running a host program.

use gc_plan::{AppendError, BindError, ColumnTooLong, InvalidPlan, Shortage, Signature};

use crate::{DeviceError, OpenError};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// A run-time error of the graph, such as an index out of range.
    #[error("{0}")]
    Fault(String),
    #[error(transparent)]
    Inputs(#[from] Box<BindError>),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("out of memory: `{buffer}` {shortage}")]
    OutOfMemory { buffer: String, shortage: Shortage },
    #[error("out of memory: `{0}` needs 2^63 bytes or more, which no device has")]
    TooLarge(String),
    #[error("output `{output}`: {cause}")]
    HostMemory { output: String, cause: ColumnTooLong },
    #[error("cannot lay out `{name}`: {cause}")]
    Layout { name: String, cause: ColumnTooLong },
    #[error("the inputs have too much text: the limits are 2^31 strings in dictionaries, and 4 GiB for one string")]
    TooMuchText,
    #[error("the graph builds too much text: the limits are 4 GiB for one string, and 16 GiB for all those of a run")]
    HeapFull,
    #[error("the plan is invalid: output `{0}` has a string that is not in the text")]
    UnknownString(String),
    #[error("`{name}` has a negative size, {count}")]
    Negative { name: String, count: i64 },
    #[error(transparent)]
    Copy(#[from] ColumnTooLong),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("input `{input}`, which is `{declared}`: {cause}")]
    Unreadable { input: String, declared: String, cause: Box<dyn std::error::Error + Send + Sync> },
    /// Binding answers this by having the host decode the tables, so no caller sees it.
    #[error("the device could not decode a table's pages")]
    Irregular,
    #[error("the array is still in its file, and has no address")]
    InFile,
    #[error("the run was interrupted")]
    Interrupted,
    #[error("input `{0}` has not been bound")]
    NotBound(String),
    #[error("no run has finished, so there are no outputs")]
    NotRun,
    #[error("the plan is invalid: {0}")]
    Invalid(#[from] InvalidPlan),
    #[error("the plan is invalid: it uses buffer `{0}` while that has no memory")]
    Unallocated(String),
    #[error("the plan is invalid: it uses {wanted} elements of buffer `{buffer}`, which has {held}")]
    Overrun { buffer: String, held: usize, wanted: usize },
    #[error("the plan is invalid: it has no message for fault {0}")]
    UnknownFault(u64),
}

impl RunError {
    pub fn unreadable(
        signature: &Signature,
        input: usize,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        let input = &signature.inputs[input];
        Self::Unreadable { input: input.name.clone(), declared: signature.input_type(input), cause: cause.into() }
    }

    /// Whether less data might have fitted.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(
            self,
            Self::OutOfMemory { .. }
                | Self::HostMemory { .. }
                | Self::Layout { .. }
                | Self::HeapFull
                | Self::Copy(_)
                | Self::Device(DeviceError::OutOfMemory { .. })
        )
    }
}

impl From<BindError> for RunError {
    fn from(error: BindError) -> Self {
        Self::Inputs(error.into())
    }
}
