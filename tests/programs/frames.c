/* Functions with busy prologues and epilogues. */
long leaf(long);

long saves(long a, long b, long c, long d) {
    long e = a * b, f = c * d, g = a ^ d, h = b - c, i = a + 77, j = d * 3;
    long r = leaf(e + f);
    r += leaf(r * g + h) * i;
    return r * e + f * g - h * j + i;
}

long early_exit(long a, long b, long c, long d) {
    if (a & 1) return b * c;
    long r = leaf(a * d);
    if (r & 2) return r * b + c * d;
    return leaf(r + b) * c - a * d;
}

long large_frame(long a, long b, long c, long d) {
    volatile long buffer[1500];
    buffer[a] = b * c;
    long r = leaf(buffer[a] + d);
    return r * a + b * d - c;
}

long frame_pointer(long a, long b, long c, long d) {
    volatile long buffer[a + 1];
    buffer[a] = b * d;
    long r = leaf(buffer[a] * c);
    return r * b + c * d + a;
}
