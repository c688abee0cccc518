//! In steady state, traffic costs no allocation.

mod active;
mod messages;
mod one_sided;
mod streams;

use selvedge_test_support::counting as rig;

#[global_allocator]
static ALLOCATOR: rig::Counting = rig::Counting;

#[test]
fn the_counter_sees_allocations() {
    let before = rig::here();
    std::hint::black_box(vec![0_u8; 8]).reserve(100);
    assert_eq!(rig::here(), before + 2);
}
