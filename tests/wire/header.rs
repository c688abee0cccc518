//! A frame's header, and the numbers in it.

use hex_literal::hex;
use selvedge_core::frame::{Header, flag, kind};

#[test]
fn the_layout() {
    let bytes = hex!("02 21 0403 070605 08 1817161514131211 2827262524232221");
    let (a, b) = (0x1112_1314_1516_1718, 0x2122_2324_2526_2728);
    let header = Header::new(2, a, b).with_flags(0x21).with_channel(0x0304);
    assert_eq!(header.with_body_len(0x05_0607).with_padding(8).to_bytes(), bytes);

    let read = Header::from_bytes(&bytes);
    assert_eq!((read.kind(), read.channel(), read.a, read.b), (2, 0x0304, a, b));
    assert_eq!((read.body_len(), read.body_offset()), (0x05_0607, 24 + 8));
    assert!(read.has(0x01) && read.has(0x20) && !read.has(!0x21));
}

#[test]
fn the_kinds() {
    use kind::*;
    assert_eq!([EAGER, RTS, CTS, DATA], [1, 2, 3, 4]);
    assert_eq!([PAUSE, INVITE, FIN, WITHDRAW], [5, 6, 7, 8]);
    assert_eq!([CREDIT, CREDIT_REQUEST, CREDIT_RECALL, CREDIT_RETURN], [9, 10, 11, 12]);
    assert_eq!([FLUSH, RECEIPT, CLOSE], [13, 14, 15]);
    assert_eq!([PUT, SIGNAL, ATOMIC, GET, FETCHED, NUDGE], [16, 17, 18, 19, 20, 21]);
    assert_eq!([EAGER_ACKED, ACTIVE_CREDIT], [22, 23]);
    assert_eq!([ACTIVE, ACTIVE_RTS], [64, 65]);
    assert_eq!([OPEN, ACCEPT, REFUSE, BYTES], [66, 67, 68, 69]);
    assert_eq!([WINDOW, END, STOP, WAKE], [70, 71, 72, 73]);
    assert_eq!([ATTACH, ATTACHED, REVOKE, DETACHED, BLAME], [74, 75, 76, 77, 78]);
}

#[test]
fn the_flags() {
    use flag::*;
    let flags = [IMMEDIATE, PRIVATE, MAPPED, COUNTED, DECLINED, REMOTE, CALL];
    assert_eq!(flags, [1, 2, 4, 8, 16, 32, 64]);
}
