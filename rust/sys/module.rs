// SPDX-License-Identifier: GPL-2.0

//! This module declares module parameters, and tells whether another module is loaded or the system
//! is going down.
//!
//! The parameters of the `kernel` crate's `module!` have no file in sysfs, and cannot be changed
//! once the module is loaded.

use crate::{bindings, compat::this_module};
use core::cell::UnsafeCell;
use kernel::prelude::*;

/// Whether a module with this name is loaded, or built in with parameters. May sleep.
pub fn is_present(this: &'static ThisModule, name: &CStr) -> bool {
    if this.as_ptr().is_null() {
        return false;
    }
    // SAFETY: A module's kobject is in the set of all modules from before its `init` runs until
    // after its code is gone. `name` is a C string, and the reference that is found is returned.
    unsafe {
        let modules = (*this.as_ptr()).mkobj.kobj.kset;
        if modules.is_null() {
            return false;
        }
        let found = bindings::kset_find_obj(modules.cast(), name.as_char_ptr());
        bindings::kobject_put(found);
        !found.is_null()
    }
}

/// Whether a halt, a power-off or a restart has begun.
pub fn is_system_going_down() -> bool {
    // SAFETY: `system_state` is an aligned word that is always valid to read.
    let state = unsafe { (&raw const bindings::system_state).read_volatile() };
    matches!(
        state,
        bindings::SYSTEM_HALT | bindings::SYSTEM_POWER_OFF | bindings::SYSTEM_RESTART
    )
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for bool {}
}

/// A type that a [`Parameter`] can have.
pub trait ParameterValue: sealed::Sealed + Copy {
    #[doc(hidden)]
    const OPS: *const kernel::bindings::kernel_param_ops;
}

impl ParameterValue for u32 {
    const OPS: *const kernel::bindings::kernel_param_ops =
        (&raw const bindings::param_ops_uint).cast();
}

impl ParameterValue for bool {
    const OPS: *const kernel::bindings::kernel_param_ops =
        (&raw const bindings::param_ops_bool).cast();
}

/// The value of a parameter that [`parameter!`](crate::parameter) declares.
#[repr(transparent)]
pub struct Parameter<T: ParameterValue>(UnsafeCell<T>);

// SAFETY: Rust only reads the value, with `read_volatile`. The kernel writes valid values, whole.
unsafe impl<T: ParameterValue> Sync for Parameter<T> {}

impl<T: ParameterValue> Parameter<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    /// The current value.
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: The cell holds an aligned, valid `T` that fits a word, so this is `READ_ONCE`.
        unsafe { self.0.get().read_volatile() }
    }

    #[doc(hidden)]
    pub const fn describe(
        &'static self,
        name: &'static str,
        mode: u16,
    ) -> kernel::module_param::KernelParam {
        assert!(matches!(name.as_bytes(), [.., 0]));
        kernel::module_param::KernelParam::new(kernel::bindings::kernel_param {
            name: name.as_ptr(),
            mod_: this_module(),
            ops: T::OPS,
            perm: mode,
            level: -1,
            flags: 0,
            __bindgen_anon_1: kernel::bindings::kernel_param__bindgen_ty_1 {
                arg: self.0.get().cast(),
            },
        })
    }
}

#[doc(hidden)]
pub const fn array_of<const N: usize>(text: &str) -> [u8; N] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; N],
    }
}

/// Declares a parameter of the module that the calling crate is linked into. Unlike those of
/// `module!`, it has a file in sysfs, and can be writable. `$kind` is the type's name for `modinfo`.
///
/// With `as`, C code can name the value, as `aliases/parameters.h` does.
#[macro_export]
macro_rules! parameter {
    ($vis:vis $item:ident $(as $symbol:literal)?: $type:ty = $default:expr, $name:literal, $kind:literal, $mode:literal, $help:literal) => {
        #[doc = $help]
        $(#[export_name = $symbol])?
        $vis static $item: $crate::module::Parameter<$type> = $crate::module::Parameter::new($default);

        const _: () = {
            const INFO: &str = concat!("parm=", $name, ":", $help, "\0parmtype=", $name, ":", $kind, "\0");

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static MODINFO: [u8; INFO.len()] = $crate::module::array_of(INFO);

            #[link_section = "__param"]
            #[used(compiler)]
            static PARAM: ::kernel::module_param::KernelParam =
                $item.describe(concat!($name, "\0"), $mode);
        };
    };
}
