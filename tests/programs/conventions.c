// Functions with stricter conventions. Each saves registers on one path and not on another, or
// leaves them to a local helper. With -DCALLER: a caller that keeps many values across each call.
#define STRICT __attribute__((CONVENTION))
STRICT long tail_calls(int rounds, long *p);
STRICT long switches(int rounds, long *p);
STRICT long delegates(int rounds, long *p);
STRICT long elsewhere(int rounds, long *p);

#ifndef CALLER
static inline __attribute__((always_inline)) long crowded(int rounds, long *p) {
    long a = p[0], b = p[1], c = p[2], d = p[3], e = p[4], f = p[5], g = p[6], h = p[7];
    long i = a * b, j = c * d, k = e * f, l = g * h, m = a ^ h, n = b ^ g;
    while (rounds--) {
        a += b * n, b ^= c + m, c += d * l, d -= e ^ k, e += f * j, f ^= g + i, g += h;
        h *= a, i += b, j ^= c, k += d, l -= e, m += f, n ^= g;
    }
    return a + b + c + d + e + f + g + h + i + j + k + l + m + n;
}

static __attribute__((noinline)) long helper(long *p) { return p[0] * p[1] + p[2]; }

STRICT long tail_calls(int rounds, long *p) {
    if (rounds < 3) return p[0] * p[1] + p[2];
    p[7] = crowded(rounds, p);
    return elsewhere(rounds, p);
}

STRICT long switches(int rounds, long *p) {
    switch (rounds) {
    case 0: return p[0] * p[1] + p[2];
    case 1: return p[1] ^ p[3] * p[0];
    case 2: return p[2] * 9 - p[0];
    case 3: return p[1] + 77 * p[2];
    case 4: return crowded(rounds + p[0], p);
    }
    return 1;
}

STRICT long delegates(int rounds, long *p) { return crowded(rounds, p) + helper(p); }

#else
#include <stdio.h>

#define FOUR(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3)
#define TWENTY(DO) FOUR(DO, 1) FOUR(DO, 2) FOUR(DO, 3) FOUR(DO, 4) FOUR(DO, 5)
#define LOAD(n) unsigned long whole##n = seed + n; double real##n = scale + n;
#define USE(n) sum = sum * 31 + whole##n + (long)(real##n * (sum & 255));
#define AROUND(function) { TWENTY(LOAD) sum = function(rounds, p); TWENTY(USE) printf("%lu\n", sum); }

volatile long seed = 7;
volatile double scale = 1.5;

STRICT long elsewhere(int rounds, long *p) { return rounds + p[1]; }

int main(void) {
    long p[] = {3, 5, 7, 11, 13, 17, 19, 23};
    unsigned long sum;
    for (int rounds = 0; rounds < 6; rounds++) {
        AROUND(tail_calls) AROUND(switches) AROUND(delegates)
    }
}
#endif
