// Preloaded, this kills the process at call number KILL_AT of write or fsync. A save syncs before
// and after each rename, so some number stops it in each of its states.
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void count_call(void) {
    static int calls;
    const char *fatal = getenv("KILL_AT");
    if (fatal && ++calls == atoi(fatal)) kill(getpid(), SIGKILL);
}

ssize_t write(int file, const void *bytes, size_t length) {
    count_call();
    return syscall(SYS_write, file, bytes, length);
}

int fsync(int file) {
    count_call();
    return syscall(SYS_fsync, file);
}
