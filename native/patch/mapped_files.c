#include "patch/mapped_files.h"

#include "base/system.h"
#include "patch/memo.h"

/* A line is "start-end access offset device inode path". */
enum field { START, END, ACCESS, OFFSET, IDENTITY };

struct line {
  enum field field;
  uintptr_t bounds[2];
  uint64_t digest;
};

static void take(struct line *line, char letter) {
  if (line->field == IDENTITY)
    line->digest = letter == ' ' ? line->digest : (line->digest + (uint8_t)letter) * HASH_FACTOR;
  else if (letter == (line->field == START ? '-' : ' '))
    line->field++;
  else if (line->field <= END)
    line->bounds[line->field] =
        line->bounds[line->field] * 16 + (uintptr_t)(letter - (letter > '9' ? 'a' - 10 : '0'));
}

/* Under the lock of modules.c. */
uint64_t mapped_file_digest(uintptr_t address) {
  static char text[1024];
  struct line line = {0};
  uint64_t digest = 0;
  long file = SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
  for (long count = 0; !digest && (count = SYSTEM(SYS_read, file, text, sizeof text)) > 0;)
    for (long i = 0; i < count; i++) {
      if (text[i] != '\n') {
        take(&line, text[i]);
        continue;
      }
      if (line.bounds[START] <= address && address < line.bounds[END])
        digest = line.digest;
      line = (struct line){0};
    }
  SYSTEM(SYS_close, file);
  return digest;
}
