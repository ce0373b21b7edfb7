/* look_up PROGRAM ARGV0 ARGUMENTS...: restores a compile from the cache, or else hands it to launcher.py.
   look_up --states: prints the head of a new entry, given the names of its inputs.

   A build from an empty folder looks up every file, and starting Python would cost ten times what this does.
   compile_cache.py stores the entries, and describes them. */
#define _GNU_SOURCE
#include <libgen.h>

#include "input_states.h"

/* CCACHE_DISABLE has this value where ccache is off for our sake. Any other value turns both caches off. */
#define SWITCHED_ON "nox-pipeline"
/* Raise it when an older entry could give a wrong hit. */
#define FORMAT "3"
enum { MOST_CANDIDATES = 64 };

int uncompress(char *to, unsigned long *size, const char *from, unsigned long compressed_size); /* zlib's. */

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

/* A head is a list of inputs, each of them a name and a state with a zero byte after each. */
static const char *state_in(const char *input) { return input + strlen(input) + 1; }
static const char *next_input(const char *input) { return state_in(state_in(input)); }

/* The name of the variable as an input, or 0 if it is none. */
static char *variable_input(const char *assignment) {
  char *name;
  asprintf(&name, "%c%.*s", VARIABLE, (int)strcspn(assignment, "="), assignment);
  return is_idle(name + 1) ? 0 : name;
}

static int print_states(void) {
  bytes names = read_file("/dev/stdin", 0);
  for (char **variable = environ, *name; *variable; variable++)
    if ((name = variable_input(*variable))) printf("%s%c%s%c", name, 0, state_of(name), 0);
  for (char *name = names.data; name < names.data + names.size; name += strlen(name) + 1)
    printf("%s%c%s%c", name, 0, state_of(name), 0);
  return !names.data || fflush(stdout);
}

static int some_program_may_read(const char *head, const char *variable) {
  for (const char *input = head; *input; input = next_input(input))
    if (*input == PROGRAM && may_read_variable(input + 1, variable)) return 1;
  return 0;
}

/* The variables stand first in the head. */
static int is_unchanged(const char *head) {
  const char *input;
  for (input = head; *input; input = next_input(input))
    if (*input != VARIABLE && strcmp(state_of(input), state_in(input))) return 0;
  for (input = head; *input == VARIABLE; input = next_input(input)) {
    int may_differ = strcmp(state_of(input), state_in(input)) || strcmp(state_in(input), NOT_HASHED) == 0;
    if (may_differ && some_program_may_read(head, input + 1)) return 0;
  }
  for (char **variable = environ, *name; *variable; variable++) {
    if (!(name = variable_input(*variable))) continue;
    for (input = head; *input == VARIABLE && strcmp(input, name);) input = next_input(input);
    if (*input != VARIABLE && some_program_may_read(head, name + 1)) return 0;
  }
  return 1;
}

static int write_all(int file, bytes all) {
  for (ssize_t written; all.size; all.data += written, all.size -= written)
    if ((written = write(file, all.data, all.size)) <= 0) return 0;
  return 1;
}

/* The file appears whole, or not at all. Only the compiler knows whether it writes through a link. */
static int replace_file(const char *path, int mode, bytes content) {
  struct stat old;
  if (lstat(path, &old) == 0 && (!S_ISREG(old.st_mode) || old.st_nlink > 1 || access(path, W_OK))) return 0;
  char *new;
  asprintf(&new, "%s/.restoring-%d", dirname(strdup(path)), getpid());
  int file = open(new, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (file < 0) return 0;
  int done = (write_all(file, content) & (close(file) == 0)) && rename(new, path) == 0;
  return done ? 1 : (unlink(new), 0);
}

static int append(const char *path, bytes content) {
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
  return write_all(file, content) & (close(file) == 0);
}

/* A body is a list of parts, each of them "KIND MODE SIZE PATH", a zero byte and the content. */
static int write_outputs(bytes body) {
  for (char *part = body.data, *end = part + body.size, *path; part < end;) {
    int mode = strtol(part + 1, &path, 10), done = 1;
    bytes content = {part + strlen(part) + 1, strtoul(path, &path, 10)};
    if (content.data > end || content.size > (size_t)(end - content.data)) return 0;
    if (*part == 'f') done = replace_file(path + 1, mode, content);
    if (*part == 'd') done = mkdir(path + 1, mode) == 0 || errno == EEXIST;
    if (*part == '1' && !write_all(1, content)) perror("cannot write the compiler's output"), exit(1);
    if (*part == '2') write_all(2, content);
    if (*part == 'b' && getenv("LD_AUDIT")) done = append(path + 1, content); /* The line for the build's log. */
    if (*part == 's') append(setting("CCACHE_STATSLOG"), content);
    if (!done) return 0;
    part = content.data + content.size;
  }
  return 1;
}

/* The entry's next block: its size, its compressed size and its content. `data` is 0 if it is damaged. */
static bytes read_block(int file) {
  uint32_t sizes[2] = {0};
  read(file, sizes, sizeof sizes);
  char *compressed = malloc(sizes[1]), *data = calloc(sizes[0] + 3ul, 1);
  unsigned long size = sizes[0];
  int is_whole = compressed && data && read(file, compressed, sizes[1]) == sizes[1] &&
                 uncompress(data, &size, compressed, sizes[1]) == 0;
  free(compressed);
  return is_whole ? (bytes){data, size} : (free(data), (bytes){0});
}

static int restore(const char *path, const char *key) {
  int file = open(path, O_RDONLY);
  bytes head = read_block(file), body;
  int is_hit = head.data && strcmp(head.data, key) == 0 && is_unchanged(head.data + strlen(key) + 1) &&
               (body = read_block(file)).data && write_outputs(body);
  if (is_hit) futimens(file, 0); /* Marks it as recently used. */
  return close(file), free(head.data), is_hit;
}

static struct candidate { char *path; double used; } *candidates;
static size_t candidate_count;

static void add_candidates(const char *folder, const char *prefix) {
  struct stat status;
  DIR *entries = opendir(folder);
  for (struct dirent *entry; entries && (entry = readdir(entries));) {
    char *path;
    if (strncmp(entry->d_name, prefix, strlen(prefix))) continue;
    if (asprintf(&path, "%s/%s", folder, entry->d_name) < 0 || stat(path, &status)) continue;
    candidates = realloc(candidates, ++candidate_count * sizeof *candidates);
    candidates[candidate_count - 1] = (struct candidate){path, status.st_mtim.tv_sec + status.st_mtim.tv_nsec / 1e9};
  }
}

static int last_used_first(const void *one, const void *other) {
  return ((const struct candidate *)one)->used < ((const struct candidate *)other)->used ? 1 : -1;
}

static int restore_any(const char *key) {
  char folder[PATH_MAX];
  snprintf(folder, PATH_MAX, "%s/%c/%c", setting("CCACHE_DIR"), key[0], key[1]);
  add_candidates(folder, key + 2);
  snprintf(folder, PATH_MAX, "%s/%.2s", setting("PIPELINE_FETCHED_COMPILES"), key);
  if (getenv("PIPELINE_FETCHED_COMPILES")) add_candidates(folder, key + 2);
  qsort(candidates, candidate_count, sizeof *candidates, last_used_first);
  for (size_t i = 0; i < candidate_count && i < MOST_CANDIDATES; i++)
    if (restore(candidates[i].path, key)) return 1;
  return 0;
}

/* The hash of the folder and the command. What looks like a source counts too, only so that fewer entries share it. */
static void find_key(char *key, char **command) {
  bytes text;
  FILE *stream = open_memstream(&text.data, &text.size);
  fprintf(stream, FORMAT "%s%c%s%c", setting("PIPELINE_LAUNCHER"), 0, getcwd(0, 0), 0);
  for (char **word = command, state[STATE_SIZE]; *word; word++) {
    const char *suffix = strrchr(*word, '.');
    int is_source = word > command + 1 && **word != '-' && strcmp(word[-1], "-o") && suffix && suffix[1] == 'c';
    fprintf(stream, "%s%c%s%c", *word, 0, is_source ? find_file_state(state, READ, *word), state : "", 0);
  }
  fclose(stream);
  write_hex(key, hash(text.data, text.size));
}

/* The command that ccache would run. Its folder of links leaves PATH, also for the compilers that nvcc starts. */
static char **without_ccache(char **command) {
  char *folders = strdup(setting("PATH")), *path = calloc(strlen(folders) + 2, 1), *real = realpath(command[0], 0);
  for (char *folder; (folder = strsep(&folders, ":"));)
    if (!strrchr(folder, '/') || strcmp(strrchr(folder, '/'), "/ccache")) strcat(strcat(path, ":"), folder);
  if (getenv("PATH")) setenv("PATH", path + 1, 1);
  if (!real || strcmp(basename(real), "ccache")) return command;
  int is_called_by_name = strcmp(basename(command[1]), "ccache") == 0;
  char **rest = command + is_called_by_name, *compiler = malloc(PATH_MAX);
  if (!rest[1]) return command;
  if (is_called_by_name && strchr(rest[1], '/') && !strstr(rest[1], "/ccache/")) compiler = rest[1];
  else if (!find_on_path(compiler, basename(rest[1]))) return command;
  if (*compiler == '-' || access(compiler, X_OK)) return command;
  rest[0] = rest[1] = compiler;
  return rest;
}

/* Whether the user has set something that only ccache itself can do. */
static int needs_ccache(void) {
  return getenv("CCACHE_NODISABLE") || *setting("CCACHE_REMOTE_STORAGE") || *setting("CCACHE_SECONDARY_STORAGE") ||
         (*setting("CCACHE_PREFIX") && !strstr(setting("CCACHE_PREFIX"), "/launcher.sh"));
}

/* Such as `ld --help`. The launcher would find nothing to admit, to describe or to store. */
static int is_question(char **command) { return command[2] && *command[2] == '-' && !command[3]; }

int main(int argc, char **argv) {
  char key[33] = "", **command = argv + 1, *file;
  if (asprintf(&file, "%s.notes", argv[0]) > 0) notes = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (argc == 2) return print_states();
  int is_switched_on = strcmp(setting("CCACHE_DISABLE"), SWITCHED_ON) == 0 && getenv("CCACHE_DIR");
  if (is_switched_on && needs_ccache()) {
    unsetenv("CCACHE_DISABLE");
    if (!getenv("CCACHE_DIRECT")) setenv("CCACHE_NODIRECT", "1", 0); /* The more exact of its modes. */
  } else if (is_switched_on) {
    command = without_ccache(command);
    if (is_question(command)) unsetenv("LD_AUDIT"), unsetenv("CCACHE_PREFIX"), execv(command[0], command + 1);
    find_key(key, command);
    if (!getenv("CCACHE_RECACHE") && restore_any(key)) return 0;
  }
  char *python = getenv("PIPELINE_LAUNCHER_PYTHON"), *launch[argc + 5];
  launch[0] = python, launch[1] = "-I", launch[2] = "-S", launch[3] = getenv("PIPELINE_LAUNCHER"), launch[4] = key;
  memcpy(launch + 5, command, (argv + argc + 1 - command) * sizeof *command);
  execv(python, launch);
  perror(python);
  return 127;
}
