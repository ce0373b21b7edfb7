/* Hands every compiler that a build starts to look_up.c, by whatever path it was called.

   glibc's loader runs this in each new process, because LD_AUDIT names it. Unlike a preloaded library, it is dropped
   before the program starts, so neither ldd nor a sanitizer sees it. It does without the C library, because loading a
   second copy of that would double the time that a small program takes to start. */
#include <elf.h>
#include <sys/syscall.h>

static const char *const compilers[] = {
    "cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "icx", "icpx", "nvcc", "mcc", "rustc",
    "amdclang", "amdclang++", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ccache", "sccache", 0};

/* With LD_AUDIT, thread-local storage gets its size before a program's libraries are loaded. These need more. */
static const char *const need_room[] = {"libtsan", "liblsan", "libhwasan", "libclang_rt.", "libjemalloc", 0};

static long system_call(long number, long first, long second, long third, long fourth) {
#if defined(__x86_64__)
  register long r10 __asm__("r10") = fourth;
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
  return number;
#else
  register long x0 __asm__("x0") = first, x1 __asm__("x1") = second, x2 __asm__("x2") = third;
  register long x3 __asm__("x3") = fourth, x8 __asm__("x8") = number;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
  return x0;
#endif
}

static void execve(const char *path, char **argv, char **envp) {
  system_call(SYS_execve, (long)path, (long)argv, (long)envp, 0);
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

static char *setting(char **envp, const char *prefix) {
  char *value = 0;
  while (*envp && !value) value = after(*envp++, prefix);
  return value;
}

/* What the kernel told the loader, which stands behind the variables. */
static unsigned long from_kernel(char **envp, unsigned long type) {
  while (*envp++) continue;
  for (Elf64_auxv_t *entry = (Elf64_auxv_t *)envp; entry->a_type != AT_NULL; entry++)
    if (entry->a_type == type) return entry->a_un.a_val;
  return 0;
}

static int names_a_library_that_needs_room(char *text) {
  for (; text && *text; text++)
    for (const char *const *known = need_room; *known; known++)
      if (after(text, *known)) return 1;
  return 0;
}

static int needs_room(char **envp) {
  if (!from_kernel(envp, AT_BASE)) return 0; /* The loader was run by its own name, as ldd does. */
  Elf64_Phdr *segments = (Elf64_Phdr *)from_kernel(envp, AT_PHDR);
  unsigned long base = 0, dynamic = 0, names = 0;
  for (Elf64_Phdr *each = segments + from_kernel(envp, AT_PHNUM); each-- > segments;) {
    if (each->p_type == PT_PHDR) base = (unsigned long)segments - each->p_vaddr;
    if (each->p_type == PT_DYNAMIC) dynamic = each->p_vaddr;
  }
  for (Elf64_Dyn *entry = (Elf64_Dyn *)(base + dynamic); dynamic && entry->d_tag; entry++)
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
  if (names && names < base) names += base; /* The loader has done that, unless the table is read-only. */
  for (Elf64_Dyn *entry = (Elf64_Dyn *)(base + dynamic); names && entry->d_tag; entry++)
    if (entry->d_tag == DT_NEEDED && names_a_library_that_needs_room((char *)names + entry->d_un.d_val)) return 1;
  return names_a_library_that_needs_room(setting(envp, "LD_PRELOAD="));
}

static void start_again_unwatched(char **argv, char **envp) {
  char program[4096];
  long count = 0, length = system_call(SYS_readlinkat, 0, (long)"/proc/self/exe", (long)program, sizeof program - 1);
  if (length <= 0 || !setting(envp, "LD_AUDIT=")) return;
  while (envp[count]) count++;
  char *others[count + 1], **end = others;
  for (; *envp; envp++)
    if (!after(*envp, "LD_AUDIT=")) *end++ = *envp;
  *end = 0, program[length] = 0;
  execve(program, argv, others);
}

static void launch(int argc, char **argv, char **envp) {
  char *command[argc + 7], *program = (char *)from_kernel(envp, AT_EXECFN);
  char *python = setting(envp, "PIPELINE_LAUNCHER_PYTHON="), *launcher = setting(envp, "PIPELINE_LAUNCHER=");
  char *tools = setting(envp, "PIPELINE_COMPILER_TOOLS=");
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

__attribute__((constructor)) static void start(int argc, char **argv, char **envp) {
  if (argc >= 2 && is_compiler(argv[0])) launch(argc, argv, envp);
  if (needs_room(envp)) start_again_unwatched(argv, envp);
}

/* Zero tells the loader to drop this library. */
unsigned int la_version(unsigned int version) { return 0; }
