"""A callgrind profile becomes counts, and an address becomes a line of ours."""

import unittest
from pathlib import Path

from comparison.errors import BenchmarkError
from counting import callgrind, sources
from counting.sources import Place

PROFILE = """\
positions: instr
events: Ir

ob=/lib/libc.so.6
fn=memcpy
0x900 27

ob=/tmp/counted
fn=(below main)
cob=/lib/libc.so.6
cfn=__libc_start_main@@GLIBC_2.34
calls=1 0x800
0x1 159

fn=region
0x10 2
cfn=send
calls=2 0x20
0x10 157

fn=send
0x20 2
cob=/lib/libc.so.6
cfn=memcpy
calls=2 0x900
0x20 20
0x24 2
cob=/lib/libibverbs/librxe-rdmav34.so
cfn=0x0000000000003000
calls=2 0x3000
0x24 105
0x28 2
cob=/tmp/slow_tick.so
cfn=clock_gettime
calls=50 0x1110
0x28 26

ob=/lib/libibverbs/librxe-rdmav34.so
fn=0x0000000000003000
0x3000 98
cob=/lib/libc.so.6
cfn=memcpy
calls=2 0x900
0x3004 7

totals: 159
"""


class Profiles(unittest.TestCase):
    def test_libc_belongs_to_whoever_called_it(self):
        profile = callgrind.parse(PROFILE, "counted")
        self.assertEqual(profile.ours[0x20, "memcpy"], 20)
        self.assertEqual(profile.verbs, 105)

    def test_only_counted_clock_reads_are_charged_for_the_vdso(self):
        profile = callgrind.parse(PROFILE, "counted")
        self.assertEqual(profile.ours.total(), 54 + 2 * callgrind.VDSO_INSTRUCTIONS)

    def test_a_profile_that_does_not_add_up_is_an_error(self):
        for text in ("", "totals: 0\n", PROFILE.replace("totals: 159", "totals: 160")):
            with self.subTest(text[-12:]), self.assertRaises(BenchmarkError):
                callgrind.parse(text, "counted")


class Sources(unittest.TestCase):
    def test_inlined_library_code_belongs_to_our_innermost_line(self):
        output = (
            "0x0000000000000010\nwrite<u64>\n/rustc/1/library/core/src/ptr/mod.rs:9\n"
            "push<Link<u8>>\n/checkout/core/src/ring.rs:40 (discriminator 2)\n"
            "send\n/checkout/src/worker.rs:7\n"
            "0x0000000000000020\n<T as Drop>::drop\n/rustc/1/library/alloc/src/vec.rs:5\n"
            "0x0000000000000030\n??\n??:?\n"
        )
        self.assertEqual(
            sources.parse(output, Path("/checkout")),
            {
                0x10: Place("push", "core/src/ring.rs", "40"),
                0x20: Place("drop", "alloc/src/vec.rs", "5"),
                0x30: Place("??", "??", "?"),
            },
        )
