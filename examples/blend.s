// Blend two rows of floats, one vector at a time: out[i] = a[i] * s + b[i] * t.
// void blend(float *out, const float *a, const float *b, long count, float s, float t)
	.text
	.global blend
	.type blend, %function
blend:
.Lnext:
	ldr q2, [x1], #16
	fmul v2.4s, v2.4s, v0.s[0]
	ldr q3, [x1], #16
	fmul v3.4s, v3.4s, v0.s[0]
	ldr q4, [x2], #16
	fmla v2.4s, v4.4s, v1.s[0]
	ldr q5, [x2], #16
	fmla v3.4s, v5.4s, v1.s[0]
	stp q2, q3, [x0], #32
	subs x3, x3, #8	// eight floats a turn
	b.gt .Lnext
	ret
	.size blend, . - blend
	.section .note.GNU-stack, "", %progbits
