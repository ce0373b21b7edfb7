/* trace_files LOG PROGRAM ARGV0 ARGUMENTS...: becomes PROGRAM, and logs each path that it and its children use.

   The kernel reports them, so static programs and the C library's own calls are seen too. A seccomp filter stops a
   process only at the system calls below. */
#define _GNU_SOURCE
#include <elf.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "trace_log.h"

/* `path` is the index of the path among the arguments. If it is 1, a folder's descriptor comes before it. */
static const struct call { int number, use, path; } calls[] = {
    {-1, UNKNOWN}, /* Any call of a program for another architecture. */
    {SYS_openat, OPENS, 1}, {SYS_newfstatat, LOOKS, 1}, {SYS_readlinkat, LOOKS, 1}, {SYS_faccessat, LOOKS, 1},
    {439 /* faccessat2 */, LOOKS, 1}, {SYS_chdir, LOOKS}, {SYS_execve, READS},
    {SYS_mkdirat, CREATES, 1}, {SYS_unlinkat, REMOVES, 1}, {SYS_renameat, RENAMES, 1},
    {SYS_truncate, MODIFIES}, {SYS_fchmodat, MODIFIES, 1}, {SYS_utimensat, MODIFIES, 1}, {SYS_read, READS_INPUT},
    {SYS_linkat, UNKNOWN}, {SYS_symlinkat, UNKNOWN}, {SYS_mknodat, UNKNOWN}, {SYS_connect, UNKNOWN},
    {SYS_chroot, UNKNOWN}, {425 /* io_uring_setup */, UNKNOWN}, {437 /* openat2 */, UNKNOWN},
#if defined(__x86_64__)
    {332 /* statx */, LOOKS, 1}, {322 /* execveat */, READS, 1}, {316 /* renameat2 */, RENAMES, 1},
    {SYS_open, OPENS}, {SYS_stat, LOOKS}, {SYS_lstat, LOOKS}, {SYS_readlink, LOOKS},
    {SYS_access, LOOKS}, {SYS_creat, CREATES}, {SYS_mkdir, CREATES}, {SYS_unlink, REMOVES}, {SYS_rmdir, REMOVES},
    {SYS_rename, RENAMES}, {SYS_chmod, MODIFIES}, {SYS_link, UNKNOWN}, {SYS_symlink, UNKNOWN}, {SYS_mknod, UNKNOWN},
#define ARCHITECTURE 0xc000003e
#define ARGUMENTS(r) {r.rdi, r.rsi, r.rdx, r.r10}
#elif defined(__aarch64__)
    {291 /* statx */, LOOKS, 1}, {281 /* execveat */, READS, 1}, {276 /* renameat2 */, RENAMES, 1},
#define ARCHITECTURE 0xc00000b7
#define ARGUMENTS(r) {r.regs[0], r.regs[1], r.regs[2], r.regs[3]}
#endif
};
enum { CALLS = sizeof calls / sizeof *calls };

static int memory = -1;
static pid_t memory_owner;
static struct stat input;

/* Of one of the process's links in /proc. Returns its length, which is 0 if it cannot be read. */
static int read_link(char *target, pid_t pid, const char *format, int descriptor) {
  char link[64];
  sprintf(link, format, pid, descriptor);
  int length = readlink(link, target, PATH_MAX - 1);
  return target[length = length < 0 ? 0 : length] = 0, length;
}

/* Through /proc, because Docker 20.10 allows tracing but not process_vm_readv. */
static int read_text(char *text, pid_t pid, unsigned long address) {
  if (pid != memory_owner) {
    char file[64];
    sprintf(file, "/proc/%d/mem", memory_owner = pid);
    close(memory), memory = open(file, O_RDONLY);
  }
  for (int size = 256; size <= PATH_MAX; size *= 16) {
    int length = pread(memory, text, size, address);
    if (length > 0 && memchr(text, 0, length)) return 1;
  }
  return 0;
}

static void record_argument(int use, pid_t pid, const unsigned long *arguments, int has_folder) {
  char name[PATH_MAX], path[2 * PATH_MAX + 2];
  if (!arguments[has_folder]) return;
  if (!read_text(name, pid, arguments[has_folder])) return record(UNKNOWN, pid, "");
  if (!*name) return; /* It asks about a file that it has opened. */
  if (*name == '/') return record(use, pid, name);
  int folder = has_folder ? (int)arguments[0] : AT_FDCWD;
  int length = read_link(path, pid, folder == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", folder);
  sprintf(path + length, "/%s", name);
  record(length ? use : UNKNOWN, pid, path);
}

static int use_of_open(unsigned long flags) {
  if (flags & O_PATH) return LOOKS;
  if (flags & (O_TRUNC | O_EXCL)) return CREATES;
  return flags & (O_WRONLY | O_RDWR | O_CREAT) ? MODIFIES : READS;
}

static void record_call(pid_t pid) {
  unsigned long index = 0;
  struct user_regs_struct registers;
  struct iovec all = {&registers, sizeof registers};
  ptrace(PTRACE_GETEVENTMSG, pid, 0, &index);
  if (index >= CALLS || ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &all)) index = 0;
  const unsigned long arguments[] = ARGUMENTS(registers);
  const struct call call = calls[index];
  if (call.use == UNKNOWN) {
    record(UNKNOWN, pid, "");
  } else if (call.use == READS_INPUT) { /* A pipe between its own processes is no input. */
    char link[64];
    struct stat its;
    sprintf(link, "/proc/%d/fd/0", pid);
    if (stat(link, &its) || (its.st_dev == input.st_dev && its.st_ino == input.st_ino)) record(UNKNOWN, pid, "");
  } else if (call.use == RENAMES) {
    record_argument(MODIFIES, pid, arguments, call.path);
    record_argument(CREATES, pid, arguments + call.path + 1, call.path);
  } else {
    record_argument(call.use == OPENS ? use_of_open(arguments[call.path + 1]) : call.use, pid, arguments, call.path);
  }
}

/* Until the last process has ended, which may be a server that outlives the compiler. */
static void follow(void) {
  char program[PATH_MAX];
  for (int status, pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
    int event = status >> 16;
    if (event == PTRACE_EVENT_SECCOMP) record_call(pid);
    else memory_owner = 0; /* It may be another program now. */
    if (event == PTRACE_EVENT_EXEC) record(read_link(program, pid, "/proc/%d/exe", 0) ? RUNS : UNKNOWN, pid, program);
    int is_suspended = event == 128 /* PTRACE_EVENT_STOP */ && WSTOPSIG(status) != SIGTRAP;
    if (WIFSTOPPED(status)) ptrace(is_suspended ? PTRACE_LISTEN : PTRACE_CONT, pid, 0, event ? 0L : WSTOPSIG(status));
  }
}

/* The tracer is no child of the compiler, and the compiler stays the caller's child, with its own status and usage. */
static int start_tracer(void) {
  int to_tracer[2], from_tracer[2];
  pid_t traced = getpid(), tracer = 0;
  if (pipe2(to_tracer, O_CLOEXEC) || pipe2(from_tracer, O_CLOEXEC)) return 0;
  if (fork() == 0) {
    if (fork() != 0) _exit(0);
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    tracer = getpid();
    write(from_tracer[1], &tracer, sizeof tracer);
    close(to_tracer[1]), fstat(0, &input);
    if (read(to_tracer[0], &tracer, 1) == 1 && ptrace(PTRACE_SEIZE, traced, 0, options) == 0)
      write(from_tracer[1], "", 1), follow();
    _exit(0);
  }
  close(from_tracer[1]), wait(0);
  if (read(from_tracer[0], &tracer, sizeof tracer) <= 0) return 0;
  prctl(PR_SET_PTRACER, tracer); /* Yama otherwise lets only an ancestor trace. */
  return write(to_tracer[1], "", 1) == 1 && read(from_tracer[0], &tracer, 1) == 1;
}

/* The kernel's headers are not in every image, so their few constants stand here. */
static int stop_at_calls(void) {
  enum { LOAD = 0x20, IF_EQUAL = 0x15, RETURN = 0x06, TRACE = 0x7ff00000, ALLOW = 0x7fff0000, FILTER_MODE = 2 };
  enum { NUMBER_AT = 0, ARCHITECTURE_AT = 4, FIRST_ARGUMENT_AT = 16 };
  struct instruction { unsigned short code; unsigned char if_so, if_not; unsigned value; } code[2 * CALLS + 12] = {
      {LOAD, 0, 0, ARCHITECTURE_AT}, {IF_EQUAL, 1, 0, ARCHITECTURE}, {RETURN, 0, 0, TRACE},
      {LOAD, 0, 0, FIRST_ARGUMENT_AT}, {IF_EQUAL, 0, 2, (unsigned)ALREADY_LOGGED},
      {LOAD, 0, 0, FIRST_ARGUMENT_AT + 4}, {IF_EQUAL, 4, 0, -1u},
      {LOAD, 0, 0, NUMBER_AT}, {IF_EQUAL, 0, 4, SYS_read}, {LOAD, 0, 0, FIRST_ARGUMENT_AT},
      {IF_EQUAL, 1, 0, STDIN_FILENO}, {RETURN, 0, 0, ALLOW}, {LOAD, 0, 0, NUMBER_AT}};
  struct { unsigned short length; struct instruction *code; } filter = {13, code};
  for (unsigned index = 1; index < CALLS; index++) {
    code[filter.length++] = (struct instruction){IF_EQUAL, 0, 1, calls[index].number};
    code[filter.length++] = (struct instruction){RETURN, 0, 0, TRACE | index};
  }
  code[filter.length++] = (struct instruction){RETURN, 0, 0, ALLOW};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, FILTER_MODE, &filter) == 0;
}

/* Only into gcc and nvcc: a preloaded library stops a compiler that was built with a sanitizer. */
static void preload_beside(const char *tracer, const char *program) {
#ifdef __GLIBC__
  char *real = realpath(program, 0), *name = real ? basename(real) : "", library[PATH_MAX];
  snprintf(library, PATH_MAX, "%.*slog_in_process.so", (int)(basename(tracer) - tracer), tracer);
  int is_gcc = strstr(name, "gcc") || strstr(name, "-g++") || strstr(name, "-c++") || strcmp(name, "g++") == 0;
  if ((is_gcc || strcmp(name, "nvcc") == 0) && !strpbrk(library, " :"))
    setenv("LD_PRELOAD", library, 0), setenv(LOG_VARIABLE, log_path, 1);
#endif
}

int main(int argc, char **argv) {
  log_file = open(log_path = argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
  preload_beside(argv[0], argv[2]);
  if (!start_tracer() || !stop_at_calls()) unlink(log_path); /* The program then runs, and leaves no log. */
  execv(argv[2], argv + 3);
  perror(argv[2]);
  return 127;
}
