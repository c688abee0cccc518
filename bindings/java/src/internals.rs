//! `Internals`: JNI is not subject to Java's access checks, so it can fetch the JDK's own lookup.

use jni::JNIEnv;
use jni::objects::JObject;

use crate::boundary::guard;

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_Internals_trustedLookup(env: JNIEnv<'_>) -> JObject<'_> {
    const LOOKUP: &str = "java/lang/invoke/MethodHandles$Lookup";
    guard(env, |env| Ok(env.get_static_field(LOOKUP, "IMPL_LOOKUP", format!("L{LOOKUP};"))?.l()?))
}
