// An arm64 program of exactly INSTRUCTIONS instructions: a loop of two, and four around it.
    .global _start
_start:
    ldr x0, =(INSTRUCTIONS - 4) / 2
1:  subs x0, x0, #1
    b.ne 1b
    nop
    mov x8, #93 // exit, with the 0 left in x0
    svc #0
