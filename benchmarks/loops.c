/* Small loops as people write them, for benchmarks/pipelining.py. */
#include <stdint.h>

void saxpy(float *restrict y, const float *restrict x, float a, long n) {
    for (long i = 0; i < n; i++) y[i] += a * x[i];
}

void interpolate(float *restrict y, const int *restrict a, const int *restrict b, float t, long n) {
    for (long i = 0; i < n; i++) y[i] = a[i] + t * ((float)b[i] - a[i]);
}

void horner(double *x, double a, double b, double c, long n) {
    for (double *end = x + n; x != end; x++) *x = ((*x * a + b) * *x + c) * *x + a;
}

void strided(double *restrict y, const double *restrict x, long step, unsigned n) {
    do *y = *x * 1.5 + 2, y += step, x += step;
    while (--n);
}

void complex_product(float *restrict z, const float *restrict x, float re, float im, long n) {
    for (long i = 0; i < n; i++) {
        z[2 * i] = x[2 * i] * re - x[2 * i + 1] * im;
        z[2 * i + 1] = x[2 * i] * im + x[2 * i + 1] * re;
    }
}

double distance(const double *a, const double *b, long n) {
    double sum = 0;
    for (long i = 0; i < n; i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
}

void rescale(int *restrict y, const int *restrict x, int a, int n) {
    for (int i = 0; i < n; i++) y[i] = (x[i] * a >> 3) + 7;
}

void montgomery(int32_t *x, int32_t factor, int32_t inverse, int32_t modulus, long n) {
    for (long i = 0; i < n; i++) {
        int64_t product = (int64_t)x[i] * factor;
        x[i] = (product - (int64_t)(int32_t)((uint32_t)product * inverse) * modulus) >> 32;
    }
}

uint64_t hash_sum(const uint32_t *x, const uint32_t *end) {
    uint64_t sum = 0;
    for (; x < end; x++) sum += (*x * 2654435761u) ^ (*x >> 7);
    return sum;
}

void mix(uint64_t *restrict y, const uint64_t *restrict x, uint64_t k, long n) {
    for (long i = 0; i < n; i++) {
        uint64_t h = (x[i] ^ x[i] >> 30) * k;
        y[i] = h ^ h >> 27;
    }
}

void grey(uint8_t *restrict y, const uint8_t *restrict rgb, long n) {
    for (; n > 0; n--, rgb += 3) *y++ = (77 * rgb[0] + 150 * rgb[1] + 29 * rgb[2]) >> 8;
}

int64_t dot(const int16_t *a, const int16_t *b, long n) {
    int64_t sum = 0;
    for (long i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

uint32_t look_up(const uint8_t *x, const uint32_t *table, long n) {
    uint32_t sum = 0;
    for (long i = 0; i < n; i++) sum += table[x[i]] >> 1;
    return sum;
}

void fade(uint8_t *restrict y, const uint8_t *restrict x, unsigned alpha, long n) {
    for (long i = 0; i < n; i++) y[i] = (x[i] * alpha + y[i] * (256 - alpha)) >> 8;
}
