/* The layout of the memory that the runtime shares with deepprof.
 *
 * This is its only definition: Python reads this file through cffi, so it holds nothing but
 * integer #defines, enums and structs.
 *
 * The memory is one sparse file. It starts with a dp_header; the rest is handed out by advancing
 * `arena_used`. Fields named `*_at`, `newest*` and `older` are offsets in that file, and 0 ends a
 * list. Pointers mean something only inside the process that wrote them. Every counter only grows,
 * so a reader gets usable numbers whenever it looks, also after a SIGKILL. */
#pragma once

#include <stdint.h>

#define DP_LAYOUT_VERSION 4
#define DP_PAGE 4096
#define DP_MAX_MODULES 4096
#define DP_MAX_PLT_SLEDS 64
#define DP_TAG_BYTES 64
#define DP_PAYLOAD_BYTES 256
#define DP_MAX_NOTES 128
#define DP_MAX_POINTS 65536
#define DP_MAX_CHANGES 16384
#define DP_MAX_HITS 4096
#define DP_HIT_FRAMES 64
#define DP_ROOT_COUNTS 64
#define DP_PLAIN_CHILDREN 1024

/* A duration below 2^DP_BUCKET_BITS ns is its own histogram bucket; each octave above is cut into
 * 2^DP_BUCKET_BITS equal buckets. A band is DP_BAND_BUCKETS buckets: a quarter of an octave. */
#define DP_BUCKET_BITS 7
#define DP_BAND_BUCKETS 32
#define DP_BANDS 176
#define DP_PAGE_CELLS 64
#define DP_FIXED 256
#define DP_ALLOWANCE_SHIFT 3 /* see patch/code_map.h */

/* The fold remembers what this many events of a log amount to. */
#define DP_BLOCK_EVENTS 16
#define DP_PAGE_BLOCKS 128

/* This bit of `function` marks the node of a root's untraced invocations, which are timed at the
 * root alone. */
#define DP_UNTRACED_BIT 63

/* The bits of a root's `function` from here up to that one are its variant, each of which has a
 * tree of its own: 0, a key's place plus 1, or DP_OTHER_KEY. */
#define DP_VARIANT_SHIFT 44
#define DP_MAX_KEYS 256
#define DP_KEY_PLACES 1024
#define DP_OTHER_KEY 1025

/* These stand for no function. The first is the root of work that another thread has handed over,
 * and its variant is the place of a dp_link, plus 1. */
#define DP_WORK_FUNCTION 0xfffffffffff
#define DP_SUSPENDED_FUNCTION 0xffffffffffe
#define DP_LINK_PLACES 16384
#define DP_REQUEST_PLACES 8192

#define DP_MAX_CAPTURES 8
#define DP_MAX_LOADS 7
#define DP_MAX_SHOWN 4
#define DP_MAX_RULES 1024

/* ---- Written by deepprof ---- */

enum dp_sled_kind {
  DP_SLED_ENTRY,
  DP_SLED_EXIT,
  DP_SLED_TAIL,         /* before a jump whose target has to be decoded when it fires */
  DP_SLED_TAIL_SLEDDED, /* before a jump straight to a function with an entry sled */
  DP_SLED_TAIL_LIBRARY, /* before a jump to a library function that can safely be called instead */
  DP_SLED_TAIL_BRANCH,  /* before a conditional jump */
  DP_SLED_CUSTOM_EVENT,
  DP_SLED_TYPED_EVENT,
  /* Not sleds but PLT entries, which tell when frames are left without an exit. */
  DP_SLED_NOTICE, /* of a function that throws, or switches stacks */
  DP_SLED_CATCH,
  DP_SLED_LONGJMP,
  DP_SLED_FATAL, /* of a function that ends the process on the spot */
  /* Of the two functions that -finstrument-functions calls, with a function's address. */
  DP_SLED_NAMED_ENTRY,
  DP_SLED_NAMED_EXIT,
  DP_SLED_DETOUR, /* has no hook: it leads into another's trampoline, or past a sled */
  /* Of library functions that have other threads run a function of the caller's. */
  DP_SLED_THREAD,     /* pthread_create */
  DP_SLED_GOMP,       /* a parallel region of libgomp's */
  DP_SLED_KMP,        /* one of libomp's */
  DP_SLED_STD_THREAD, /* which goes on to pthread_create in another module */
  DP_SLED_C11_THREAD,
  DP_SLED_GOMP_TASK,
  DP_SLED_KMP_TASK,
  DP_SLED_KINDS
};

/* How a sled is patched. sleds.h has the interface, and arch/ a file for each. */
enum dp_sled_form {
  DP_FORM_XRAY,
  DP_FORM_IMPORT, /* the way to a library function */
  DP_FORM_SHORT,  /* one instruction, with room for one call */
  DP_FORM_NOPS,   /* five instructions of one byte */
  DP_FORM_NAMED,  /* nothing to patch: a function that is named to DP_SLED_NAMED_ENTRY */
  DP_FORM_PROBE,  /* a jump over the program's own code, to a trampoline */
  DP_FORM_LOOP,   /* a branch back to an entry sled, which is led past it */
  DP_FORMS
};

/* How a function can end. From the third on it has a probe, and is timed only as a root. */
enum dp_leaving {
  DP_LEAVES_BY_EXIT,
  DP_LEAVES_BY_EXCEPTION,   /* a named one, whose exit hook is not called then */
  DP_LEAVES_BY_SEEN_RETURN, /* its returns have probes, as have those of all that it jumps straight
                               to */
  DP_LEAVES_BY_RETURN,
  DP_LEAVES_BY_JUMP,    /* also by a tail call that has no probe */
  DP_LEAVES_BY_LIBRARY, /* it is an import, and goes on in another module */
};

/* Bits. The sleds that are always on are a root's, those that it may end at, and those with a
 * point. */
enum dp_role {
  DP_ROLE_ROOT = 1,
  DP_ROLE_EXCLUDED = 2,
  DP_ROLE_ALWAYS_ON = 4,
  DP_ROLE_POINT = 8,
  DP_ROLE_ARGUMENT = 16, /* an entry that logs its first argument */
  /* a root only for the calls that one of its DESCENDANTS points applies to */
  DP_ROLE_CONDITIONAL = 32,
  DP_ROLE_POINT_ONLY = 64, /* an entry whose function has no exit sleds, and so is in no tree */
  /* the entry of a root, or of a function that it jumps to, if no such jump leads to a root */
  DP_ROLE_COUNTABLE = 128,
  DP_ROLE_KEEPS_RETURN = 256 /* dlopen, or the like, may look at its return address */
};

struct dp_sled {
  uint32_t offset; /* from the plan's base */
  /* entry: bytes to the function's end, 0 if unknown; exit or tail: the offset of its function's
   * entry; event: where in it the call is; PLT: its displacement; loop: two bytes when
   * off, then when on */
  uint32_t extent;
  uint32_t role;
  /* PLT: among the module's, below DP_MAX_PLT_SLEDS; else its function's first dp_point, or 0 */
  uint16_t ordinal;
  uint8_t kind;
  uint8_t form;
  uint8_t unused;
  uint8_t lead;    /* a short one's instruction, or a probe's bytes, may begin this far before it */
  uint8_t length;  /* and go on this far from `offset` */
  uint8_t leaving; /* of an entry */
};

/* Followed by its sleds, sorted by offset, and then by three arrays of uint32_t:
 *
 *   part_count + 1   where each part's needs begin in the next
 *   need_count       the needs: a sled's index, sled_count plus a part's, or DP_EVERY_SLED
 *   sled_count       the parts that any process has had to add, also as needs
 *
 * A part is some code, and its needs are what must be on before it runs. A function with an entry
 * sled has that sled's index. The last part stands for any call through a pointer. A plan without
 * parts needs every sled. */
#define DP_EVERY_SLED 0xffffffff
struct dp_plan {
  uint64_t base;       /* an address as the ELF file has it */
  uint64_t cold_start; /* the same: the functions' cold parts lie from here to there */
  uint64_t cold_end;
  uint32_t sled_count;
  uint16_t has_roots;
  uint16_t only_probes; /* none of its functions has sleds */
  uint32_t part_count;
  uint32_t need_count;
  uint32_t learnt_count;   /* written by the runtime */
  uint32_t trampolines_at; /* from the plan's start; 0 if it has no probes */
  uint32_t subjects_at;    /* the same, of an array of dp_subject */
  uint32_t subject_count;
};

/* Below DP_SOURCE_FLOAT a source is a general register, as the architecture encodes it. */
enum dp_source { DP_SOURCE_FLOAT = 32, DP_SOURCE_CFA = 40, DP_SOURCE_ZERO };

/* How to get a number at a function's entry or exit. It is the source plus the first offset. Then,
 * for each load, it is what lies at that address plus the next offset. Last it is cut to `bits`. */
struct dp_word {
  int32_t offsets[8]; /* DP_MAX_LOADS + 1 */
  uint8_t source;
  uint8_t loads;
  uint8_t last_bytes; /* of the last load; the others have 8 */
  uint8_t shift;
  uint8_t bits;
  uint8_t is_signed;
};

enum dp_shape {
  DP_SHAPE_NONE, /* the function has no such value */
  DP_SHAPE_NUMBER,
  DP_SHAPE_C_STRING, /* `word` bytes on, up to a NUL or `length` */
  DP_SHAPE_COUNTED,  /* the same, but NULs belong to it */
  DP_SHAPE_LIBCXX    /* libc++'s std::string, which lies at `word` */
};

struct dp_expression {
  struct dp_word word;
  struct dp_word length;
  uint8_t shape;
  uint8_t at_exit;
};

/* How the calls of a function add up to the invocations of an async one. */
enum dp_polling {
  DP_POLLING_NONE,
  DP_POLLING_RUST, /* its future has a byte of state: 0 before the first poll, 1 or 2 after the last
                    */
  DP_POLLING_ACTOR,  /* gcc's: its frame begins with its own address, until it is done */
  DP_POLLING_RESUME, /* clang's: the same, but the first poll is the ramp */
  DP_POLLING_RAMP    /* it returns the frame, or an object that begins with a pointer to that */
};

/* A root of which more is wanted than its calls. */
struct dp_subject {
  uint32_t offset; /* of its entry sled */
  uint32_t polling;
  uint64_t resume;       /* of a coroutine: that function's address as the ELF file has it */
  struct dp_word future; /* the address of the state, or of the frame */
  struct dp_expression key;
  struct dp_expression captures[DP_MAX_CAPTURES];
};

/* Followed by a dp_jump for each of the plan's sleds, a dp_origin for each cell of the code, the
 * code, and its fixups, which are as a dp_probe_plan's. Addresses here are as the ELF file has
 * them. */
#define DP_CELL_BYTES 32
struct dp_trampolines {
  uint64_t digest; /* of the code, and of what leads to it */
  uint64_t code_bytes;
  uint32_t fixup_count;
  uint32_t wide_count; /* of the probes that replace several instructions */
};

/* Of several sleds in one trampoline, only one has a site. */
struct dp_jump {
  uint64_t site;
  uint64_t trampoline; /* from the start of the code */
  int16_t pad;         /* from the site; 0 without one */
  uint8_t call;        /* where in the trampoline its hook is called */
  uint8_t pauses;      /* of a wide one: a bit for each byte where a replaced instruction begins */
  uint8_t original[6];
  uint8_t checked; /* how much of that is not padding, which an earlier recording may have used */
  uint8_t head_bytes; /* 0 without a site */
  uint8_t head[4];    /* what comes before the jump's displacement */
};

/* Which of the program's instructions has the stack as a trampoline's has it. */
struct dp_origin {
  uint64_t arrival; /* for a trampoline's first; 0 in its other cells */
  uint64_t first;   /* for those up to `moved` */
  int32_t moved;    /* from the cell's start. From here on they count from `first`, */
  uint32_t last;    /* up to this */
};

struct dp_settings {
  uint64_t linger_ns;
  uint64_t ns_per_tick;      /* fixed point, 32 bits of fraction */
  uint64_t memory_limit;     /* bytes of the file, for all processes together */
  uint64_t timeline_limit;   /* bytes of kept timelines; once more for keep_all */
  uint64_t record_below;     /* an invocation is recorded if a random number is at most this */
  uint64_t most_invocations; /* 0 for no limit */
  uint32_t budget;   /* wall time for each unit of overhead, times DP_FIXED; 0 for no budget */
  uint32_t time_all; /* else only the functions that can afford the clock */
  uint32_t timeline_calls; /* calls in one timeline */
  uint32_t use_counter;    /* ticks are the cycle counter's, else CLOCK_MONOTONIC's */
  uint32_t depth;          /* calls below this depth are hidden */
  uint32_t depth_limit;
  uint32_t path_limit; /* for one recorder */
  uint32_t keep_slowest;
  uint32_t keep_sample;
  uint32_t keep_last;
  uint32_t keep_all;
  uint32_t follow_children;
  uint32_t deepprof_pid;
  uint32_t coverage;      /* each plan is a dp_probe_plan */
  uint32_t timing_budget; /* as `budget`, for timing invocations at the root alone */
  uint32_t long_ticks;    /* the shortest time that can hold a context switch */
  uint32_t capture_count;
  uint32_t follow_threads;
  uint8_t tag[128]; /* unless empty, a glob that an invocation's tag has to match */
};

/* ---- Written by the runtime ---- */

enum dp_fault_kind {
  DP_FAULT_MEMORY,
  DP_FAULT_MEMORY_LIMIT,
  DP_FAULT_PATCH_DENIED,
  DP_FAULT_SLEDS_DIFFER,
  DP_FAULT_NO_STUBS,
  DP_FAULT_NO_ANSWER,
  DP_FAULT_MODULE_LIMIT,
  DP_FAULT_NO_LOADER_HOOK,
  DP_FAULT_NO_WATCHER,
  DP_FAULT_HOOK_SET_ASIDE,
  DP_FAULT_EXCLUDED_UNSEEN,
  DP_FAULT_NO_UNWINDING,
  DP_FAULT_RETURN_UNSEEN,
  DP_FAULT_WORK_UNFOLLOWED,
  DP_FAULT_WORK_LOST,
  DP_FAULT_POLL_UNJOINED,
  DP_FAULT_UNBANDED,
  DP_FAULT_CALL_NOT_SKIPPED,
  DP_FAULT_FOREIGN_THREAD,
  DP_FAULT_SHADOW_STACK,
  DP_FAULT_KINDS
};

struct dp_fault {
  uint32_t count;
  uint32_t error; /* the latest errno, or 0 */
};

enum dp_module_state { DP_MODULE_BLANK, DP_MODULE_ASKED, DP_MODULE_ANSWERED };

/* One ELF file that some process has loaded. The first to load it asks deepprof for its plan. In a
 * process that was attached to, the file's name may lead elsewhere by now: `address` is set, and
 * `device` is a digest of what /proc says is mapped there. */
struct dp_module {
  uint32_t state;
  uint32_t pid;
  uint64_t device;
  uint64_t inode;
  uint64_t size;
  uint64_t modified_ns;
  uint64_t address;
  uint64_t path_at; /* ends with a NUL */
  uint64_t plan_at; /* deepprof's answer; 0 for a file without sleds, until it gets probes */
  uint64_t plan_bytes;
  uint64_t tag_words_address; /* part of the answer: its section from deepprof.h, if it has one */
  uint64_t tag_word_count;
  uint64_t stubs_address; /* of its probes, once they are in */
  uint32_t gaps;          /* times that a process has run it without them */
  uint32_t running;       /* it was loaded before deepprof attached */
};

/* A list is a chain of chunks, newest first. Items follow the chunk's header. */
struct dp_chunk {
  uint64_t older;
  uint32_t count;
  uint32_t capacity;
  uint8_t unused[48];
};

enum dp_node_kind {
  DP_NODE_BLANK, /* not filled in yet */
  DP_NODE_CALL,
  /* Labels. Calls past a limit hang flat under one of these: counted by function, not timed. */
  DP_NODE_HIDDEN,
  DP_NODE_PAST_DEPTH,
  DP_NODE_PAST_PATHS
};

/* One path on one thread. Its calls are `calls`, and those of the blocks that list it. */
struct dp_node {
  uint64_t function; /* index of the module << 32 | offset of the entry sled */
  uint32_t parent;   /* an index; node 0 is the parent of the roots */
  uint32_t scope;    /* the `parent` of its callees: itself, or a label */
  uint32_t extent;
  uint32_t index;
  uint64_t calls;
  uint64_t opened; /* when the call in progress began, if it is timed; else 0 */
  struct dp_node *next_touched;
  struct dp_node *next_in_bucket;
  uint32_t place; /* the low bits of an event's, for a call that was open as the log began */
  uint32_t hash;  /* of its path */

  uint64_t ticks;        /* of the timed calls */
  uint64_t timed_calls;  /* that have ended */
  uint64_t inferred;     /* calls whose end was not seen */
  uint64_t banded_calls; /* how much of the above finished invocations account for */
  uint64_t banded_ticks;
  struct dp_cells **cells; /* by band; shared by DP_PAGE_CELLS neighbours */
  struct root *root;
  uint32_t banded_timed_calls;
  uint8_t kind;
  uint8_t leaving; /* its function's */
  uint8_t timed;   /* 0 if it is hidden */
  uint8_t excluded;
};

struct dp_cell {
  uint64_t calls;
  uint64_t ticks;
  uint64_t timed_calls;
};

/* What the invocations of one band spent in DP_PAGE_CELLS consecutive nodes. */
struct dp_cells {
  uint32_t band;
  uint32_t first_node;
  uint64_t unused;
  struct dp_cell cells[DP_PAGE_CELLS];
};

/* The calls in a stretch of log that has come more than once. Unused places hold 0. */
struct dp_block {
  uint32_t nodes[DP_BLOCK_EVENTS];
};

/* How often DP_PAGE_BLOCKS consecutive blocks came in one band. A band's tree is its cells and
 * these. Those of DP_BANDS came before the band was known, and are added to its cells. */
struct dp_block_counts {
  uint32_t band;
  uint32_t first_block;
  uint64_t counts[DP_PAGE_BLOCKS];
};

/* A log is an array of events, and then a second of the same size, where each timed event has its
 * ticks as `head`. In the first, the `head` of an event is written last, and is 0 until then:
 *
 *   bits 0-2  its kind        3-47  its place: the call's cfa, less 8
 *   48-59     the module      60-   the flags below
 *
 *   kind        detail
 *   EXIT        0, or if named the function's offset
 *   ENTRY       the function's offset; above it, that of the last byte of the instruction that
 * called TAIL        an `enum tail` or the jump's target; above bit 48, a digest of the registers
 *   FAR_ENTRY   the function's offset; above it, how many of the next two kinds follow
 *   STEP        the return address of a call on the way out to the caller, the entry's own first
 *   REGISTERS   what the call site would call now; above bit 48, the digest */
enum dp_event_kind {
  DP_EVENT_EXIT,
  DP_EVENT_ENTRY,
  DP_EVENT_TAIL,
  DP_EVENT_FAR_ENTRY,
  DP_EVENT_STEP,
  DP_EVENT_REGISTERS
};
#define DP_EVENT_KIND_MASK 7
#define DP_EVENT_MODULE_SHIFT 48
#define DP_EVENT_EXCLUDED_BIT 61
#define DP_EVENT_NAMED_BIT 62
#define DP_EVENT_TIMED_BIT 63

struct dp_event {
  uint64_t head;
  uint64_t detail;
};

/* That of DP_BANDS has, in its first bucket, the invocations that were only counted. */
struct dp_band {
  uint32_t root; /* a node */
  uint16_t band;
  uint16_t of_work; /* that was handed over, which is no invocation */
  uint64_t min_ns;
  uint64_t max_ns;
  uint64_t buckets[DP_BAND_BUCKETS];
  uint64_t stands_for[DP_BAND_BUCKETS]; /* those that were only counted just before these */
};

/* A timeline is an array of these, in the order the calls ended. */
struct dp_call {
  uint64_t opened;
  uint64_t ticks;
  uint64_t node;
};

enum dp_note_kind { DP_NOTE_CUSTOM, DP_NOTE_TYPED, DP_NOTE_ARGUMENT };

/* Something that the program itself said in an invocation. */
struct dp_note {
  uint64_t when;
  uint64_t value; /* a type, or an argument */
  uint64_t size;  /* of the whole payload */
  uint32_t node;
  uint32_t kind;
  uint8_t payload[DP_PAYLOAD_BYTES];
};

enum dp_value_state { DP_VALUE_NONE, DP_VALUE_READ, DP_VALUE_CUT, DP_VALUE_UNREADABLE };

/* What a dp_expression came to. */
struct dp_value {
  uint64_t state;
  uint64_t number; /* of a text, how many bytes are here */
  uint8_t text[DP_PAYLOAD_BYTES];
};

/* In the tables of these two, a place is claimed by its hash, which is never 0. */
struct dp_key {
  uint64_t hash;
  uint64_t function;
  struct dp_value value;
};

/* A call on a path that has handed work to another thread. */
struct dp_link {
  uint64_t hash;
  uint64_t function;
  uint64_t caller; /* a place plus 1; 0 for a root */
};

/* The last is for a part of an invocation, on any thread. It stays while that one's timeline does.
 */
enum dp_keep {
  DP_KEEP_SLOWEST,
  DP_KEEP_SAMPLE,
  DP_KEEP_LAST,
  DP_KEEP_ALL,
  DP_KEEP_PART,
  DP_KEEP_KINDS
};

struct dp_timeline {
  uint64_t serial; /* of the invocation on its recorder; 0 while this record is being rewritten */
  uint64_t rank;   /* the highest are kept: the duration, a random number or the start */
  uint64_t opened;
  uint64_t ticks;
  uint64_t shortest; /* calls of fewer ticks were left out to make room */
  uint64_t calls_at;
  struct dp_call *calls;
  uint32_t call_count;
  uint32_t capacity;
  uint32_t root; /* a node */
  uint32_t tid;
  uint32_t keep;
  uint32_t cpu; /* where it ended, or UINT32_MAX */
  uint8_t thread_name[16];
  uint8_t tag[DP_TAG_BYTES];
  uint64_t notes_at;
  struct dp_note *notes;
  uint32_t note_count;
  uint32_t note_capacity;
  uint64_t notes_dropped;
  uint64_t request;  /* a number that an invocation shares with its parts, or 0 */
  uint64_t function; /* whose subject the captures follow */
  uint64_t captures_at;
  struct dp_value *captures;
};

enum dp_span_kind {
  DP_SPAN_PAUSE,      /* by the time `opened`, the invocation had paused for `ticks` in all */
  DP_SPAN_CALL,       /* long enough, apart from the spans inside it, to hold a switch */
  DP_SPAN_INVOCATION, /* the root's call, which follows the invocation's other spans */
};

/* What deepprof needs to place the kernel's context switches in a band and a call. */
struct dp_span {
  uint64_t opened;
  uint64_t ticks;
  uint32_t node;
  uint32_t tid;
  uint16_t kind;
  uint16_t band;
  uint32_t kept; /* whether its timeline was */
  uint64_t root; /* of an invocation: its node's `function` */
};

/* A ring, followed by its spans. Span number n is at n % capacity. */
struct dp_spans {
  uint64_t capacity;
  uint64_t written;
};

/* What one thread at a time records into. It passes to a new thread when its own has ended. */
struct dp_recorder {
  uint64_t older;
  uint64_t newest_nodes;
  uint64_t newest_cells;
  uint64_t newest_joined_cells; /* of polls, which any thread may add to */
  uint64_t newest_bands;
  uint64_t newest_timelines;
  uint64_t newest_blocks;
  uint64_t newest_block_counts;
  /* What is in the log has yet to be counted, unless a fold was cut short: then the calls in the
   * tree, less `counted`, say how many of its entries have been. */
  uint64_t log_at;
  uint64_t log_events; /* its size */
  uint64_t counted;    /* the calls before the log */
  uint64_t top;        /* the node that was innermost as it began */
  uint64_t top_tail;   /* and how that call had left, as in a TAIL event */
  uint64_t careful;    /* events that took the careful path, for another reason than a full log */
  uint64_t paused;     /* ticks that the invocation in progress has spent on our own chores */
  uint64_t threads;    /* how many have used it */
  uint64_t
      interrupted;    /* invocations that were suspended on a fiber, and so are in no band's tree */
  uint64_t not_kept;  /* timelines that there was no room for */
  uint64_t guessed;   /* calls whose parent was in doubt */
  uint64_t cut_short; /* invocations timed only to their last event */
  uint64_t tid;
  uint64_t began;      /* when the invocation in progress did, or 0 */
  uint64_t spans_at;   /* a dp_spans; a larger one takes over its unread spans */
  uint64_t spans_read; /* written by deepprof */
  uint64_t spans_lost; /* long invocations that there was no room for */
};

/* Heads each piece of the file that a process has taken. */
struct dp_slab {
  uint64_t older;
  uint64_t at;
  uint64_t bytes;
  uint64_t used;
  struct dp_slab *older_here;
  struct dp_slab *original; /* of a private copy */
  uint8_t unused[16];
};

/* Where a process has a module, for unwinding its samples. A later one takes the place of any that
 * it overlaps. */
struct dp_load {
  uint64_t start;
  uint64_t code_end; /* another may lie between that and its data */
  uint64_t bias;
  uint64_t stubs; /* or 0, as is the next */
  uint64_t trampolines;
  uint64_t module; /* DP_MAX_MODULES for what is no file, such as the vDSO */
};

struct dp_process {
  uint64_t older;
  uint64_t forked_from; /* a process whose loads it has too, or 0 */
  uint64_t newest_loads;
  uint64_t newest_slab;
  uint64_t newest_recorder;
  uint64_t started; /* ticks */
  uint64_t stopped; /* when the runtime gave up, or 0 */
  uint64_t switchings;
  uint64_t runtime_base; /* where the runtime is loaded */
  struct future *futures;
  uint32_t pid;
  uint32_t parent_pid;
  uint32_t executable; /* a module, or DP_MAX_MODULES */
  uint32_t has_roots;
};

/* In ticks. See tree/budget.h. */
struct dp_budget {
  uint64_t spent;
  uint64_t paid_at;
  uint64_t switching; /* what switching the sleds off last took */
  uint64_t resting;
  uint64_t times_all; /* no invocation is only counted: there are fibers, or UNDER needs frames */
  uint64_t plain_children; /* that began without a record; number n is at n % DP_PLAIN_CHILDREN */
  uint64_t next_child_at;  /* when another of many forked children may get a record of its own */
};

/* A root's invocations in the children that have none. */
struct dp_root_count {
  uint64_t function; /* plus 1; 0 in a free place */
  uint64_t count;
  uint64_t stood_for; /* as many of them as timed invocations do */
};

struct dp_header {
  uint32_t version;
  uint32_t doorbell; /* a futex, rung after a module is asked for or a watcher starts */
  /* A robust pthread mutex that deepprof holds. The kernel marks its first word if deepprof dies.
   */
  uint32_t owner[14];
  struct dp_settings settings;
  uint64_t wants_spans; /* deepprof is reading context switches */
  uint64_t closing;     /* deepprof wants no more invocations to begin */
  uint64_t points_at;   /* a dp_points, from before the first plan or change that needs it */
  uint64_t clock_pair;  /* what the runtime found two readings of the clock to take: ticks times
                           DP_FIXED */
  uint64_t pulse;       /* grows while deepprof is running and serves plans; 0 before that */

  struct dp_budget budget;
  uint64_t arena_bytes;
  uint64_t arena_used;
  uint64_t arena_freed;
  uint64_t timeline_bytes[2]; /* against timeline_limit; the second is keep_all's */
  uint64_t newest_process;
  uint64_t admitted; /* invocations, counted only against most_invocations */
  uint32_t forks_begun;
  uint32_t forks_arrived;
  uint32_t module_count;
  uint32_t children_traced; /* grows as a forked child first enters a root */
  uint32_t watchers;        /* about how many processes have their sleds on */
  uint32_t plain_child_pids[DP_PLAIN_CHILDREN];
  struct dp_root_count root_counts[DP_ROOT_COUNTS];
  struct dp_fault faults[DP_FAULT_KINDS];
  struct dp_module modules[DP_MAX_MODULES];
  uint64_t key_count;
  uint64_t requests_made;
  uint64_t futures_unfinished;
  struct dp_key keys[DP_KEY_PLACES];
  struct dp_link links[DP_LINK_PLACES];
  uint64_t requests[DP_REQUEST_PLACES]; /* see tree/requests.h */
};

/* ---- Points ---- */

/* A scope does nothing but mark its function for the points that fire only under it. */
enum dp_handler {
  DP_HANDLER_LOG,
  DP_HANDLER_SLEEP,
  DP_HANDLER_PROFILE,
  DP_HANDLER_DESCENDANTS,
  DP_HANDLER_SCOPE,
  DP_HANDLER_RETURN
};

/* Bits: the outcomes of a comparison for which a condition holds. */
enum dp_order { DP_LESS = 1, DP_EQUAL = 2, DP_GREATER = 4 };

enum dp_result { DP_RESULT_NONE, DP_RESULT_GENERAL, DP_RESULT_FLOAT };

/* What few points have. */
struct dp_rule {
  uint64_t matched; /* the runtime's: calls that have met the condition */
  uint64_t every;
  uint64_t result;
  int32_t error; /* for errno, unless it is negative */
  uint8_t result_in;
  uint8_t orders;
  uint8_t compares_floats;
  uint8_t decides_at_exit; /* else at the entry, also for the handler at the exit */
  struct dp_expression condition;
  struct dp_value literal;
  struct dp_expression shown[DP_MAX_SHOWN];
};

/* Once a sled can lead to it, deepprof changes only `next` and `live`. Its place is never used
 * again. */
struct dp_point {
  uint64_t dropped;     /* these three are the runtime's */
  uint64_t recent;      /* its hits since the ring was last read */
  uint64_t recent_read; /* the ring's `read` then */
  uint64_t least_ns;
  uint64_t most_ns;
  uint16_t next;  /* of the same function, or 0 */
  uint16_t scope; /* a number that it shares with its scopes, or 0 */
  uint16_t rule;  /* or 0 */
  uint8_t handler;
  uint8_t at_exit;
  uint8_t live;
  uint8_t has_query;
  uint8_t query[DP_TAG_BYTES];
};

/* To a sled in a plan. The runtime makes it, as the only patcher. */
struct dp_change {
  uint32_t module;
  uint32_t sled;
  uint16_t role;
  uint16_t ordinal;
};

struct dp_hit {
  uint64_t serial; /* its number plus 1, once it is whole */
  uint64_t ticks;
  uint64_t cfa;
  uint64_t missed; /* grows whenever this thread may have passed the point without a hit */
  uint32_t pid;
  uint32_t tid;
  uint32_t cpu;
  uint16_t point;
  uint8_t at_exit;
  uint8_t frame_count;
  uint8_t thread_name[16];
  uint8_t tag[DP_TAG_BYTES];
  uint64_t frames[DP_HIT_FRAMES]; /* index of the module << 48 | address in its ELF file */
};

struct dp_points {
  uint64_t claimed; /* hits; number n is at n % DP_MAX_HITS */
  uint64_t dropped;
  uint64_t read; /* written by deepprof, as is all below but `hits` */
  uint64_t change_count;
  struct dp_change changes[DP_MAX_CHANGES]; /* by module */
  struct dp_point points[DP_MAX_POINTS];
  struct dp_hit hits[DP_MAX_HITS];
  struct dp_rule rules[DP_MAX_RULES];
  struct dp_value shown[DP_MAX_HITS][DP_MAX_SHOWN]; /* by each hit whose rule has any */
};

/* ---- Coverage ---- */

/* A page of counters is followed by the other shards of the same functions. In the first shard, one
 * bit says that some process's code was not as the file has it, and so got no probe. */
#define DP_SHARD_BITS 5
#define DP_MISSED_BIT 63

/* The stubs begin with the addresses of these, which the runtime fills in. */
enum dp_probe_hook { DP_HOOK_FIRST_HIT, DP_HOOK_COUNT, DP_PROBE_HOOKS };

/* The runtime turns the first three fields of its own copy into addresses. */
struct dp_probe {
  uint64_t site;       /* as the ELF file has it */
  uint64_t stub;       /* from the start of the stubs */
  uint64_t counter;    /* from the start of the counters */
  uint8_t original[6]; /* what the jump replaces */
  uint8_t checked;     /* how much of that is known: an earlier recording changes a sled's body */
  uint8_t needs_stop;  /* a thread could be among those bytes, if the module is `running` */
};

/* Followed by whole pages of stubs, the probes, and the fixups: 32-bit offsets in the stubs of the
 * displacements that lead into the module, made as if the stubs lay at its address 0. */
struct dp_probe_plan {
  uint64_t digest; /* of all that follows */
  uint64_t counters_at;
  uint64_t counter_bytes;
  uint64_t code_bytes;
  uint32_t probe_count;
  uint32_t fixup_count;
};

/* ---- Attaching ---- */

enum dp_request {
  DP_REQUEST_OPEN,    /* make an empty file for the shared memory; the result is its descriptor */
  DP_REQUEST_START,   /* deepprof has filled in its header */
  DP_REQUEST_REPATCH, /* make the changes that the dp_points lists */
  DP_REQUEST_STOP,    /* switch the sleds off, and let go of the memory */
  DP_REQUEST_CONNECT, /* in place of OPEN: connect to deepprof's socket */
  DP_REQUEST_RECEIVE, /* and take the shared memory that it has sent there */
  DP_REQUEST_FOLLOW,  /* all probes are in: record the children that are forked from now on */
};

/* A second, small file. It is descriptor DP_CONTROL_DESCRIPTOR of the thread that serves it, which
 * has descriptors of its own. Whoever holds its flock may write to it. */
#define DP_CONTROL_DESCRIPTOR 201
struct dp_control {
  uint32_t version;
  uint32_t asked;    /* a futex: the number of the latest request */
  uint32_t answered; /* a futex: the number of the latest that was carried out */
  uint32_t request;
  int32_t result; /* or a negative errno */
  uint32_t controller_pid;
  uint32_t dormant;        /* the thread stays between recordings */
  uint8_t socket_name[20]; /* an abstract one, without its leading NUL */
  uint64_t process_at;     /* its dp_process, once it has started */
  uint32_t gave_up;        /* the thread has ended, since it could not shed its privileges */
};

/* Heads the code that deepprof copies into a process to load the runtime. See bootstrap.S. */
#define DP_LIBRARY_DESCRIPTOR 200
struct dp_bootstrap {
  uint64_t pthread_create;
  uint64_t dlopen;
  uint64_t dlsym;
  uint64_t dlerror;
  uint64_t errno_location;
  uint64_t serve; /* deepprof_serve, if the runtime is loaded already */
  uint32_t has_xsave;
  uint32_t entry;       /* an offset from here, as is the next */
  uint32_t way_back;    /* where a thread that is stuck in pthread_create can be sent */
  uint32_t frame_bytes; /* from the stack pointer at `entry` down to the frame pointer there */
};

/* ---- The runtime's exports, which deepprof calls in its own process ---- */

uint64_t deepprof_counter(void);

/* How to step out of an instruction, by the unwind information. */
enum dp_step_base { DP_STEP_UNKNOWN, DP_STEP_STACK_POINTER, DP_STEP_FRAME_POINTER, DP_STEP_SIGNAL };
struct dp_step {
  int64_t base;
  int64_t cfa;           /* from the base */
  int64_t frame_pointer; /* from the cfa to where it is saved, or 0 */
  int64_t returns_to;    /* the same; 0 if it is in the link register */
  uint64_t function;     /* where that starts, or 0 */
};

/* `table` is a copy of a file's .eh_frame_hdr, and `pc` an address as if the file lay there. With
 * no table, `pc` is an offset in a module's stubs; past them, the step's `function` is 0. */
struct dp_step deepprof_step(const uint8_t *table, uint64_t pc);

/* Adds ticks of overhead to the budget's debt. */
void deepprof_charge(struct dp_header *header, uint64_t ticks, uint64_t now);

/* Keeps the header's `pulse` going until *stop, a futex, is set. */
void deepprof_pulse(struct dp_header *header, uint32_t *stop);

/* Takes whole pages of the file. Returns their offset, or 0 past the memory limit. */
uint64_t deepprof_reserve(struct dp_header *header, uint64_t bytes);
