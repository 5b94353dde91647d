/* Links with frames.c after a trap has been put before each of its instructions. At every trap,
   unwinding must find the caller as it was on entry. Prints the traps seen and those that failed. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unwind.h>

#if defined(__x86_64__)
static const int preserved[] = {3, 6, 12, 13, 14, 15};
#define SKIP(machine)
#elif defined(__aarch64__)
static const int preserved[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29};
#define SKIP(machine) machine.pc += 4
#else
static const int preserved[] = {8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27};
#define SKIP(machine) machine.__gregs[REG_PC] += 2
#endif

typedef long Function(long, long, long, long);
Function saves, early_exit, large_frame, frame_pointer;
static Function *volatile functions[] = {saves, early_exit, large_frame, frame_pointer};
static unsigned long on_entry[16], now[16];
static volatile int traps, failures, entering, depth;

long leaf(long x) { return x * 3 + 1; }

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *unused) {
    int interrupted;
    now[0] = _Unwind_GetIPInfo(context, &interrupted);
    if (!depth) {
        depth = interrupted;
        return _URC_NO_REASON;
    }
    now[1] = _Unwind_GetCFA(context);
    for (unsigned i = 0; i < sizeof preserved / sizeof *preserved; i++)
        now[2 + i] = _Unwind_GetGR(context, preserved[i]);
    return _URC_END_OF_STACK;
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    depth = 0;
    _Unwind_Backtrace(visit, 0);
    if (entering) memcpy(on_entry, now, sizeof now);
    failures += !depth || memcmp(on_entry, now, sizeof now);
    entering = 0, traps++;
    SKIP(((ucontext_t *)context)->uc_mcontext);
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, 0);
    for (int i = 0; i < 16; i++) {
        entering = 1;
        functions[i % 4](i / 4, 11, 13, 17);
    }
    printf("%d %d\n", traps, failures);
}
