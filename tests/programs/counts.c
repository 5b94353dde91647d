/* Runs each of `loops` for every small count, and prints a digest of all that it did. The buffers
   lie against forbidden pages. With OVERLAP they also lie over one another. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

typedef uint64_t loop(char *, char *, char *, long count, long stride);
extern loop *const loops[];
enum { STRIDE = 32, MOST = 14, PAGE = 1 << 16, USED = 1024 };

static char *pages[3];

static uint64_t run(loop *function, char *p0, char *p1, char *p2, long count) {
    uint64_t state = count, *ends[6];
    for (int end = 0; end < 6; end++) {
        ends[end] = (uint64_t *)(pages[end / 2] + end % 2 * (PAGE - USED));
        for (int i = 0; i < USED / 8; i++) ends[end][i] = state = state * 0x5851f42d4c957f2d + 1;
    }
    state = function(p0, p1, p2, count, STRIDE);
    for (int end = 0; end < 6; end++)
        for (int i = 0; i < USED / 8; i++) state = (state ^ state >> 31) * 0x9e3779b1 + ends[end][i];
    return state;
}

int main(void) {
    /* At a fixed address, since the loops compute with their pointers. */
    char *all = mmap((void *)0x70000000, 7 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 3; i++)
        if (mprotect(pages[i] = all + (2 * i + 1) * PAGE, PAGE, PROT_READ | PROT_WRITE)) return 1;
    for (loop *const *function = loops; *function; function++) {
        for (long count = 1; count <= MOST; count++) {
            long last = PAGE - count * STRIDE;
            uint64_t digest = run(*function, pages[0], pages[1], pages[2], count);
            digest += 3 * run(*function, pages[0] + last, pages[1] + last, pages[2] + last, count);
#ifdef OVERLAP
            for (long apart = -72; apart <= 72; apart += 8) {
                char *middle = pages[0] + 160;
                digest = digest * 5 + run(*function, middle + apart, middle, middle - apart, count);
            }
#endif
            printf("%ld %ld %lx\n", (long)(function - loops), count, (unsigned long)digest);
        }
    }
}
