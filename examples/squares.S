// uint64_t squares(const uint64_t *values, size_t count): the sum of the squares.
// The count is a positive multiple of four.

#define WORD 8

values .req x0
count  .req x1
total  .req x2

.macro add_square value, index
        ldr     \value, [values, #\index * WORD]
        mul     \value, \value, \value
        add     total, total, \value
.endm

        .text
        .globl  squares
        .type   squares, %function
squares:
        mov     total, #0
1:      add_square x3, 0
        add_square x4, 1
        add_square x5, 2
        add_square x6, 3
        add     values, values, #4 * WORD
        subs    count, count, #4
        b.gt    1b
        mov     x0, total
        ret
        .size   squares, . - squares
        .section .note.GNU-stack, "", %progbits
