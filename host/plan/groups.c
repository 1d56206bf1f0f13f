#include "host/plan/groups.h"

#include "host/base/error.h"

static bool follows_hosts(const embq_plan_options *options, int32_t size) {
  const int32_t host = options->gpus_per_host;
  return host == 0 || size == options->ranks || size % host == 0 || host % size == 0;
}

embq_status embq_check_group_ranks(const embq_plan_options *options) {
  const int32_t size = options->group_ranks;
  if (size < 0 || (size > 0 && options->ranks % size != 0))
    return EMBQ_FAIL_ARGUMENT("%d ranks cannot be cut into groups of %d", options->ranks, size);
  if (size > 0 && !follows_hosts(options, size))
    return EMBQ_FAIL_ARGUMENT("groups of %d ranks would straddle hosts of %d GPUs", size,
                              options->gpus_per_host);
  return EMBQ_OK;
}

static bool is_possible(const embq_plan_options *options, int32_t size) {
  return options->ranks % size == 0 && follows_hosts(options, size);
}

/* A size gives way to the next power of two, if that is possible too. Such groups follow any usual
 * host and switch, and a job keeps its plan as it grows. */
static bool is_worth_trying(const embq_plan_options *options, int32_t size) {
  int32_t power = 1;
  while (power < size)
    power *= 2;
  return is_possible(options, size) && (power == size || !is_possible(options, power));
}

/* Groups of one rank only replicate, which groups of any size can. */
int32_t embq_next_group_size(const embq_plan_options *options, int32_t size) {
  if (options->group_ranks)
    return size < options->group_ranks ? options->group_ranks : 0;
  while (++size <= options->ranks)
    if (size == options->ranks || (size > 1 && is_worth_trying(options, size)))
      return size;
  return 0;
}
