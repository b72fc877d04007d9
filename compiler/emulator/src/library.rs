//! Loads the kernels' library. `gc_codegen::toolchain::emulated` describes what it exports.

use std::ffi::{CStr, c_char};
use std::{fs, slice};

use gc_plan::Kernel;

use crate::Error;
use crate::operations::{self, Operation};
use crate::thread::{self, Entry, Hook};

pub struct Library {
    /// One for each of the program's kernels.
    pub entries: Vec<Entry>,
    /// The operations, indexed by the number that kernels pass to the hook.
    pub operations: Vec<(&'static str, Operation)>,
    /// The address and the contents of each constant table.
    pub tables: Vec<(u64, Vec<u8>)>,
    /// The address that stands for the start of shared memory.
    pub shared: u64,
    _loaded: libloading::Library,
}

impl Library {
    pub fn load(bytes: &[u8], kernels: &[Kernel]) -> Result<Self, Error> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        // SAFETY: the library has no initialisers, its symbols have these types, and it stays loaded as long as `Self`.
        unsafe {
            let loaded = libloading::Library::new(file.path())?;
            loaded.get::<*mut Hook>("gc.hook")?.write(thread::hook);
            let shared = *loaded.get::<*const u8>("gc.shared")? as u64;
            let names = CStr::from_ptr(*loaded.get::<*const c_char>("gc.operations")?).to_string_lossy();
            let operations = names.lines().map(operations::find).collect::<Result<_, _>>()?;
            let first_table = *loaded.get::<*const [u64; 2]>("gc.tables")?;
            let tables = (0..)
                .map(|index| first_table.add(index).read())
                .take_while(|&[address, _]| address != 0)
                .map(|[address, len]| (address, slice::from_raw_parts(address as *const u8, len as usize).to_vec()))
                .collect();
            let entries = kernels.iter().map(|kernel| loaded.get::<Entry>(kernel.entry()).map(|entry| *entry));
            let entries = entries.collect::<Result<_, _>>()?;
            Ok(Self { entries, operations, tables, shared, _loaded: loaded })
        }
    }
}
