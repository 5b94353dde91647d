/* Runs some of the benchmark's loops for each small count. */
#include <stdio.h>

#include "../../benchmarks/loops.c"

int main(void) {
    static volatile long most = 12;
    static float x[32], y[32];
    static int32_t a[16], b[16];
    static uint8_t bytes[48], shades[16];
    for (long n = 1; n <= most; n++) {
        for (int i = 0; i < 16; i++) a[i] = b[i] + 977 * i + n, x[i] = i - n, bytes[3 * i] += 7 * i;
        saxpy(y, x, 1.5, n);
        interpolate(x, a, b, 0.25, n);
        complex_product(y, x, 0.5, 2, n);
        rescale(b, a, 3, n);
        montgomery(a, 12345, 58728449, 8380417, n);
        grey(shades, bytes, n);
        fade(bytes, shades, 99, n);
        for (int i = 0; i < 16; i++) printf("%a %d %d ", y[i], a[i] ^ b[i], bytes[i]);
        printf("%lu\n", (unsigned long)hash_sum((uint32_t *)a, (uint32_t *)a + n));
    }
}
