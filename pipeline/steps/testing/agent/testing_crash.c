/* Writes the stack of a crashing thread to $PIPELINE_CRASH_FOLDER/crash-PID, and then lets the signal take its course.
 * At testing_hangs.py's signal, it writes the stack to hung-PID and Python's to hung-PID-python, and waits to be killed.
 *
 * The first line is "SIGNAL PROGRAM". Each other line is a frame: "INTERRUPTED ADDRESS FILE", where INTERRUPTED is 1
 * for a frame in which a signal arrived, and the address is the one that the ELF file uses. Numbers are hexadecimal.
 * The heap may be corrupt, so nothing here allocates. The signal stack may be small, so buffers are static.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#define HUNG (SIGRTMAX - 3)
enum { MOST_FRAMES = 256 };
static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
static struct sigaction previous[NSIG];
static char folder[4096], path[4200], finished[4200], program[4096], signal_stack[1 << 16];
static int output, frames, writing;

static const char *digits(unsigned long number, unsigned base) {
  static char text[24];
  char *start = text + sizeof text - 1;
  do *--start = "0123456789abcdef"[number % base];
  while (number /= base);
  return start;
}

static void put(const char *text, const char *after) {
  if (write(output, text, strlen(text)) < 0 || write(output, after, 1) < 0) frames = MOST_FRAMES;
}

static int put_if_inside(struct dl_phdr_info *file, size_t size, void *address) {
  unsigned long relative = (unsigned long)address - file->dlpi_addr;
  for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && relative - part->p_vaddr < part->p_memsz) {
      put(digits(relative, 16), " ");
      put(file->dlpi_name[0] ? file->dlpi_name : program, "\n");
      return 1;
    }
  return 0;
}

static _Unwind_Reason_Code put_frame(struct _Unwind_Context *frame, void *unused) {
  int interrupted = 0;
  unsigned long address = _Unwind_GetIPInfo(frame, &interrupted);
  if (!address && !interrupted) return _URC_END_OF_STACK;
  if (!interrupted) address--; /* A return address may lie in the line after the call. */
  put(interrupted ? "1" : "0", " ");
  if (!dl_iterate_phdr(put_if_inside, (void *)address)) {
    put(digits(address, 16), " ");
    put("", "\n");
    if (interrupted && address < 4096) return _URC_END_OF_STACK; /* The unwinder would read there. */
  }
  return ++frames < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static char *named(char *text, const char *prefix, const char *suffix) {
  return strcat(strcat(strcat(strcpy(text, folder), prefix), digits(getpid(), 10)), suffix);
}

static int create(const char *name) { return open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644); }

static void write_stack(int number, const char *name) {
  if ((output = create(name)) < 0) return;
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) program[0] = '?';
  put(digits(number, 16), " ");
  put(program, "\n");
  _Unwind_Backtrace(put_frame, 0);
  close(output);
}

static void on_hang(int number) {
  void (*faulthandler)(int) = previous[number].sa_handler; /* It writes to standard error. */
  if (faulthandler != SIG_DFL && faulthandler != SIG_IGN && dup2(create(named(path, "/hung-", "-python")), 2) == 2)
    faulthandler(number);
  write_stack(number, named(path, "/hung-", "-partial"));
  rename(path, named(finished, "/hung-", ""));
  for (;;) raise(SIGSTOP);
}

static void on_signal(int number, siginfo_t *info, void *context) {
  if (__sync_lock_test_and_set(&writing, 1)) {
    sleep(1); /* Another thread crashed first. Let it finish. */
  } else {
    write_stack(number, named(path, "/crash-", ""));
  }
  struct sigaction installed;
  sigaction(number, &previous[number], &installed);
  /* A fault happens again by itself, but a signal that was sent does not. `info` cannot tell which it was if the
   * program has put this handler back with signal(), which drops SA_SIGINFO. */
  if (!(installed.sa_flags & SA_SIGINFO) || info->si_code <= 0) raise(number);
}

static void watch(int over_other_handlers) {
  const char *given = getenv("PIPELINE_CRASH_FOLDER");
  if (folder[0] || !given || strlen(given) >= sizeof folder) return;
  strcpy(folder, given);
  stack_t old, own = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
  if (!sigaltstack(0, &old) && (old.ss_flags & SS_DISABLE)) sigaltstack(&own, 0); /* For a stack overflow. */
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (const int *number = fatal; number < fatal + sizeof fatal / sizeof *fatal; number++) {
    struct sigaction *before = &previous[*number];
    sigaction(*number, 0, before);
    if (before->sa_handler == SIG_DFL || (over_other_handlers && before->sa_handler != SIG_IGN))
      sigaction(*number, &action, 0);
  }
  struct sigaction hang = {.sa_handler = on_hang};
  sigfillset(&hang.sa_mask);
  sigaction(HUNG, &hang, &previous[HUNG]);
}

/* Python calls this once it has started. Any earlier, signal.signal() would return None for these signals. */
void nox_pipeline_watch(void) { watch(1); }

extern void Py_Initialize(void) __attribute__((weak));

__attribute__((constructor)) static void on_load(void) {
  if (!Py_Initialize) watch(0);
}

/* AddressSanitizer refuses to start behind a preloaded library, in case that replaces malloc. This one does not. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
