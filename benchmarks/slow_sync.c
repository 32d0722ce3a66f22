/* Preloaded, this makes each sync take DELAY_NS longer, asleep as it would be for a real disk. */
#define _GNU_SOURCE
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    struct timespec left = {0, DELAY_NS};
    prctl(PR_SET_TIMERSLACK, 1);
    while (nanosleep(&left, &left)) {}
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
