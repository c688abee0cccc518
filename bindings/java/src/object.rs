//! What a `NativeObject` holds.
//!
//! Each has a slot that is freed only once the Java object is unreachable, which it is not during
//! a call that was given it. Closing empties the slot, and a call in flight keeps its own share.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use jni::JNIEnv;
use jni::objects::{JClass, JFieldID, JObject};
use jni::signature::{Primitive, ReturnType};
use jni::sys::jlong;

use crate::boundary::{Fault, Result, guard, lock};

type Slot = Mutex<Option<Arc<dyn Any + Send + Sync>>>;

static SLOT_FIELD: OnceLock<JFieldID> = OnceLock::new();

/// An argument that Java declares as a `NativeObject`.
#[repr(transparent)]
pub struct Object<'a>(JObject<'a>);

impl Object<'_> {
    #[inline]
    fn slot(&self, env: &mut JNIEnv<'_>) -> Result<&Slot> {
        let field = *SLOT_FIELD.get().expect("making an object sets it");
        let long = ReturnType::Primitive(Primitive::Long);
        let address = env.get_field_unchecked(&self.0, field, long)?.j()?;
        // SAFETY: the field is final and came from `allocate`. This reference keeps the Java
        // object reachable, so `free` has not been called.
        Ok(unsafe { &*(address as *const Slot) })
    }

    pub fn fill<T: Send + Sync + 'static>(
        &self,
        env: &mut JNIEnv<'_>,
        value: Arc<T>,
    ) -> Result<()> {
        let _former = lock(self.slot(env)?).replace(value);
        Ok(())
    }

    #[inline]
    pub fn get<T: Send + Sync + 'static>(&self, env: &mut JNIEnv<'_>) -> Result<Arc<T>> {
        let held = lock(self.slot(env)?).clone();
        held.and_then(|held| held.downcast().ok())
            .ok_or_else(|| Fault::closed("it has been closed"))
    }

    /// Empties the slot. Only the first call gives anything.
    pub fn take<T: Send + Sync + 'static>(&self, env: &mut JNIEnv<'_>) -> Result<Option<Arc<T>>> {
        let held = lock(self.slot(env)?).take();
        Ok(held.and_then(|held| held.downcast().ok()))
    }
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeObject_allocate(env: JNIEnv, class: JClass) -> jlong {
    guard(env, |env| {
        if SLOT_FIELD.get().is_none() {
            _ = SLOT_FIELD.set(env.get_field_id(&class, "slot", "J")?);
        }
        Ok(Box::into_raw(Box::<Slot>::default()) as jlong)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeObject_free(env: JNIEnv, _: JClass, slot: jlong) {
    guard(env, |_| {
        // SAFETY: it came from `allocate`, and only its object's cleaner calls this, once.
        drop(unsafe { Box::from_raw(slot as *mut Slot) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeObject_release(env: JNIEnv, this: Object) {
    guard(env, |env| {
        let _former = lock(this.slot(env)?).take();
        Ok(())
    })
}
