/* Tells deepprof which query or request a thread is working on. A tag names it:
 *
 *   deepprof_set_tag("query-17");                 in C or C++
 *   deepprof_tag tag = deepprof_get_tag();        to carry it to another thread,
 *   deepprof_put_tag(tag);                        and there
 *   deepprof_scope scope(tag);                    in C++: until the end of the block
 *
 * A token lets --follow-threads put a pool's task under the call that submitted it:
 *
 *   deepprof_token token = deepprof_hand_over();  where the task is submitted
 *   deepprof_adopt(token);                        in the worker, before the task
 *   deepprof_release(token);                      after it, in the same function
 *   deepprof_work work(token);                    in C++: both, to the end of the block
 *
 * There is nothing to link. Without deepprof each of those only tests a word. The tag is only a
 * thread-local string, which deepprof reads if it is there, so one that was set before deepprof
 * attached is seen too. */
#ifndef DEEPPROF_H
#define DEEPPROF_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A longer text is cut to 63 bytes. */
typedef struct deepprof_tag {
  char text[64];
} deepprof_tag;

typedef struct deepprof_token {
  unsigned long bits;
} deepprof_token;

#if defined(__has_attribute)
#if __has_attribute(xray_never_instrument)
#define DEEPPROF_UNSEEN_ __attribute__((xray_never_instrument, no_instrument_function, unused))
#endif
#endif
#ifndef DEEPPROF_UNSEEN_
#define DEEPPROF_UNSEEN_ __attribute__((no_instrument_function, unused))
#endif

extern __thread deepprof_tag deepprof_thread_tag;
__attribute__((weak, visibility("default"),
               tls_model("initial-exec"))) __thread deepprof_tag deepprof_thread_tag;

#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))
/* deepprof finds this word by its section, and the tag by this word. */
static volatile ptrdiff_t deepprof_tag_offset_ __attribute__((section("deepprof_tag")));

/* deepprof turns this one into the address of a function. */
static volatile ptrdiff_t deepprof_hook_ __attribute__((section("deepprof_tag"))) = 1;

DEEPPROF_UNSEEN_ __attribute__((constructor)) static void deepprof_announce_tag_(void) {
  char *thread;
#ifdef __x86_64__
  __asm__("mov %%fs:0, %0" : "=r"(thread));
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(thread));
#endif
  deepprof_tag_offset_ = deepprof_thread_tag.text - thread;
}
#else
static const ptrdiff_t deepprof_hook_ = 1;
#endif

/* The compiler cannot see who reads the tag, and would drop a store or move it past a call. */
#define DEEPPROF_FENCE_() __asm__ __volatile__("" : : "r"(&deepprof_thread_tag) : "memory")

DEEPPROF_UNSEEN_ static __inline__ void deepprof_set_tag_bytes(const char *text, size_t size) {
  size_t at = 0;
  DEEPPROF_FENCE_();
  for (; at < size && at + 1 < sizeof deepprof_thread_tag.text && text[at]; at++)
    deepprof_thread_tag.text[at] = text[at];
  deepprof_thread_tag.text[at] = 0;
  DEEPPROF_FENCE_();
}

/* NULL or an empty text takes the tag off. */
DEEPPROF_UNSEEN_ static __inline__ void deepprof_set_tag(const char *text) {
  deepprof_set_tag_bytes(text, text ? sizeof deepprof_thread_tag.text : 0);
}

DEEPPROF_UNSEEN_ static __inline__ deepprof_tag deepprof_get_tag(void) {
  return deepprof_thread_tag;
}

DEEPPROF_UNSEEN_ static __inline__ void deepprof_put_tag(deepprof_tag tag) {
  DEEPPROF_FENCE_();
  deepprof_thread_tag = tag;
  DEEPPROF_FENCE_();
}

/* The work lasts no longer than the frame that these are called from, so they must have none. */
#define DEEPPROF_INLINED_ DEEPPROF_UNSEEN_ __attribute__((always_inline))

DEEPPROF_INLINED_ static __inline__ deepprof_token deepprof_call_(int action,
                                                                  deepprof_token token) {
  union {
    ptrdiff_t word;
    unsigned long (*function)(int, unsigned long);
  } hook;
  hook.word = deepprof_hook_;
  if (hook.word != 1 && (token.bits || !action)) {
    token.bits = hook.function(action, token.bits);
    DEEPPROF_FENCE_();
  }
  return token;
}

DEEPPROF_INLINED_ static __inline__ deepprof_token deepprof_hand_over(void) {
  deepprof_token none = {0};
  return deepprof_call_(0, none);
}

DEEPPROF_INLINED_ static __inline__ void deepprof_adopt(deepprof_token token) {
  deepprof_call_(1, token);
}

DEEPPROF_INLINED_ static __inline__ void deepprof_release(deepprof_token token) {
  deepprof_call_(2, token);
}

#ifdef __cplusplus
}

class deepprof_work {
public:
  DEEPPROF_INLINED_ explicit deepprof_work(deepprof_token token) : token_(token) {
    deepprof_adopt(token);
  }
  DEEPPROF_INLINED_ ~deepprof_work() { deepprof_release(token_); }

private:
  deepprof_work(const deepprof_work &);
  deepprof_work &operator=(const deepprof_work &);
  deepprof_token token_;
};

class deepprof_scope {
public:
  DEEPPROF_UNSEEN_ explicit deepprof_scope(const char *text) : before_(deepprof_get_tag()) {
    deepprof_set_tag(text);
  }
  DEEPPROF_UNSEEN_ explicit deepprof_scope(const deepprof_tag &tag) : before_(deepprof_get_tag()) {
    deepprof_put_tag(tag);
  }
  DEEPPROF_UNSEEN_ ~deepprof_scope() { deepprof_put_tag(before_); }

private:
  deepprof_scope(const deepprof_scope &);
  deepprof_scope &operator=(const deepprof_scope &);
  deepprof_tag before_;
};
#endif

#undef DEEPPROF_FENCE_
#undef DEEPPROF_INLINED_
#undef DEEPPROF_UNSEEN_
#endif
