#include "patch/code_map.h"

#include "base/channel.h"
#include "base/system.h"

struct code_map code_maps[DP_MAX_MODULES];
uint32_t code_maps_moved;

static size_t caller_bytes(const struct code_map *map) {
  return round_up((map->code_bytes >> CALLER_SHIFT) + 1, CACHE_LINE);
}

static size_t all_bytes(const struct code_map *map) {
  return caller_bytes(map) + (map->code_bytes >> ALLOWANCE_SHIFT) + 1;
}

bool code_map_take(struct code_map *map, uint32_t index, uintptr_t base, uintptr_t code_end) {
  uint64_t code_bytes = code_end > base ? code_end - base : 0;
  if (!map->callers || map->code_bytes != code_bytes)
    *map = code_maps[index];
  if (!map->callers) {
    map->code_bytes = code_bytes;
    map->callers = map_private(all_bytes(map));
  }
  if (!map->callers) {
    channel_fault(DP_FAULT_MEMORY, ENOMEM);
    return false;
  }
  code_maps_moved += map->base && map->base != base;
  map->base = base;
  map->allowances = map->callers + caller_bytes(map);
  code_maps[index] = *map;
  return true;
}

void code_map_keep(const struct code_map *map, uint32_t index) {
  if (!map->callers)
    return;
  SYSTEM(SYS_madvise, map->callers, all_bytes(map), MADV_DONTNEED);
  if (index < DP_MAX_MODULES && code_maps[index].callers == map->callers)
    code_maps[index] = (struct code_map){0};
}

void code_maps_forget(void) {
  for (struct code_map *map = code_maps; map < code_maps + DP_MAX_MODULES; map++)
    if (map->callers) {
      SYSTEM(SYS_munmap, map->callers, all_bytes(map));
      *map = (struct code_map){0};
    }
}
