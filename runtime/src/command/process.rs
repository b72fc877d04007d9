//! What both programs set up for their process.

use std::panic;

/// # Safety
/// The process may have no other thread yet.
pub unsafe fn set_up_process() {
    super::timeline::start_clock();
    survive_file_size_limit();
    silence_caught_panics();
    // SAFETY: the caller vouches for the same.
    unsafe { shorten_driver_start() };
}

/// Makes a write past the limit on file size an error, as on a full disk, and not the end of the process.
fn survive_file_size_limit() {
    #[cfg(unix)]
    // SAFETY: to ignore a signal installs no handler.
    let _ = unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Asks a GPU's driver for one queue of work in place of eight, which saves it a tenth of a second at the start. A run
/// queues its kernels in one stream, and copies have queues of their own.
///
/// # Safety
/// The process may have no other thread yet.
unsafe fn shorten_driver_start() {
    const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if std::env::var_os(QUEUES).is_none() {
        // SAFETY: the caller vouches that no thread is reading the environment.
        unsafe { std::env::set_var(QUEUES, "1") };
    }
}

/// Installs a panic hook that says nothing of a panic that a file reader will catch and report as a damaged file.
fn silence_caught_panics() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !gc_formats::is_catching_panics() {
            default_hook(info);
        }
    }));
}
