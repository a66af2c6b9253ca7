#include "tree/requests.h"

#include "base/channel.h"

#define COUNT_BITS 8
#define MOST_TRIES 16

/* Relaxed throughout: a stale answer only keeps a timeline that is not needed. */
static uint64_t *place_of(uint64_t request) {
  return &channel_header->requests[request % DP_REQUEST_PLACES];
}

uint32_t requests_make(void) {
  for (int i = 0; i < MOST_TRIES; i++) {
    uint32_t request =
        (uint32_t)__atomic_add_fetch(&channel_header->requests_made, 1, __ATOMIC_RELAXED);
    uint64_t seen = __atomic_load_n(place_of(request), __ATOMIC_RELAXED);
    if (request &&
        (settings.keep_all ||
         (!(uint8_t)seen &&
          __atomic_compare_exchange_n(place_of(request), &seen, (uint64_t)request << COUNT_BITS | 1,
                                      false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))))
      return request;
  }
  return 0;
}

void requests_hold(uint64_t request) {
  if (request && !settings.keep_all)
    __atomic_fetch_add(place_of(request), 1, __ATOMIC_RELAXED);
}

void requests_release(uint64_t request) {
  if (request && !settings.keep_all)
    __atomic_fetch_sub(place_of(request), 1, __ATOMIC_RELAXED);
}

bool requests_is_wanted(uint64_t request) {
  uint64_t seen = __atomic_load_n(place_of(request), __ATOMIC_RELAXED);
  return request && (settings.keep_all || (seen >> COUNT_BITS == request && (uint8_t)seen));
}
