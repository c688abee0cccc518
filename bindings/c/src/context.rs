//! The version, the context with its settings, and pinning.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use selvedge::{Builder, Context, Placement};

use crate::arguments::{hand_over, required, text};
use crate::boundary::{answer, free};
use crate::error::{Failed, Result, SELVEDGE_ERROR_INVALID_SETTING};
use crate::growable::{Place, growable, read};
use crate::loans::Loans;

/// The settings, topology, RDMA adapters and buffer allocator that a process's threads share.
pub struct selvedge_context_t {
    pub(crate) context: Context,
    settings: OnceLock<Listing<selvedge_setting_t>>,
    transports: OnceLock<Listing<selvedge_transport_info_t>>,
}

/// A core that is reserved for a thread.
pub struct selvedge_placement_t {
    _reservation: Placement,
    _texts: Loans,
}

/// A context's settings. Each list has items such as "eager_max=64KiB", and ends with NULL.
/// A name is that of a SELVEDGE_* variable, with or without the prefix and in any letter case.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_context_options_t {
    /// The size of this struct.
    size: usize,
    /// The program's tuning, which the environment overrides. Optional.
    set: *const *const c_char,
    /// Settings that override the environment. Optional.
    force: *const *const c_char,
}

/// One setting. Its texts last as long as the context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_setting_t {
    /// The name of its variable, such as "SELVEDGE_SPIN".
    name: *const c_char,
    /// The value as it was given, "(hidden)" for a secret, and "" if there is none.
    value: *const c_char,
    /// Who gave the value: "default", "program", "environment" or "forced". Later releases may add
    /// others.
    origin: *const c_char,
    /// What the setting does.
    help: *const c_char,
}

/// Whether this process can use a transport. Its texts last as long as the context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_transport_info_t {
    /// Its name in the settings, such as "shm".
    name: *const c_char,
    /// NULL if it can be used, and otherwise the reason and the remedy.
    unusable: *const c_char,
}

/// Where a thread runs, and why.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_placement_info_t {
    /// The operating system's number for the CPU, or -1 if the thread is not pinned.
    cpu: i32,
    /// The NUMA node that the thread's memory comes from, or -1.
    numa_node: i32,
    /// Why there, or why it is not pinned. It lasts as long as the placement.
    reason: *const c_char,
}

growable!(selvedge_context_options_t: 3, selvedge_setting_t: 4);
growable!(selvedge_transport_info_t: 2, selvedge_placement_info_t: 2);

/// Items, with the texts that they point to.
struct Listing<T> {
    items: Vec<T>,
    _texts: Loans,
}

impl<T> Listing<T> {
    fn of<S>(sources: &[S], describe: impl Fn(&S, &mut Loans) -> T) -> Self {
        let mut texts = Loans::default();
        let items = sources.iter().map(|source| describe(source, &mut texts)).collect();
        Self { items, _texts: texts }
    }
}

/// The version of the library that is running, such as "1.2.3". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The same as a number, to compare with SELVEDGE_VERSION_NUMBER.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_version_number() -> c_int {
    let parts = env!("CARGO_PKG_VERSION").split(['.', '-', '+']).take(3);
    parts.flat_map(str::parse::<c_int>).fold(0, |number, part| number * 1000 + part)
}

/// Reads the environment, checks every setting, and makes a context.
/// Warnings go to standard error, unless the setting "log" says otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_context_new(
    options: *const selvedge_context_options_t,
    context: Option<&mut *mut selvedge_context_t>,
) -> c_int {
    answer(|| {
        hand_over(context, "context", || {
            // SAFETY: the header's conventions.
            let builder = unsafe {
                let options = read(options)?;
                let builder = Context::builder().set("log", "warn");
                let builder = give(builder, options.set, Builder::set)?;
                give(builder, options.force, Builder::force)?
            };
            let (settings, transports) = Default::default();
            Ok(selvedge_context_t { context: builder.build()?, settings, transports })
        })
    })
}

/// # Safety
/// Unless it is null, `list` must be an array of C strings that ends with a null.
unsafe fn give<'a>(
    mut builder: Builder,
    list: *const *const c_char,
    how: fn(Builder, &str, &'a str) -> Builder,
) -> Result<Builder> {
    // SAFETY: `list` is an array that ends with a null, and nothing after the null is read.
    let items = (0..).take_while(|_| !list.is_null()).map(|at| unsafe { list.add(at).read() });
    for (index, item) in items.take_while(|item| !item.is_null()).enumerate() {
        // SAFETY: each item before the null is a C string, which the caller leaves unchanged.
        let (name, value) = unsafe { text(item, "setting") }?.split_once('=').ok_or_else(|| {
            // The item is not quoted, since it may be a key.
            let text = format!("item {index} of a list of settings has no '='; write name=value");
            Failed::new(SELVEDGE_ERROR_INVALID_SETTING, text)
        })?;
        builder = how(builder, name, value);
    }
    Ok(builder)
}

/// Frees a context. Its workers, buffers and placements stay valid until they are freed.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_context_free(context: Option<Box<selvedge_context_t>>) -> c_int {
    free(context)
}

/// Describes the setting at `index`, counting from 0. Returns 1, or 0 past the last one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_context_setting(
    context: Option<&selvedge_context_t>,
    index: usize,
    setting: *mut selvedge_setting_t,
    setting_size: usize,
) -> c_int {
    answer(|| {
        let this = required(context, "context")?;
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(setting, setting_size, "setting") }?;
        let listing = this.settings.get_or_init(|| {
            Listing::of(this.context.settings(), |setting, texts| selvedge_setting_t {
                name: texts.text(setting.name),
                value: texts.text(&setting.value),
                origin: texts.text(setting.origin),
                help: texts.text(setting.help),
            })
        });
        Ok(place.fill_if(listing.items.get(index).copied()))
    })
}

/// Describes the transport at `index`, best first. Returns 1, or 0 past the last one.
/// The first call tries each transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_context_transport(
    context: Option<&selvedge_context_t>,
    index: usize,
    transport: *mut selvedge_transport_info_t,
    transport_size: usize,
) -> c_int {
    answer(|| {
        let this = required(context, "context")?;
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(transport, transport_size, "transport") }?;
        let listing = this.transports.get_or_init(|| {
            Listing::of(&this.context.transports(), |found, texts| selvedge_transport_info_t {
                name: texts.text(found.transport),
                unusable: texts.text_if(found.unusable.as_ref()),
            })
        });
        Ok(place.fill_if(listing.items.get(index).copied()))
    })
}

/// Pins the calling thread by the topology, as SELVEDGE_PIN says, and fills the optional `info`.
/// Make the thread's worker afterwards, so that its memory is local. Until the placement is freed,
/// no other thread of any process is placed on that core while a free one is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_pin_thread(
    context: Option<&selvedge_context_t>,
    placement: Option<&mut *mut selvedge_placement_t>,
    info: *mut selvedge_placement_info_t,
    info_size: usize,
) -> c_int {
    answer(|| {
        hand_over(placement, "placement", || {
            // SAFETY: the header's conventions.
            let place = unsafe { Place::optional(info, info_size) }?;
            let placed = required(context, "context")?.context.pin_thread()?;
            let mut texts = Loans::default();
            let number = |index: Option<usize>| index.map_or(-1, |index| index as i32);
            if let Some(place) = place {
                place.fill(selvedge_placement_info_t {
                    cpu: number(placed.cpu()),
                    numa_node: number(placed.numa_node()),
                    reason: texts.text(placed.reason()),
                });
            }
            Ok(selvedge_placement_t { _reservation: placed, _texts: texts })
        })
    })
}

/// Frees the core for others. The thread stays pinned.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_placement_free(placement: Option<Box<selvedge_placement_t>>) -> c_int {
    free(placement)
}
