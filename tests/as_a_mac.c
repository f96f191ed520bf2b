/* Makes Linux treat sockets and timers as macOS does, for `make test-as-mac`. It is loaded with LD_PRELOAD. */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((constructor)) static void late_timers(void) { prctl(PR_SET_TIMERSLACK, 8000000); }

int setsockopt(int socket, int level, int name, const void *value, socklen_t size) {
    static const int grown = 326000;
    if (level == IPPROTO_TCP && name == TCP_MAXSEG && *(const int *)value > 512) {
        errno = EINVAL;
        return -1;
    }
    if (level == SOL_SOCKET && name == SO_RCVBUF && *(const int *)value < grown) value = &grown;
    return syscall(SYS_setsockopt, socket, level, name, value, size);
}

int listen(int socket, int backlog) { return syscall(SYS_listen, socket, backlog < 128 ? backlog : 128); }
