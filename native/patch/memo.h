/* A small cache of facts about code, shared by all threads and their signal handlers with no lock.
 * It forgets everything when a module is unloaded. */
#pragma once

#include "patch/modules.h"

#define HASH_FACTOR 0x9e3779b97f4a7c15
#define MEMO_BITS 13
#define MEMO_GENERATION_SHIFT 47 /* above any address */

/* `check` is the key xor the value, so an entry torn by another writer matches nothing. That is why
 * its accesses can all be relaxed. */
struct memo {
  struct memo_entry {
    uint64_t check;
    uint64_t value;
  } entries[1 << MEMO_BITS];
};

static inline struct memo_entry *memo_entry(struct memo *memo, uint64_t *key) {
  struct memo_entry *entry = &memo->entries[*key * HASH_FACTOR >> (64 - MEMO_BITS)];
  /* Acquire: pairs with a module's removal. */
  *key ^= (uint64_t)(__atomic_load_n(&modules_generation, __ATOMIC_ACQUIRE) + 1)
          << MEMO_GENERATION_SHIFT;
  return entry;
}

static inline bool memo_get(struct memo *memo, uint64_t key, uint64_t *value) {
  struct memo_entry *entry = memo_entry(memo, &key);
  *value = __atomic_load_n(&entry->value, __ATOMIC_RELAXED);
  return (__atomic_load_n(&entry->check, __ATOMIC_RELAXED) ^ *value) == key;
}

static inline void memo_put(struct memo *memo, uint64_t key, uint64_t value) {
  struct memo_entry *entry = memo_entry(memo, &key);
  __atomic_store_n(&entry->value, value, __ATOMIC_RELAXED);
  __atomic_store_n(&entry->check, key ^ value, __ATOMIC_RELAXED);
}

static inline uint64_t hash_stir(uint64_t hash, uint64_t more) {
  hash = (hash ^ more) * HASH_FACTOR;
  hash = (hash ^ hash >> 32) * HASH_FACTOR;
  return hash ^ hash >> 29;
}
