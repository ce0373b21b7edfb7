/* The log of the paths that a compile uses. compile_trace.py reads it. A record is "USE PID STAMP PATH\0". */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOG_VARIABLE "PIPELINE_TRACE_LOG"
/* The tracer lets a call pass whose first argument is this, which is neither a descriptor nor an address. In the place
   of a folder's descriptor, the kernel ignores it if the path is absolute. */
#define ALREADY_LOGGED -7777L

enum use {
  LOOKS = 'l', READS = 'r', RUNS = 'x', CREATES = 'c', MODIFIES = 'm', REMOVES = 'd', UNKNOWN = '?',
  OPENS = 1, RENAMES, READS_INPUT /* These are logged as some of the above. */
};

static const char *log_path;
static int log_file = -1;

/* The stamp tells later whether the file is still the one that the process found. */
static void record(int use, pid_t pid, const char *path) {
  char line[2 * PATH_MAX + 100], stamp[80] = "-";
  struct stat found;
  if (syscall(SYS_newfstatat, ALREADY_LOGGED, path, &found, 0) == 0) {
    long long changed = found.st_ctim.tv_sec * 1000000000LL + found.st_ctim.tv_nsec;
    const char *format = S_ISREG(found.st_mode) || use == READS ? "%llu:%lld:%lld" : "+";
    sprintf(stamp, format, (unsigned long long)found.st_ino, (long long)found.st_size, changed);
  }
  int length = sprintf(line, "%c %d %s %s", use, pid, stamp, path) + 1;
  if (write(log_file, line, length) != length) unlink(log_path); /* All or nothing. */
}
