#include "perf/bench/record.h"

#include "perf/commit.h"
#include "perf/results/results.h"

#include <math.h>
#include <time.h>

static json_t *list_ranks(const perf_machine *machines, int32_t ranks) {
  json_t *list = json_array();
  for (int32_t rank = 0; rank < ranks; rank++) {
    const perf_machine *own = &machines[rank];
    list = embq_json_append(list, json_pack("{s:i, s:s, s:s, s:s, s:s}", "rank", rank, "host",
                                            own->host, "device", own->device.text, "hardware",
                                            own->hardware, "driver", own->driver));
  }
  return list;
}

json_t *perf_record_run(const perf_rig *rig, const perf_machine *machines) {
  char date[32] = "";
  struct tm parts;
  if (gmtime_r(&(time_t){time(NULL)}, &parts))
    (void)strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &parts);
  json_t *run = json_pack(
      "{s:s, s:i, s:s, s:s, s:s, s:I, s:b, s:s, s:s, s:s, s:s, s:s, s:i}", "format",
      PERF_RESULTS_FORMAT, "version", PERF_RESULTS_VERSION, "embq", embq_version(), "commit",
      PERF_COMMIT, "date", date, "seed", (json_int_t)rig->seed, "timed", !rig->only_checks, "host",
      machines->host, "system", machines->system, "device", machines->device.text, "hardware",
      machines->hardware, "driver", machines->driver, "threads", embq_get_num_threads());
  return rig->ranks > 1 ? embq_json_put(run, "ranks", list_ranks(machines, rig->ranks)) : run;
}

/* For each sample, the slowest of `ranks` ranks whose samples lie `stride` apart. */
static json_t *list_slowest(const double *samples_ns, int64_t count, int32_t ranks,
                            int64_t stride) {
  json_t *list = json_array();
  for (int64_t sample = 0; sample < count; sample++) {
    double slowest = 1;
    for (int32_t rank = 0; rank < ranks; rank++)
      slowest = fmax(slowest, samples_ns[rank * stride + sample]);
    list = embq_json_append(list, json_real(round(4 * slowest) / 4)); /* it prints short */
  }
  return list;
}

json_t *perf_record_case(const perf_case *timed, const perf_timing *timing,
                         const double *samples_ns, int64_t room, int32_t ranks) {
  const int64_t count = timing->sample_count;
  const int64_t stride = PERF_SIDES * room;
  json_t *entry = json_pack(
      "{s:s, s:I, s:I, s:o, s:{s:s, s:o}}", "name", timed->name, "rows", (json_int_t)timing->rows,
      "calls", (json_int_t)timing->calls[PERF_OPERATION], "samples_ns",
      list_slowest(samples_ns, count, ranks, stride), "limit", "name", timing->limit_name,
      "samples_ns", list_slowest(samples_ns + room, count, ranks, stride));
  if (timing->limit_bytes)
    entry = embq_json_put(entry, "limit_bytes", json_integer(timing->limit_bytes));
  if (timed->hot_percent)
    entry = embq_json_put(entry, "hit_rate", json_real(timing->hit_rate));
  if (timed->is_sharded)
    entry = embq_json_put(entry, "sharded", json_true());
  if (ranks == 1)
    return entry;
  json_t *by_rank = json_array();
  for (int32_t rank = 0; rank < ranks; rank++)
    by_rank = embq_json_append(by_rank, list_slowest(samples_ns + rank * stride, count, 1, 0));
  return embq_json_put(entry, "rank_samples_ns", by_rank);
}
