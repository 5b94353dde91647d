// A little of everything that compilers emit. Prints a digest of what it computed.
extern "C" int printf(const char *, ...);

#define KEEP __attribute__((noinline))
#define MODEL(name) __attribute__((tls_model(name)))

MODEL("global-dynamic") __thread long general = 1;
MODEL("local-dynamic") static __thread long local = 2, other = 3;
MODEL("initial-exec") __thread long initial = 4;
MODEL("local-exec") static __thread long executable = 5;
static const double weights[] = {1.5, -2.25, 3.125, 0.75};
unsigned long digest;

struct Guard {
    long value;
    ~Guard() { digest = digest * 31 + value; }
};

KEEP long risky(long a, long b) {
    Guard guard{a * b + 3};
    if (a % 5 == 0) throw a + b;
    return a * 7 - b;
}

KEEP long caught(long a, long b, long c) {
    long x = a * b, y = b * c + a, z = c ^ a;
    try {
        x += risky(a, y) * z;
        y -= risky(b, x) + c;
    } catch (long thrown) {
        return thrown + x * y - z;
    }
    return x + y + z;
}

KEEP long table(int which, long a, long b) {
    switch (which) {
    case 0: return a * b + general++;
    case 1: return (a >> 3) * (local += b) + other++;
    case 2: return a - b * (initial ^= a);
    case 3: return (executable += a) * b;
    case 4: return long(a * weights[b & 3] + b * 1.37);
    case 5: return caught(a, b, a + b);
    case 6: return __atomic_add_fetch(&digest, a * b, __ATOMIC_SEQ_CST) & 255;
    case 7: asm volatile("nop; nop" : "+r"(a)); return a * a - b;
    default: return 0;
    }
}

KEEP long threaded(const unsigned char *code, long a) {
    static void *const operations[] = {&&add, &&scale, &&stop};
    long b = 1;
    goto *operations[*code++];
add:
    a += b * 3, b ^= a >> 2;
    goto *operations[*code++];
scale:
    a *= 5, b += a * 9;
    goto *operations[*code++];
stop:
    return a - b;
}

KEEP long on_stack(int count, long seed) {
    long fixed[700], varying[count];
    for (int i = 0; i < 700; i++) fixed[i] = seed = seed * 69069 + i;
    for (int i = 0; i < count; i++) varying[i] = fixed[i * 7 % 700] ^ table(i % 9, i, seed & 63);
    double real = 0;
    for (int i = 0; i < count; i++) real += weights[i & 3];
    unsigned __int128 sum = long(real);
    for (int i = 0; i < count; i++) sum += (unsigned __int128)varying[i] * fixed[i];
    return long(sum >> 64) ^ long(sum);
}

int main() {
    const unsigned char code[] = {0, 1, 1, 0, 1, 2};
    for (int i = 1; i < 40; i++) {
        long value = on_stack(i, i * 977);
        digest = digest * 131 + value + threaded(code, i);
    }
    printf("%lx\n", digest);
}
