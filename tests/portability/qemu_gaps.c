/* Preloaded into emulated programs, to give them two things that a real kernel has and qemu-user lacks.
   The exit's watchdog needs both. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* /proc/PID/syscall shows the call that qemu is making, by the number that it has on x86-64. */
ssize_t read(int file, void *buffer, size_t size) {
  static const char host_futex[] = "202 0x";
  char own_futex[sizeof host_futex];
  ssize_t count = syscall(SYS_read, file, buffer, size);
  if (count >= (ssize_t)strlen(host_futex) && !memcmp(buffer, host_futex, strlen(host_futex))) {
    snprintf(own_futex, sizeof own_futex, "%03d 0x", SYS_futex);
    memcpy(buffer, own_futex, strlen(own_futex));
  }
  return count;
}

/* qemu-user does not have this call. The watchdog reads one range of its own process. */
ssize_t process_vm_readv(pid_t, const struct iovec *to, unsigned long, const struct iovec *from, unsigned long,
                         unsigned long) {
  memcpy(to->iov_base, from->iov_base, from->iov_len);
  return from->iov_len;
}
