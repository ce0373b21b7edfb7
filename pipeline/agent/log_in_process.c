/* Spares gcc's compilers most stops for the tracer, by logging their search for headers from inside the process.

   trace_files.c preloads it. It is only a short cut: any call that it does not log still stops. */
#define _GNU_SOURCE
#include <errno.h>

#include "trace_log.h"

#ifdef __GLIBC__
__attribute__((constructor)) static void open_log(void) {
  if (strncmp(program_invocation_short_name, "cc1", 3) == 0 && (log_path = getenv(LOG_VARIABLE)))
    log_file = syscall(SYS_openat, ALREADY_LOGGED, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

int open(const char *path, int flags, ...) {
  char folder[PATH_MAX] = "", whole[PATH_MAX];
  if (log_file >= 0 && (flags & ~O_NOCTTY) == O_RDONLY && *path && (*path == '/' || getcwd(folder, PATH_MAX)) &&
      snprintf(whole, PATH_MAX, *folder ? "%s/%s" : "%s%s", folder, path) < PATH_MAX) {
    record(READS, getpid(), whole);
    int file = syscall(SYS_openat, ALREADY_LOGGED, whole, flags);
    if (file >= 0 || errno == ENOENT) return file;
  }
  __builtin_va_list mode;
  __builtin_va_start(mode, flags);
  return openat(AT_FDCWD, path, flags, __builtin_va_arg(mode, int));
}
int open64(const char *path, int flags, ...) __attribute__((alias("open")));

/* Some versions of glibc use a call for this that could also take a path. */
int fstat(int file, struct stat *status) { return syscall(SYS_fstat, file, status); }
int fstat64(int file, struct stat64 *status) { return syscall(SYS_fstat, file, status); }

static char *resolved(const char *path);

/* gcc resolves each place where a system header might be, and glibc would ask about every part of every path. */
static const struct folder { char *given, *real; int error; } *resolved_folder(const char *path, size_t length) {
  static struct folder folders[4096];
  unsigned hash = 0;
  for (size_t i = 0; i < length; i++) hash = hash * 31 + path[i];
  struct folder *folder = &folders[hash % 4096];
  if (!folder->given || strncmp(folder->given, path, length) || folder->given[length]) {
    char *given = strndup(path, length), *real = resolved(given);
    struct folder found = {given, real, errno};
    free(folder->given), free(folder->real), *folder = found;
  }
  return folder;
}

static char *resolved(const char *path) {
  const char *name = path && *path == '/' ? strrchr(path, '/') : path;
  if (log_file < 0 || name == path || !name[1] || name[1] == '.' || strlen(path) >= PATH_MAX)
    return canonicalize_file_name(path);
  const struct folder *folder = resolved_folder(path, name - path);
  char *real, target;
  if (!folder->real) return errno = folder->error, (char *)0;
  if (asprintf(&real, "%s%s", folder->real[1] ? folder->real : "", name) < 0) return 0;
  record(LOOKS, getpid(), real);
  int is_link = syscall(SYS_readlinkat, ALREADY_LOGGED, real, &target, 1) > 0, error = errno;
  if (!is_link && error == EINVAL) return real;
  free(real), errno = error;
  return is_link ? canonicalize_file_name(path) : 0;
}

char *realpath(const char *path, char *into) {
  char *real = resolved(path);
  if (!real || !into) return real;
  int fits = snprintf(into, PATH_MAX, "%s", real) < PATH_MAX;
  free(real);
  return fits ? into : (errno = ENAMETOOLONG, (char *)0);
}
#endif
