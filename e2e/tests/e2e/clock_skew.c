/* Preloaded into a program, this moves its wall clock by SKEW_SECONDS. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    const char *skew = getenv("SKEW_SECONDS");
    long result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && clock == CLOCK_REALTIME && skew != NULL) {
        now->tv_sec += atol(skew);
    }
    return (int)result;
}
