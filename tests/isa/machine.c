/* Runs machine code from given registers and memory, and reports both afterwards.

   Signals do the context switches. The handler of a first signal writes the registers into the saved
   context and returns into the code; an illegal instruction after the code raises a second one,
   whose context holds the results. So no register has to be set aside, not even the stack pointer.

   In, for each run:  u32 code length, code, registers in the order of their units, memory.
   Out, for each run: u8 signal (0 if the code reached its end), registers, memory. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { CODE_SIZE = 1 << 16, PAGES = 1 << 16, SECONDS = 120 };

static uint8_t *const code = (uint8_t *)CODE_ADDRESS, *const memory = (uint8_t *)MEMORY_ADDRESS;
static uint8_t registers[REGISTER_BYTES], host[REGISTER_BYTES], *cursor, outcome;
static uint32_t length;
static int loading;

/* Copies the next bytes at the cursor into the context, or out of it. */
static void transfer(void *field, size_t size) {
    memcpy(loading ? field : cursor, loading ? (void *)cursor : field, size);
    cursor += size;
}

#if defined __x86_64__
#include <cpuid.h>
#define PC(context) (context)->gregs[REG_RIP]
static const uint8_t illegal[] = {0x0f, 0x0b};
static unsigned offsets[8], enabled;

static void prepare(void) {
    unsigned size, unused;
    __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    enabled &= 0xe7;
    for (int part = 2; part < 8; part++) __cpuid_count(13, part, size, offsets[part], unused, unused);
}

/* Registers that this CPU lacks read as zero. */
static void extended(uint8_t *area, int part, int offset, size_t size) {
    uint8_t absent[64] = {0};
    transfer(enabled >> part & 1 ? area + offsets[part] + offset : absent, size);
}

static void exchange(mcontext_t *context) {
    static const int general[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                  REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                  REG_R12, REG_R13, REG_R14, REG_R15};
    static const int flags[] = {11, 7, 6, 4, 0, 2, 10};
    uint8_t *area = (uint8_t *)context->fpregs;
    area[512] |= enabled;
    for (int n = 0; n < 16; n++) transfer(&context->gregs[general[n]], 8);
    for (int n = 0; n < 16; n++) {
        transfer(&context->fpregs->_xmm[n], 16);
        extended(area, 2, 16 * n, 16);
        extended(area, 6, 32 * n, 32);
    }
    for (int n = 0; n < 16; n++) extended(area, 7, 64 * n, 64);
    for (int n = 0; n < 8; n++) extended(area, 5, 8 * n, 8);
    for (int n = 0; n < 7; n++) {
        greg_t *word = &context->gregs[REG_EFL];
        uint8_t flag = *word >> flags[n] & 1;
        transfer(&flag, 1);
        *word = (*word & ~(1 << flags[n])) | (flag & 1) << flags[n];
    }
    transfer(area + 3, 2); /* the x87 stack top, condition codes and tags */
    area[3] &= 0x7f;
    for (int n = 0; n < 8; n++) transfer(&context->fpregs->_st[n], 10);
}

#elif defined __aarch64__
#define PC(context) (context)->pc
static const uint8_t illegal[] = {0, 0, 0, 0};
static void prepare(void) {}

static void exchange(mcontext_t *context) {
    uint8_t flags = context->pstate >> 28 & 15;
    transfer(context->regs, 31 * 8);
    transfer(&context->sp, 8);
    transfer(((struct fpsimd_context *)context->__reserved)->vregs, 32 * 16);
    transfer(&flags, 1);
    context->pstate = (context->pstate & ~(15ul << 28)) | (flags & 15ul) << 28;
}

#elif defined __riscv
#define PC(context) (context)->__gregs[0]
static const uint8_t illegal[] = {0, 0, 0, 0};
static void prepare(void) {}

static void exchange(mcontext_t *context) {
    uint64_t zero = 0;
    transfer(&zero, 8);
    transfer(context->__gregs + 1, 31 * 8);
    transfer(context->__fpregs.__d.__f, 32 * 8);
}
#endif

static void save(mcontext_t *context, uint8_t *to) { cursor = to, loading = 0, exchange(context); }
static void load(mcontext_t *context, uint8_t *from) { cursor = from, loading = 1, exchange(context); }

/* The second signal arrives with arbitrary thread and global pointers: use neither here. */
static void handle(int signal, siginfo_t *information, void *saved) {
    static uintptr_t resume;
    mcontext_t *context = &((ucontext_t *)saved)->uc_mcontext;
    if (signal == SIGUSR1) {
        resume = PC(context);
        save(context, host);
        load(context, registers);
        PC(context) = (uintptr_t)code;
    } else {
        outcome = PC(context) == (uintptr_t)code + length ? 0 : signal;
        save(context, registers);
        load(context, host);
        PC(context) = resume;
    }
}

int main(void) {
    static uint8_t signal_stack[1 << 17];
    static const int signals[] = {SIGUSR1, SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP};
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(code, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, fixed, -1, 0) != code) return 1;
    if (mmap(memory, PAGES, PROT_READ | PROT_WRITE, fixed, -1, 0) != memory) return 1;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    for (size_t n = 0; n < sizeof signals / sizeof *signals; n++) sigaction(signals[n], &action, NULL);
    prepare();
    alarm(SECONDS);

    while (fread(&length, sizeof length, 1, stdin)) {
        if (length > CODE_SIZE - sizeof illegal || fread(code, 1, length, stdin) != length) return 1;
        if (!fread(registers, sizeof registers, 1, stdin)) return 1;
        if (!fread(memory, MEMORY_BYTES, 1, stdin)) return 1;
        memcpy(code + length, illegal, sizeof illegal);
        __builtin___clear_cache((char *)code, (char *)code + length + sizeof illegal);
        kill(getpid(), SIGUSR1);
        __asm__ volatile("" ::: "memory");
        putchar(outcome);
        fwrite(registers, sizeof registers, 1, stdout);
        fwrite(memory, MEMORY_BYTES, 1, stdout);
    }
}
