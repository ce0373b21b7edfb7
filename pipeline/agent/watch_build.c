/* Hands every compiler that a build starts to look_up.c, by whatever path it was called.

   glibc's loader runs this in each new process, because LD_AUDIT names it. Unlike a preloaded library, it is dropped
   before the program starts, so neither ldd nor a sanitizer sees it. It does without the C library, because loading a
   second copy of that would double the time that a small program takes to start. */
#include <elf.h>
#include <sys/syscall.h>

static const char *const compilers[] = {
    "cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "icx", "icpx", "nvcc", "mcc", "rustc",
    "amdclang", "amdclang++", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ccache", "sccache", 0};

static void execve(const char *path, char **argv, char **envp) {
#if defined(__x86_64__)
  long result = SYS_execve;
  __asm__ volatile("syscall" : "+a"(result) : "D"(path), "S"(argv), "d"(envp) : "rcx", "r11", "memory");
#else
  register const void *x0 __asm__("x0") = path, *x1 __asm__("x1") = argv, *x2 __asm__("x2") = envp;
  register long x8 __asm__("x8") = SYS_execve;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
#endif
}

/* The rest of the text, or 0 if it does not start with the prefix. */
static char *after(char *text, const char *prefix) {
  while (*prefix)
    if (*text++ != *prefix++) return 0;
  return text;
}

/* A compiler's name may have a target in front and a version behind, as in x86_64-linux-gnu-gcc-12. */
static int is_compiler(char *path) {
  char *name = path;
  for (char *at = path; *at; at++)
    if (*at == '/' || (*at == '-' && (at[1] < '0' || at[1] > '9'))) name = at + 1;
  for (const char *const *known = compilers; *known; known++) {
    char *rest = after(name, *known);
    if (rest && (!*rest || *rest == '-')) return 1;
  }
  return 0;
}

__attribute__((constructor)) static void launch(int argc, char **argv, char **envp) {
  if (argc < 2 || !is_compiler(argv[0])) return;
  char *command[argc + 7], **variable = envp, *python = 0, *launcher = 0, *tools = 0, *program = 0;
  for (; *variable; variable++) {
    python = python ? python : after(*variable, "PIPELINE_LAUNCHER_PYTHON=");
    launcher = launcher ? launcher : after(*variable, "PIPELINE_LAUNCHER=");
    tools = tools ? tools : after(*variable, "PIPELINE_COMPILER_TOOLS=");
  }
  for (Elf64_auxv_t *entry = (Elf64_auxv_t *)(variable + 1); entry->a_type != AT_NULL; entry++)
    if (entry->a_type == AT_EXECFN) program = (char *)entry->a_un.a_val;
  if (!python || !launcher || !tools || !program) return;
  char look_up[4200], *end = look_up;
  while (*tools && end < look_up + 4096) *end++ = *tools++;
  for (const char *name = "/look_up"; (*end++ = *name++);) continue;
  command[4] = look_up, command[5] = program;
  for (int i = 0; i <= argc; i++) command[6 + i] = argv[i];
  execve(look_up, command + 4, envp);
  /* It is not built yet, which launcher.py mends. */
  command[0] = python, command[1] = "-I", command[2] = "-S", command[3] = launcher, command[4] = "-";
  execve(python, command, envp);
}

/* Zero tells the loader to drop this library. */
unsigned int la_version(unsigned int version) { return 0; }
