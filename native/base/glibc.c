#include "base/glibc.h"

#include "base/format.h"
#include "base/system.h"

#define EXITING 0x10 /* in a thread's `cancelhandling`; debuggers rely on it too */

/* How glibc describes a field of its threads to debuggers. */
struct field {
  uint32_t bits, count, offset;
};

static bool same_text(const char *one, const char *other) {
  while (*one && *one == *other)
    one++, other++;
  return *one == *other;
}

/* 0 if the module has no such tag. */
static uintptr_t dynamic_value(const struct link_map *module, ElfW(Sxword) wanted) {
  for (const ElfW(Dyn) *tag = module->l_ld; tag && tag->d_tag != DT_NULL; tag++)
    if (tag->d_tag == wanted)
      return tag->d_un.d_val;
  return 0;
}

/* The loader relocates these in place, unless the section is read-only. */
static const void *dynamic_table(const struct link_map *module, ElfW(Sxword) wanted) {
  uintptr_t at = dynamic_value(module, wanted);
  return (const void *)(at && at < module->l_addr ? at + module->l_addr : at);
}

/* It takes no lock, so it is only for libraries that the program started with: those before them in
 * the list never go. */
static const struct link_map *library(const char *soname) {
  for (const struct link_map *module = _r_debug.r_map; module; module = module->l_next) {
    const char *texts = dynamic_table(module, DT_STRTAB);
    if (texts && same_text(texts + dynamic_value(module, DT_SONAME), soname))
      return module;
  }
  return NULL;
}

struct gnu_hash {
  uint32_t bucket_count, first_symbol, filter_words, shift;
  uintptr_t filter[];
};

void *glibc_symbol(const char *name) {
  const struct link_map *libc = LINKED_STATICALLY ? NULL : library("libc.so.6");
  const struct gnu_hash *table = libc ? dynamic_table(libc, DT_GNU_HASH) : NULL;
  if (!table)
    return NULL;
  const ElfW(Sym) *symbols = dynamic_table(libc, DT_SYMTAB);
  const char *texts = dynamic_table(libc, DT_STRTAB);
  const uint32_t *buckets = (const uint32_t *)(table->filter + table->filter_words);
  const uint32_t *chains = buckets + table->bucket_count;
  uint32_t hash = 5381;
  for (const char *letter = name; *letter; letter++)
    hash = hash * 33 + (uint8_t)*letter;
  for (uint32_t i = buckets[hash % table->bucket_count]; i;
       i = chains[i - table->first_symbol] & 1 ? 0 : i + 1)
    if (ELF64_ST_TYPE(symbols[i].st_info) != STT_GNU_IFUNC &&
        same_text(texts + symbols[i].st_name, name))
      return (void *)(libc->l_addr + symbols[i].st_value);
  return NULL;
}

int glibc_each_module(module_visitor *visit, void *argument) {
  static int (*iterate)(module_visitor *, void *);
  if (!iterate) {
    void *own = glibc_symbol("dl_iterate_phdr");
    iterate = own ? (int (*)(module_visitor *, void *))own : dl_iterate_phdr;
  }
  return iterate(visit, argument);
}

/* The first page holds the build id. The file at the path may be of a later upgrade. */
static bool is_loaded_from(const struct link_map *module, const uint8_t *file) {
  if (!readable(module->l_addr))
    return false;
  for (size_t i = 0; i < DP_PAGE; i++)
    if (file[i] != ((const volatile uint8_t *)module->l_addr)[i])
      return false;
  return true;
}

static bool lies_within(uint64_t at, uint64_t bytes, uint64_t all) {
  return at <= all && bytes <= all - at;
}

/* Its address in the file, by the full symbol table; or 0. */
static uintptr_t symbol_in(const uint8_t *file, uint64_t bytes, const char *name) {
  size_t length = 0;
  while (((const volatile char *)name)[length]) /* or it becomes a call of strlen */
    length++;
  const ElfW(Ehdr) *header = (const void *)file;
  const ElfW(Shdr) *sections = (const void *)(file + header->e_shoff);
  if (!lies_within(header->e_shoff, header->e_shnum * sizeof *sections, bytes))
    return 0;
  for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
    const ElfW(Shdr) *texts = sections + table->sh_link % header->e_shnum;
    if (table->sh_type != SHT_SYMTAB || !lies_within(table->sh_offset, table->sh_size, bytes) ||
        !lies_within(texts->sh_offset, texts->sh_size, bytes))
      continue;
    const ElfW(Sym) *symbols = (const void *)(file + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
      if (ELF64_ST_TYPE(symbols[i].st_info) == STT_OBJECT &&
          lies_within(symbols[i].st_name, length + 1, texts->sh_size) &&
          same_text((const char *)file + texts->sh_offset + symbols[i].st_name, name))
        return symbols[i].st_value;
  }
  return 0;
}

/* Before glibc 2.34 these are not exported, but distributions keep their symbols for debuggers. */
__attribute__((unused)) static void *variable_of_libpthread(const char *name) {
  const struct link_map *module = library("libpthread.so.0");
  long file = module ? SYSTEM(SYS_openat, AT_FDCWD, module->l_name, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0)
    return NULL;
  long bytes = file_bytes(file);
  long at = bytes < DP_PAGE ? -1 : SYSTEM(SYS_mmap, 0, bytes, PROT_READ, MAP_PRIVATE, file);
  SYSTEM(SYS_close, file);
  if (at < 0)
    return NULL;
  const uint8_t *image = (const uint8_t *)at;
  uintptr_t address = is_loaded_from(module, image) ? symbol_in(image, (uint64_t)bytes, name) : 0;
  SYSTEM(SYS_munmap, at, bytes);
  return address ? (void *)(module->l_addr + address) : NULL;
}

#if LINKED_STATICALLY
/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's names */
extern unsigned __nptl_nthreads __attribute__((weak));
extern struct field _thread_db_pthread_cancelhandling __attribute__((weak));
extern struct field _thread_db_pthread_tid __attribute__((weak));
/* NOLINTEND(bugprone-reserved-identifier) */
#define THREAD_VARIABLE(name) (&(name))
#else
#define THREAD_VARIABLE(name) (glibc_symbol(#name) ?: variable_of_libpthread(#name))
#endif

unsigned *glibc_thread_count(void) {
  static unsigned *count;
  if (!count)
    count = THREAD_VARIABLE(__nptl_nthreads);
  return count;
}

static uint32_t *word_of(pthread_t thread, const struct field *field) {
  return field && field->bits == 32 ? (uint32_t *)(thread + field->offset) : NULL;
}

uint32_t *glibc_thread_id(pthread_t thread) {
  static const struct field *id;
  if (!id)
    id = THREAD_VARIABLE(_thread_db_pthread_tid);
  return word_of(thread, id);
}

void glibc_exempt_from_setuid(pthread_t thread) {
  static const struct field *flags;
  if (!flags)
    flags = THREAD_VARIABLE(_thread_db_pthread_cancelhandling);
  /* Sequentially consistent: pairs with setuid's marking the thread in the same word. */
  if (word_of(thread, flags))
    __atomic_fetch_or(word_of(thread, flags), EXITING, __ATOMIC_SEQ_CST);
}
