/* Preloaded into each emulated program, so that it can start other aarch64 programs, which the kernel cannot run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EMULATE "/opt/pipeline/cross/emulate"

/* Its children may be x86-64 programs. They cannot load this library, and they need the one that watches compilers. */
__attribute__((constructor)) static void restore_variables(void) {
  const char *audit = getenv("EMULATED_LD_AUDIT"), *preload = getenv("LD_PRELOAD");
  if (audit && *audit) setenv("LD_AUDIT", audit, 1);
  unsetenv("EMULATED_LD_AUDIT");
  const char *others = preload ? strchr(preload, ':') : NULL;
  if (others)
    setenv("LD_PRELOAD", others + 1, 1);
  else
    unsetenv("LD_PRELOAD");
}

static int is_aarch64_program(const char *path) {
  Elf64_Ehdr header;
  int file = access(path, X_OK) ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return 0;
  int is_whole = read(file, &header, sizeof header) == sizeof header;
  close(file);
  return is_whole && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AARCH64;
}

static size_t count(char *const argv[]) {
  size_t found = 0;
  while (argv[found]) found++;
  return found;
}

/* `command` has room for four more words than `argv`. */
static char *const *emulated(char **command, const char *path, char *const argv[]) {
  command[0] = EMULATE, command[1] = "--as", command[2] = argv[0], command[3] = (char *)path;
  memcpy(command + 4, argv + 1, count(argv) * sizeof *argv);
  return command;
}

int execve(const char *path, char *const argv[], char *const envp[]) {
  char *command[count(argv) + 4];
  if (is_aarch64_program(path)) argv = emulated(command, path, argv), path = EMULATE;
  return syscall(SYS_execve, path, argv, envp);
}

int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
  char *command[count(argv) + 4];
  if (is_aarch64_program(path)) argv = emulated(command, path, argv), path = EMULATE;
  return ((__typeof__(posix_spawn) *)dlsym(RTLD_NEXT, "posix_spawn"))(pid, path, actions, attributes, argv, envp);
}
