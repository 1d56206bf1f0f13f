#include "perf/bench/measure.h"

#include "host/base/clock.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "perf/bench/gpu.h"
#include "perf/bench/step_workload.h"

#include <math.h>

static const double SAMPLE_SECONDS = 0.01;

enum {
  MOST_CALLS = 1 << 20,
  MOST_COLD_CALLS = 20, /* emptying L2 takes far longer than a small call */
  CHECKED_BYTES = 192 << 10,
  CHECKED_SAMPLES = 5
};

typedef struct measuring {
  const perf_workload *workload;
  perf_trial trial;
  perf_timing *timing;
} measuring;

static embq_status agree(const measuring *job, embq_status status) {
  const embq_status agreed = embq_communicator_agree(job->trial.rig->communicator, status);
  return status != EMBQ_OK ? status : agreed;
}

static embq_status take_step(measuring *job, perf_step *step) {
  return step ? step(&job->trial) : EMBQ_OK;
}

static embq_status time_stretch(measuring *job, int side, int64_t calls, double *seconds) {
  perf_gpu *gpu = job->trial.rig->gpu;
  perf_step *step = side == PERF_LIMIT ? job->workload->run_limit : job->workload->run;
  if (job->trial.timed.l2 == PERF_L2_COLD)
    EMBQ_TRY(perf_gpu_empty_l2(gpu));
  if (gpu)
    EMBQ_TRY(perf_gpu_start(gpu));
  const double start = embq_seconds();
  for (int64_t call = 0; call < calls; call++)
    EMBQ_TRY(step(&job->trial));
  *seconds = embq_seconds() - start;
  if (gpu)
    EMBQ_TRY(perf_gpu_stop(gpu));
  EMBQ_TRY(take_step(job, job->workload->wait)); /* unlike an event, it gives up on a lost rank */
  return gpu ? perf_gpu_elapsed(gpu, seconds) : EMBQ_OK;
}

/* The ranks' agreeing at its end also starts their next one together. */
static embq_status time_calls(measuring *job, int side, int64_t calls, double *seconds) {
  const int64_t stretch = job->trial.timed.l2 == PERF_L2_COLD ? 1 : calls;
  embq_status status = EMBQ_OK;
  *seconds = 0;
  for (int64_t done = 0; done < calls && status == EMBQ_OK; done += stretch) {
    double taken = 0;
    status = time_stretch(job, side, stretch, &taken);
    *seconds += taken;
  }
  return agree(job, status);
}

/* Rank 0 decides, since all must make as many collective calls. */
static embq_status count_calls(measuring *job, int side) {
  const int64_t most = job->trial.timed.l2 == PERF_L2_COLD ? MOST_COLD_CALLS : MOST_CALLS;
  for (int64_t calls = 1;; calls = embq_min(4 * calls, most)) {
    double seconds;
    EMBQ_TRY(time_calls(job, side, calls, &seconds));
    EMBQ_TRY(embq_communicator_broadcast(job->trial.rig->communicator, &seconds, sizeof seconds));
    if (seconds >= SAMPLE_SECONDS / 5 || calls == most) {
      job->timing->calls[side] =
          (int64_t)fmin((double)most, ceil((double)calls * SAMPLE_SECONDS / fmax(seconds, 1e-9)));
      return EMBQ_OK;
    }
  }
}

static embq_status take_samples(measuring *job, int64_t samples) {
  perf_timing *timing = job->timing;
  for (int64_t sample = 0; sample < samples; sample++, timing->sample_count++) {
    for (int side = 0; side < PERF_SIDES; side++) {
      double seconds;
      if (timing->calls[side] == 0)
        EMBQ_TRY(count_calls(job, side));
      /* Untimed calls bring back what the other side has pushed out of the caches. */
      if (timing->calls[side] > 1)
        EMBQ_TRY(time_calls(job, side, embq_ceil_div(timing->calls[side], 8), &seconds));
      EMBQ_TRY(time_calls(job, side, timing->calls[side], &seconds));
      timing->samples_ns[side][timing->sample_count] = 1e9 * seconds / (double)timing->calls[side];
    }
  }
  return EMBQ_OK;
}

static embq_status run_trial(measuring *job, int64_t samples) {
  const perf_workload *workload = job->workload;
  perf_trial *trial = &job->trial;
  trial->state = perf_arena_array(&trial->arena, 1, workload->state_bytes);
  EMBQ_TRY(agree(job, trial->state ? workload->set_up(trial) : EMBQ_ERROR_MEMORY));
  EMBQ_TRY(agree(job, take_step(job, workload->connect)));
  double seconds;
  EMBQ_TRY(time_calls(job, PERF_OPERATION, 1, &seconds));
  if (!job->timing->limit_name)
    EMBQ_TRY(agree(job, workload->check(trial)));
  job->timing->limit_name = workload->limit_name;
  job->timing->rows = trial->rows;
  job->timing->hit_rate = trial->hit_rate;
  job->timing->limit_bytes = trial->limit_bytes;
  EMBQ_TRY(time_calls(job, PERF_LIMIT, 1, &seconds));
  return trial->rig->only_checks ? EMBQ_OK : take_samples(job, samples);
}

embq_status perf_measure(const perf_rig *rig, const perf_case *timed, int64_t samples,
                         perf_timing *timing) {
  static const perf_workload *const workloads[] = {
      [PERF_LOOKUP] = &perf_lookup,         [PERF_QUANTIZE] = &perf_quantize,
      [PERF_PREPACK] = &perf_prepack,       [PERF_LOAD] = &perf_load,
      [PERF_HOT_LOOKUP] = &perf_hot_lookup, [PERF_STEP] = &perf_training_step};
  measuring job = {workloads[timed->operation], {.rig = rig, .timed = *timed}, timing};
  if (rig->only_checks) {
    job.trial.timed.bytes = embq_min(timed->bytes, CHECKED_BYTES);
    job.trial.timed.samples = embq_min(timed->samples, CHECKED_SAMPLES);
    job.trial.timed.rank_memory_bytes = 0;
  }
  const embq_status status = run_trial(&job, samples);
  const embq_saved_error error = embq_save_error();
  if (job.trial.state && job.workload->tear_down)
    job.workload->tear_down(&job.trial);
  perf_arena_free(&job.trial.arena);
  embq_restore_error(&error);
  EMBQ_TRY_AS(status, "%s", timed->name);
  return EMBQ_OK;
}
