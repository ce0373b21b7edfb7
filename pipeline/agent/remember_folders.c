/* A realpath for gcc's compilers that resolves each folder only once. trace_files.c preloads it.

   gcc resolves every place where a system header might be, and glibc asks the kernel about each part of each path.
   That would be four in five of the tracer's stops. Each part is still asked about once, and so is traced. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct folder { char *given, *real; int error; } folders[4096];

static const struct folder *resolved_folder(const char *path, size_t length) {
  unsigned hash = 0;
  for (size_t i = 0; i < length; i++) hash = hash * 31 + path[i];
  struct folder *folder = &folders[hash % 4096];
  if (!folder->given || strncmp(folder->given, path, length) || folder->given[length]) {
    free(folder->given), free(folder->real);
    folder->real = canonicalize_file_name(folder->given = strndup(path, length)), folder->error = errno;
  }
  return folder;
}

static char *resolved(const char *path) {
  const char *name = path && *path == '/' ? strrchr(path, '/') : path;
  if (strncmp(program_invocation_short_name, "cc1", 3) || name == path || !name[1] || name[1] == '.')
    return canonicalize_file_name(path);
  const struct folder *folder = resolved_folder(path, name - path);
  char *real, target;
  if (!folder->real) return errno = folder->error, (char *)0;
  if (asprintf(&real, "%s%s", folder->real[1] ? folder->real : "", name) < 0) return 0;
  int is_link = readlink(real, &target, 1) > 0, error = errno;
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
