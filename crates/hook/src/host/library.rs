//! Finds the libraries that node-llama-cpp's addon has loaded, and keeps them loaded.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use libloading::Library;

use crate::Reason;

/// The file that holds this address, and the libraries in which it finds its functions. None is loaded for this.
pub fn around(address: *const c_void) -> Result<(PathBuf, &'static [Library]), Reason> {
    static OPEN: Mutex<BTreeMap<PathBuf, &'static [Library]>> = Mutex::new(BTreeMap::new());
    let path = path_of(address).ok_or("The file of node-llama-cpp's addon is unknown.")?;
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    Ok((path.clone(), open.entry(path).or_insert_with_key(|path| libraries_of(path).leak())))
}

pub fn symbol(libraries: &[Library], name: &str) -> Option<NonNull<c_void>> {
    // SAFETY: the symbol is only taken as an address.
    libraries.iter().find_map(|library| NonNull::new(*unsafe { library.get::<*mut c_void>(name) }.ok()?))
}

/// The file of the library that this code is in.
pub fn own_file() -> Option<PathBuf> {
    path_of(own_file as *const c_void)
}

#[cfg(unix)]
fn path_of(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    let mut info = std::mem::MaybeUninit::zeroed();
    // SAFETY: `dladdr` takes any address, and on success names a file with a terminated string.
    let name = unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| CStr::from_ptr(info.assume_init().dli_fname))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}

/// A search in the addon goes on in the libraries that it needs.
#[cfg(unix)]
fn libraries_of(addon: &Path) -> Vec<Library> {
    // SAFETY: it is loaded already, so no code runs.
    let library = unsafe { libloading::os::unix::Library::open(Some(addon), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    library.into_iter().map(Library::from).collect()
}

#[cfg(windows)]
fn path_of(address: *const c_void) -> Option<PathBuf> {
    use std::os::windows::ffi::OsStringExt;

    let mut name = vec![0u16; 1 << 15];
    let module = pin(address)?;
    // SAFETY: the module is pinned, and the buffer has the stated length.
    let length = unsafe {
        windows_sys::Win32::System::LibraryLoader::GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32)
    };
    (length > 0).then(|| std::ffi::OsString::from_wide(&name[..length as usize]).into())
}

/// A search does not go on to other libraries here, so these are all that are loaded under a name in the addon's folder.
#[cfg(windows)]
fn libraries_of(addon: &Path) -> Vec<Library> {
    // ggml will call into our own library even after the last worker that loaded it has ended.
    if pin(libraries_of as *const c_void).is_none() {
        return Vec::new();
    }
    let files = addon.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    let loaded = files.flat_map(|file| libloading::os::windows::Library::open_already_loaded(file.file_name()));
    loaded.map(Library::from).collect()
}

/// Keeps the library that holds this address loaded for good, and returns it.
#[cfg(windows)]
fn pin(address: *const c_void) -> Option<windows_sys::Win32::Foundation::HMODULE> {
    use windows_sys::Win32::System::LibraryLoader as loader;

    let flags = loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | loader::GET_MODULE_HANDLE_EX_FLAG_PIN;
    let mut module = std::ptr::null_mut();
    // SAFETY: with these flags it takes any address.
    (unsafe { loader::GetModuleHandleExW(flags, address.cast(), &raw mut module) } != 0).then_some(module)
}
