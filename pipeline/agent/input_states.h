/* The present state of what a compile can depend on: files, programs on PATH, the processor and variables.

   An input's name is one of the letters below and a path or a name. Its state is a short text. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "blake2b.h"

enum { LOOKED_AT = 'l', READ = 'r', PROGRAM = 'x', ON_PATH = 'p', PROCESSOR = 'c', TWINS = 't', VARIABLE = 'v' };
enum { STATE_SIZE = PATH_MAX + 64, SETTLED_SECONDS = 2, NOTE_GROUPS = 1 << 15 };
#define NOT_HASHED "?"
typedef struct { char *data; size_t size; } bytes;

static int notes = -1;

/* With a zero byte after the end. `data` is 0 if the file cannot be read. */
static bytes read_file(const char *path, size_t expected_size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  size_t room = expected_size + 4096;
  bytes all = {malloc(room), 0};
  ssize_t got;
  while ((got = read(file, all.data + all.size, room - all.size)) > 0)
    if ((all.size += got) == room) all.data = realloc(all.data, room *= 2);
  all.data[all.size] = 0, close(file);
  if (got < 0) free(all.data), all = (bytes){0};
  return all;
}

static char *write_hex(char *text, digest value) {
  const unsigned char *each = (void *)&value;
  for (int i = 0; i < 32; i++) *text++ = "0123456789abcdef"[i % 2 ? each[i / 2] & 15 : each[i / 2] >> 4];
  return *text = 0, text;
}

/* No trace shows which variables a program reads, but it, a library or a script must hold their names. */
static int holds_name(bytes file, const char *variable) {
  /* A compiler uses this one only to tell the time, and a compile that does so is never stored. */
  if (strcmp(variable, "SOURCE_DATE_EPOCH") == 0 && strncmp(file.data, "\177ELF", 4) == 0) return 0;
  return memmem(file.data, file.size, variable, strlen(variable)) != 0;
}

/* The file's hash, or else whether it names the variable. Returns 0 if the file cannot be read.

   Answers are kept by the file's ctime, which every change moves and no program can set. A note's check covers its
   question and its answer, so that one which two compiles wrote at once matches nothing, and no lock is needed. */
static int ask_file(const char *path, const struct stat *status, const char *variable, digest *answer) {
  struct { digest check, answer; } group[4] = {0};
  struct { digest names; uint64_t stamp[6]; digest answer; } question = {
      hash(path, strlen(path)), {status->st_ino, status->st_size, status->st_ctim.tv_sec, status->st_ctim.tv_nsec,
                                 status->st_mtim.tv_sec, variable ? hash(variable, strlen(variable)).words[0] : 0}};
  uint64_t place = hash(&question, sizeof question).words[0];
  off_t at = place % NOTE_GROUPS * sizeof group;
  int slot = (place / NOTE_GROUPS + getpid()) % 4;
  pread(notes, group, sizeof group, at);
  for (int i = 0; i < 4; i++) {
    question.answer = *answer = group[i].answer;
    if (!group[i].check.words[0]) slot = i;
    else if (hash(&question, sizeof question).words[0] == group[i].check.words[0]) return 1;
  }
  int is_settled = status->st_ctim.tv_sec < time(0) - SETTLED_SECONDS; /* Else it could change and keep its ctime. */
  bytes file = read_file(path, status->st_size);
  if (!file.data) return 0;
  *answer = variable ? (digest){{holds_name(file, variable)}} : hash(file.data, file.size);
  free(file.data);
  group[0].answer = question.answer = *answer, group[0].check = hash(&question, sizeof question);
  if (is_settled && status->st_blocks) pwrite(notes, group, sizeof *group, at + slot * sizeof *group);
  return 1;
}

static int may_read_variable(const char *path, const char *variable) {
  struct stat status;
  digest answer;
  return stat(path, &status) || !ask_file(path, &status, variable, &answer) || answer.words[0];
}

/* Compilers and shells name these, but they leave no mark on an object. What PATH finds is an input of its own. */
static int is_idle(const char *variable) {
  static const char *const idle[] = {"_", "COLUMNS", "HOSTNAME", "LD_AUDIT", "MAKEFLAGS", "OLDPWD", "PATH", "SHLVL",
                                     "TERM", "TMPDIR", 0};
  for (const char *const *name = idle; *name; name++)
    if (strcmp(variable, *name) == 0) return 1;
  return strncmp(variable, "CCACHE_", 7) == 0;
}

static int find_on_path(char *found, const char *name) {
  struct stat status;
  for (const char *folder = getenv("PATH"), *end; folder; folder = *end ? end + 1 : 0) {
    end = strchrnul(folder, ':');
    snprintf(found, PATH_MAX, "%.*s%s/%s", (int)(end - folder), folder, end == folder ? "." : "", name);
    if (stat(found, &status) == 0 && S_ISREG(status.st_mode) && access(found, X_OK) == 0) return 1;
  }
  return 0;
}

static digest hash_folder(const char *path) {
  digest sum = {0};
  DIR *folder = opendir(path);
  for (struct dirent *entry; folder && (entry = readdir(folder));) {
    digest name = hash(entry->d_name, strlen(entry->d_name));
    sum.words[0] += name.words[0], sum.words[1] += name.words[1];
  }
  if (folder) closedir(folder);
  return sum;
}

/* Of the lines that say which kind of processor this is, and not which core or how fast it runs just now. */
static digest hash_processor(const char *path) {
  static const char *const wanted[] = {"vendor_id", "cpu family", "model\t", "cache size", "flags", "Features",
                                       "CPU implementer", "CPU part", 0};
  bytes info = read_file(path, 0);
  digest lines[8] = {0};
  for (char *line = info.data ? strtok(info.data, "\n") : 0; line; line = strtok(0, "\n"))
    for (int i = 0; wanted[i]; i++)
      if (strncmp(line, wanted[i], strlen(wanted[i])) == 0) lines[i] = hash(line, strlen(line));
  return hash(lines, sizeof lines);
}

static void find_file_state(char *state, int kind, const char *path) {
  struct stat status;
  digest content = {0};
  int found = lstat(path, &status) == 0;
  if (found && S_ISLNK(status.st_mode)) {
    ssize_t length = readlink(path, state, PATH_MAX);
    state += length > 0 ? length : 0, *state++ = ' ';
    found = stat(path, &status) == 0;
  }
  if (found && S_ISREG(status.st_mode) && kind == LOOKED_AT) content.words[0] = status.st_size;
  if (found && S_ISREG(status.st_mode) && kind != LOOKED_AT) found = ask_file(path, &status, 0, &content);
  if (found && S_ISDIR(status.st_mode) && kind != LOOKED_AT) content = hash_folder(path);
  if (found) sprintf(write_hex(state, content), " %o", status.st_mode & (S_IFMT | S_IXUSR));
  else sprintf(state, "error %d", errno);
}

/* Which of the files, one on each line, count as one for `#pragma once`. clang goes by inodes, and gcc by times. */
static digest hash_twins(const char *lines) {
  size_t count = 0, room = strlen(lines);
  struct stat *files = calloc(room, sizeof *files);
  struct { size_t inode, time; } *first_with = calloc(room, sizeof *first_with);
  char *paths = strdup(lines);
  for (char *path = strtok(paths, "\n"); path; path = strtok(0, "\n"), count++) {
    stat(path, &files[count]);
    for (size_t other = count + 1; other--;) {
      if (files[other].st_dev == files[count].st_dev && files[other].st_ino == files[count].st_ino)
        first_with[count].inode = other;
      if (files[other].st_mtime == files[count].st_mtime) first_with[count].time = other;
    }
  }
  digest result = hash(first_with, count * sizeof *first_with);
  return free(files), free(first_with), free(paths), result;
}

/* A password could be guessed from its hash, so a URL that may hold one always counts as changed. */
static const char *variable_state(char *state, const char *value) {
  if (!value) return "";
  if (strstr(value, "://") && strchr(value, '@')) return NOT_HASHED;
  return write_hex(state, hash(value, strlen(value))), state;
}

static const char *state_of(const char *name) {
  static char state[STATE_SIZE];
  switch (*name) {
    case ON_PATH: return find_on_path(state, name + 1) ? state : "";
    case PROCESSOR: return write_hex(state, hash_processor(name + 1)), state;
    case TWINS: return write_hex(state, hash_twins(name + 1)), state;
    case VARIABLE: return variable_state(state, getenv(name + 1));
    default: return find_file_state(state, *name, name + 1), state;
  }
}
