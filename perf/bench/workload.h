/* A workload: how one kind of case is set up, checked and run, and the limit that it is held to. */
#ifndef EMBQ_PERF_WORKLOAD_H
#define EMBQ_PERF_WORKLOAD_H

#include "perf/bench/arena.h"
#include "perf/bench/case.h"

/* Where one rank runs its cases. */
typedef struct perf_rig {
  embq_device device;
  void *stream;
  embq_communicator *communicator; /* of one rank, if the process is alone */
  int32_t rank;
  int32_t ranks;
  uint64_t seed;
  bool only_checks;
  const char *scratch; /* may be NULL */
  const struct perf_user *user;
  struct perf_gpu *gpu; /* NULL on the CPU */
} perf_rig;

/* One setting-up of a case. */
typedef struct perf_trial {
  const perf_rig *rig;
  perf_case timed;
  perf_arena arena;
  void *state;
  int64_t rows;        /* that one call works on */
  int64_t limit_bytes; /* that the limit reads, if the case's name leaves that open */
  double hit_rate;     /* of hot rows */
} perf_trial;

typedef embq_status perf_step(perf_trial *trial);

/* Ranks agree after each step. Only `connect`, `run` and `wait` may be collective. */
typedef struct perf_workload {
  const char *limit_name;
  size_t state_bytes; /* the state starts zeroed */
  perf_step *set_up;
  perf_step *connect; /* this, `wait` and `tear_down` may be NULL */
  perf_step *run;
  perf_step *wait;
  perf_step *check; /* of what the first run gave */
  perf_step *run_limit;
  void (*tear_down)(perf_trial *trial);
} perf_workload;

extern const perf_workload perf_lookup, perf_quantize, perf_prepack, perf_load, perf_hot_lookup;

#endif
