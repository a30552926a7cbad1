//! Each case is some assembly, its bytes from LLVM's assembler, and the access. `|` is where the interrupt lands.

use super::*;
use crate::access::Direction::{Load, Store, Update};
use crate::state::ThreadState;

const FILE: u64 = 0x5500_0000_0000;
/// What a few local variables hold. No other memory can be read.
const POINTER: u64 = 0x7700_0000_0005;

/// The value of a register: far from all others, and negative in its low half.
fn r(number: u8) -> u64 {
    u64::from(number + 1) << 32 | 0xffff_ff00
}

fn recover(arch: Arch, code: &[u8], pc: u64) -> Option<Access> {
    let read = |at, length| {
        code.iter()
            .skip(at as usize)
            .take(length as usize)
            .copied()
            .collect()
    };
    let thread = Interrupted {
        arch,
        state: &ThreadState::new(FILE + pc, |number| Some(r(number)), &[]),
        file_start: FILE,
        stable_word: &|address| {
            [r(6) - 8, r(6) - 12, r(31) + 24]
                .contains(&address)
                .then_some(POINTER)
        },
    };
    AccessCandidates::new(arch, read, 0, pc)
        .access(&thread)
        .ok()
}

type Case = (&'static str, &'static str, Option<(Direction, u16, u64)>);

fn check(arch: Arch, cases: &[Case]) {
    for (assembly, hex, expected) in cases {
        let digits = hex.replace('|', "");
        let code: Vec<_> = (0..digits.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
            .collect();
        let access = recover(arch, &code, hex.find('|').unwrap() as u64 / 2);
        assert_eq!(
            access.map(|it| (it.direction, it.width, it.address)),
            *expected,
            "{assembly}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn x86_64_accesses_are_recovered_or_dropped() {
    check(Arch::X86_64, &[
        ("lock add qword ptr [rbx+8], 1; | ret", "f04883430801|c3", Some((Update, 8, r(1) + 8))),
        ("xchg dword ptr [rcx], eax; | ret", "8701|c3", Some((Update, 4, r(2)))),
        ("lock cmpxchg16b [rdi]; | ret", "f0480fc70f|c3", Some((Update, 16, r(5)))),
        ("mov byte ptr [rsi+r9*4-3], al; | ret", "4288448efd|c3", Some((Store, 1, r(4) + 4 * r(17) - 3))),
        ("movzx eax, word ptr [r15]; | ret", "410fb707|c3", Some((Load, 2, r(23)))),
        ("vmovdqu ymmword ptr [rdx], ymm0; | ret", "c5fe7f02|c3", Some((Store, 32, r(3)))),
        ("mov eax, dword ptr [rip+0x100]; | ret", "8b0500010000|c3", Some((Load, 4, FILE + 6 + 0x100))),
        ("mov eax, dword ptr [rip+0x100]; | inc eax; mov dword ptr [rip+0xf8], eax", "8b0500010000|ffc08905f8000000", Some((Update, 4, FILE + 6 + 0x100))),
        ("mov rax, [rdx]; | add rax, 1; mov [rdx], rax", "488b02|4883c001488902", Some((Update, 8, r(3)))),
        ("mov rax, [rdx]; | add rdx, 8; mov [rdx], rax", "488b02|4883c208488902", Some((Load, 8, r(3)))),
        ("mov rax, [rdx]; | test rax, rax; jz out; mov [rdx], rax; out: ret", "488b02|4885c07403488902c3", Some((Load, 8, r(3)))),
        ("mov rax, [rdx]; add rcx, rax; | ret", "488b024801c1|c3", Some((Load, 8, r(3)))),
        ("mov rax, [rdx]; add rdx, 8; | ret", "488b024883c208|c3", Some((Load, 8, r(3) - 8))),
        ("mov rax, [rax]; | mov [rbx], rcx", "488b00|48890b", None),
        ("mov al, [rax]; | ret", "8a00|c3", None),
        ("lock cmpxchg [rax], rcx; | ret", "f0480fb108|c3", None),
        ("mov [rbx], rax; again: | dec rcx; jnz again", "488903|48ffc975fb", None),
        ("jnz past; mov [rbx], rax; past: | mov [rsi], ecx", "7503488903|890e", Some((Store, 4, r(4)))),
        ("call qword ptr [rbx]; | ret", "ff13|c3", None),
        ("push rbx; | pop rbx", "53|5b", None),
        ("lea rax, [rbx+8]; nop dword ptr [rcx]; prefetcht0 [rsi]; | ret", "488d43080f1f010f180e|c3", None),
        ("mov rax, qword ptr fs:[16]; | ret", "64488b042510000000|c3", None),
        ("rep movsb; | ret", "f3a4|c3", None),
        ("vpgatherdd ymm0, [rbx+ymm1*4], ymm2; | ret", "c4e26d90048b|c3", None),
        ("mov rax, [rsp+8]; | mov [rax], edx", "488b442408|8910", Some((Store, 4, r(0)))),
        ("| mov rax, [rsp+8]; mov [rax], edx", "|488b4424088910", Some((Load, 8, r(7) + 8))),
        ("mov rax, [rbp]; | mov [rax], edx", "488b4500|8910", Some((Load, 8, r(6)))),
    ]);
}

#[test]
#[rustfmt::skip]
fn arm64_accesses_are_recovered_or_dropped() {
    check(Arch::Arm64, &[
        ("ldaddal x0, x1, [x2]; | ret", "4100e0f8|c0035fd6", Some((Update, 8, r(2)))),
        ("ldadd w1, w0, [x1]; | ret", "200021b8|c0035fd6", Some((Update, 4, r(1)))),
        ("ldadd x0, x1, [x1]; | ret", "210020f8|c0035fd6", None),
        ("staddh w0, [x3]; | ret", "7f002078|c0035fd6", Some((Update, 2, r(3)))),
        ("swpb w0, w1, [x3]; | ret", "61802038|c0035fd6", Some((Update, 1, r(3)))),
        ("casal w0, w1, [x1]; | ret", "21fce088|c0035fd6", Some((Update, 4, r(1)))),
        ("cas x0, x1, [x0]; | ret", "017ca0c8|c0035fd6", None),
        ("casp x0, x1, x2, x3, [x4]; | ret", "827c2048|c0035fd6", Some((Update, 16, r(4)))),
        ("ldxr x1, [x0]; | add x1, x1, 1; stxr w2, x1, [x0]", "017c5fc8|21040091017c02c8", Some((Update, 8, r(0)))),
        ("stlxr w2, x1, [x0]; | ret", "01fc02c8|c0035fd6", Some((Store, 8, r(0)))),
        ("stxp w2, x3, x4, [x0]; | ret", "031022c8|c0035fd6", Some((Store, 16, r(0)))),
        ("ldar w1, [x0]; | ret", "01fcdf88|c0035fd6", Some((Load, 4, r(0)))),
        ("ldapr x1, [x0]; | ret", "01c0bff8|c0035fd6", Some((Load, 8, r(0)))),
        ("stlrb w1, [x0]; | ret", "01fc9f08|c0035fd6", Some((Store, 1, r(0)))),
        ("ldr x1, [x0, 4088]; | ret", "01fc47f9|c0035fd6", Some((Load, 8, r(0) + 4088))),
        ("ldr w1, [x0, 12]; | ret", "010c40b9|c0035fd6", Some((Load, 4, r(0) + 12))),
        ("strh w1, [x0, 6]; | ret", "010c0079|c0035fd6", Some((Store, 2, r(0) + 6))),
        ("ldrsw x1, [x0, 8]; | ret", "010880b9|c0035fd6", Some((Load, 4, r(0) + 8))),
        ("ldursb x1, [x0, -3]; | ret", "01d09f38|c0035fd6", Some((Load, 1, r(0) - 3))),
        ("str x0, [x0]; | ret", "000000f9|c0035fd6", Some((Store, 8, r(0)))),
        ("ldr x0, [x0]; | ret", "000040f9|c0035fd6", None),
        ("ldp x1, x0, [x0]; | ret", "010040a9|c0035fd6", None),
        ("stp w1, w2, [x0, -8]; | ret", "01083f29|c0035fd6", Some((Store, 8, r(0) - 8))),
        ("ldp q1, q2, [x0, 64]; | ret", "010842ad|c0035fd6", Some((Load, 32, r(0) + 64))),
        ("str d1, [x0, 16]; | ret", "010800fd|c0035fd6", Some((Store, 8, r(0) + 16))),
        ("str q1, [x0, 32]; | ret", "0108803d|c0035fd6", Some((Store, 16, r(0) + 32))),
        ("st1 {v0.4s, v1.4s}, [x0]; | ret", "00a8004c|c0035fd6", Some((Store, 32, r(0)))),
        ("ld1 {v0.s}[1], [x0]; | ret", "0090400d|c0035fd6", Some((Load, 4, r(0)))),
        ("ld1r {v0.4s}, [x0]; | ret", "00c8404d|c0035fd6", Some((Load, 4, r(0)))),
        ("ld1 {v0.4s}, [x0], x1; | ret", "0078c14c|c0035fd6", None),
        ("str x1, [x0, 16]!; | ret", "010c01f8|c0035fd6", Some((Store, 8, r(0)))),
        ("str x1, [x0], 16; | ret", "010401f8|c0035fd6", Some((Store, 8, r(0) - 16))),
        ("| str x1, [x0, 16]!", "|010c01f8", Some((Store, 8, r(0) + 16))),
        ("ldr x1, [x0, x2, lsl 3]; | ret", "017862f8|c0035fd6", Some((Load, 8, r(0) + 8 * r(2)))),
        ("ldr x1, [x0, x2]; | ret", "016862f8|c0035fd6", Some((Load, 8, r(0) + r(2)))),
        ("ldrh w1, [x0, x2, lsl 1]; | ret", "01786278|c0035fd6", Some((Load, 2, r(0) + 2 * r(2)))),
        ("str q1, [x0, x2, lsl 4]; | ret", "0178a23c|c0035fd6", Some((Store, 16, r(0) + 16 * r(2)))),
        ("ldr w1, [x0, w2, uxtw 2]; | ret", "015862b8|c0035fd6", Some((Load, 4, r(0) + 4 * 0xffff_ff00))),
        ("ldr w1, [x0, w2, sxtw 2]; | ret", "01d862b8|c0035fd6", Some((Load, 4, r(0) - 4 * 0x100))),
        ("ldr x1, [sp, 8]; | str w2, [x1]", "e10740f9|220000b9", Some((Store, 4, r(1)))),
        ("| adrp x0, 0; ldr x1, [x0]", "|00000090010040f9", Some((Load, 8, FILE))),
        ("| add x0, x0, 8; ldr x1, [x0]", "|00200091010040f9", Some((Load, 8, r(0) + 8))),
        ("| cmp x0, 8; ldr x1, [x0]", "|1f2000f1010040f9", Some((Load, 8, r(0)))),
        ("str x1, [x0]; again: | sub x2, x2, 1; cbnz x2, again", "010000f9|420400d1e2ffffb5", None),
        ("tbz x2, 0, past; str x1, [x0]; past: | ret", "42000036010000f9|c0035fd6", None),
        ("b.eq past; str x1, [x0]; past: | ret", "40000054010000f9|c0035fd6", None),
        ("str x1, [x0]; dmb ish; | ret", "010000f9bf3b03d5|c0035fd6", Some((Store, 8, r(0)))),
        ("prfm pldl1keep, [x0]; | ret", "000080f9|c0035fd6", None),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_overwritten_address_is_traced_to_where_it_came_from() {
    check(Arch::X86_64, &[
        ("mov rax, [rbp-8]; mov rax, [rax+8]; | ret", "488b45f8488b4008|c3", Some((Load, 8, POINTER + 8))),
        ("mov rax, [rbp-16]; mov rax, [rax+8]; | ret", "488b45f0488b4008|c3", None),
        ("mov rax, [rbp-8]; again: mov rax, [rax+8]; | jmp again", "488b45f8488b4008|ebfa", None),
        ("lea rax, [rip+0x100]; mov rax, [rax]; | ret", "488d0500010000488b00|c3", Some((Load, 8, FILE + 7 + 0x100))),
        ("mov rax, rdi; mov eax, [rax]; | ret", "4889f88b00|c3", Some((Load, 4, r(5)))),
        ("mov eax, [rbp-12]; cdqe; shl rax, 3; add rax, rdx; mov rax, [rax]; | ret", "8b45f4489848c1e0034801d0488b00|c3", Some((Load, 8, r(3) + 5 * 8))),
        ("mov rax, [rbp-8]; mov rax, [rax]; | lea rdx, [rax+1]; mov rax, [rbp-8]; mov [rax], rdx", "488b45f8488b00|488d5001488b45f8488910", Some((Update, 8, POINTER))),
        ("mov rax, [rbp-8]; mov rax, [rax]; mov [rbp-8], rax; | ret", "488b45f8488b00488945f8|c3", Some((Store, 8, r(6) - 8))),
    ]);
    check(Arch::Arm64, &[
        ("ldr x0, [sp, 24]; ldr x0, [x0, 8]; | ret", "e00f40f9000440f9|c0035fd6", Some((Load, 8, POINTER + 8))),
        ("adrp x0, 0; add x0, x0, 64; ldr x0, [x0]; | ret", "0000009000000191000040f9|c0035fd6", Some((Load, 8, FILE + 64))),
        ("mov x0, x19; ldr w0, [x0]; | ret", "e00313aa000040b9|c0035fd6", Some((Load, 4, r(19)))),
    ]);
}

/// Each function starts with `bti c; adrp x16, 0; ldrb w16, [x16]`.
#[test]
#[rustfmt::skip]
fn an_interrupt_after_an_outlined_atomic_has_returned_is_charged_to_its_call() {
    check(Arch::Arm64, &[
        ("bl add; | ret; add: cbz w16, loop; ldadd x0, x0, [x1]; ret", "02000094|c0035fd65f2403d5100000901002403970000034200020f8c0035fd6", Some((Update, 8, r(1)))),
        ("bl cas; | ret; cas: cbz w16, loop; casa w0, w1, [x2]; ret", "02000094|c0035fd65f2403d5100000901002403970000034417ce088c0035fd6", Some((Update, 4, r(2)))),
        ("bl other; | ret; other: cbz w0, out; ldadd x0, x0, [x1]; ret", "02000094|c0035fd65f2403d5100000901002403960000034200020f8c0035fd6", None),
        ("bl other; | ret; other: cbz w16, out; ldadd x0, x0, [x1]; nop", "02000094|c0035fd65f2403d5100000901002403970000034200020f81f2003d5", None),
        ("b add; | ret; add: cbz w16, loop; ldadd x0, x0, [x1]; ret", "02000014|c0035fd65f2403d5100000901002403970000034200020f8c0035fd6", None),
    ]);
}

/// Of the x86 flags, only overflow is set.
#[test]
#[rustfmt::skip]
fn an_access_before_a_jump_target_counts_if_the_registers_rule_the_jump_out() {
    check(Arch::X86_64, &[
        ("jz past; lock inc qword ptr [rbx]; past: | ret", "7404f048ff03|c3", Some((Update, 8, r(1)))),
        ("jnz past; lock inc qword ptr [rbx]; past: | ret", "7504f048ff03|c3", None),
        ("jbe past; lock inc qword ptr [rbx]; past: | ret", "7604f048ff03|c3", Some((Update, 8, r(1)))),
        ("ja past; lock inc qword ptr [rbx]; past: | ret", "7704f048ff03|c3", None),
        ("js past; lock inc qword ptr [rbx]; past: | ret", "7804f048ff03|c3", Some((Update, 8, r(1)))),
        ("jl past; lock inc qword ptr [rbx]; past: | ret", "7c04f048ff03|c3", None),
        ("jge past; lock inc qword ptr [rbx]; past: | ret", "7d04f048ff03|c3", None),
        ("jp past; lock inc qword ptr [rbx]; past: | ret", "7a04f048ff03|c3", None),
        ("test al, al; jnz past; lock inc qword ptr [rbx]; past: | ret", "84c07504f048ff03|c3", Some((Update, 8, r(1)))),
        ("test eax, eax; jnz past; lock inc qword ptr [rbx]; past: | ret", "85c07504f048ff03|c3", None),
        ("test ah, ah; jnz past; lock inc qword ptr [rbx]; past: | ret", "84e47504f048ff03|c3", None),
        ("test ecx, 4; jnz past; lock inc qword ptr [rbx]; past: | ret", "f7c1040000007504f048ff03|c3", Some((Update, 8, r(1)))),
        ("test ecx, 0x100; jnz past; lock inc qword ptr [rbx]; past: | ret", "f7c1000100007504f048ff03|c3", None),
        ("cmp ecx, -256; jnz past; lock inc qword ptr [rbx]; past: | ret", "81f900ffffff7504f048ff03|c3", Some((Update, 8, r(1)))),
        ("cmp rcx, -256; jnz past; lock inc qword ptr [rbx]; past: | ret", "4881f900ffffff7504f048ff03|c3", None),
        ("jz past; jnz past; lock inc qword ptr [rbx]; past: | ret", "74067504f048ff03|c3", None),
        ("jmp past; lock inc qword ptr [rbx]; past: | ret", "eb04f048ff03|c3", None),
        ("call past; lock inc qword ptr [rbx]; past: | ret", "e804000000f048ff03|c3", None),
        ("jmp start; end: lock inc qword ptr [rbx]; start: | dec rcx; jnz end", "eb04f048ff03|48ffc975f7", Some((Update, 8, r(1)))),
        ("jmp start; end: mov [rbx], rax; start: | dec rcx; jnz end", "eb03488903|48ffc975f8", None),
    ]);
    check(Arch::Arm64, &[
        ("cbz w2, past; stadd x1, [x0]; past: | ret", "420000341f0021f8|c0035fd6", Some((Update, 8, r(0)))),
        ("cbnz x2, past; stadd x1, [x0]; past: | ret", "420000b51f0021f8|c0035fd6", None),
        ("tbnz x2, 0, past; stadd x1, [x0]; past: | ret", "420000371f0021f8|c0035fd6", Some((Update, 8, r(0)))),
        ("tbnz x2, 32, past; stadd x1, [x0]; past: | ret", "420000b71f0021f8|c0035fd6", None),
        ("tbz x2, 32, past; stadd x1, [x0]; past: | ret", "420000b61f0021f8|c0035fd6", Some((Update, 8, r(0)))),
        ("b start; end: stadd x1, [x0]; start: | sub x2, x2, 1; cbnz x2, end", "020000141f0021f8|420400d1c2ffffb5", Some((Update, 8, r(0)))),
    ]);
}

#[test]
fn any_bytes_give_an_access_within_them_or_none() {
    let mut random = fastrand::Rng::with_seed(4);
    for (arch, alignment) in [(Arch::X86_64, 1), (Arch::Arm64, 4)] {
        let mut found = 0;
        for _ in 0..3000 {
            let mut code = [0; 48];
            random.fill(&mut code);
            if let Some(access) = recover(arch, &code, random.u64(..56) / alignment * alignment) {
                assert!(
                    (FILE..FILE + 48).contains(&access.pc) && access.width > 0,
                    "{code:02x?}"
                );
                found += 1;
            }
        }
        assert!(found > 100);
    }
}
