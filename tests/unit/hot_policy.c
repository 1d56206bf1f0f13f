/* The hit rates of hot rows, on made-up traces. */
#include "tests/support/hot.h"

#include <math.h>

enum { ROWS = 1 << 16, IDS = 1 << 21, DIM = 8, DRIFT_IDS = 1 << 16, REFRESH_IDS = 1 << 14 };

/* After every DRIFT_IDS, that share of the ranks swap their rows with others. */
static numbers draw_trace(double skew, double drift) {
  embq_random random = {1};
  double *sums = temporary(ROWS * 8L);
  int64_t *row_of_rank = (int64_t *)counting(0, ROWS).at;
  for (int rank = 0; rank < ROWS; rank++)
    sums[rank] = (rank ? sums[rank - 1] : 0) + pow(rank + 1, -skew);
  int64_t *ids = temporary(IDS * 8L);
  for (int index = 0; index < IDS; index++) {
    const int swaps = index == 0 ? 2 * ROWS : index % DRIFT_IDS ? 0 : (int)(drift * ROWS / 2);
    for (int swap = 0; swap < swaps; swap++) {
      int64_t *one = &row_of_rank[embq_random_below(&random, ROWS)];
      int64_t *other = &row_of_rank[embq_random_below(&random, ROWS)];
      const int64_t kept = *one;
      *one = *other;
      *other = kept;
    }
    const double drawn = sums[ROWS - 1] * ldexp((double)embq_random_below(&random, 1L << 50), -50);
    int rank = 0;
    for (int step = ROWS / 2; step > 0; step /= 2)
      rank += sums[rank + step - 1] < drawn ? step : 0;
    ids[index] = row_of_rank[rank];
  }
  return (numbers){ids, IDS};
}

static embq_status replay(numbers trace, int64_t hot_bytes, embq_trace_result *result) {
  const embq_view rows = host_list(trace);
  const embq_trace_options options = {sizeof options,   ROWS,      DIM,
                                      EMBQ_FORMAT_FP32, hot_bytes, REFRESH_IDS};
  *result = (embq_trace_result){.struct_size = sizeof *result};
  return embq_replay_trace(&rows, &options, result);
}

static embq_trace_result replayed(numbers trace, int percent) {
  embq_trace_result result;
  OK(replay(trace, bytes_of_sets(EMBQ_FORMAT_FP32, DIM, ROWS * percent / 800), &result));
  cr_assert(result.fill_rate <= 0.015, "%s: %g", what_is_tried(), result.fill_rate);
  return result;
}

/* Of the second half, with any row in any slot, and each id seen at once. */
static double hit_rate_of_lru(numbers trace, int64_t slots) {
  int32_t *last_use = temporary(ROWS * 4L); /* counting from 1; 0 if it is not cached */
  int64_t hits = 0;
  for (int32_t now = 1, oldest = 1, cached = 0; now <= trace.count; now++) {
    int32_t *own = &last_use[trace.at[now - 1]];
    hits += *own && now > trace.count / 2;
    cached += !*own;
    *own = now;
    for (; cached > slots; oldest++) {
      int32_t *other = &last_use[trace.at[oldest - 1]];
      cached -= *other == oldest;
      *other *= *other != oldest;
    }
  }
  return 2.0 * (double)hits / (double)trace.count;
}

/* With no drift, the best rows are those of the first ranks. */
static double best_hit_rate(double skew, int64_t slots) {
  double hot = 0;
  double all = 0;
  for (int rank = 0; rank < ROWS; rank++) {
    all += pow(rank + 1, -skew);
    hot = rank < slots ? all : hot;
  }
  return hot / all;
}

static void try_skew(double skew) {
  const numbers steady = draw_trace(skew, 0);
  const numbers drifting = draw_trace(skew, 0.02);
  const int percents[] = {1, 5, 10};
  for (int index = 0; index < EMBQ_COUNT_OF(percents); index++) {
    trying("%d%% hot", percents[index]);
    const embq_trace_result still = replayed(steady, percents[index]);
    const double best = best_hit_rate(skew, still.slots);
    cr_expect(still.hit_rate >= best - 0.02 && still.hit_rate < still.fixed_hit_rate,
              "%s: %g against %g", what_is_tried(), still.hit_rate, best);
    cr_expect(fabs(still.fixed_hit_rate - best) < 0.005);
    const double moving = replayed(drifting, percents[index]).hit_rate;
    const double lru = hit_rate_of_lru(drifting, still.slots);
    cr_expect(moving >= lru && lru > best - 0.15, "%s: %g against %g", what_is_tried(), moving,
              lru);
  }
}

Test(hot_policy, is_near_the_best_fixed_rows_and_above_lru_at_zipf_0_8) {
  try_skew(0.8);
}

Test(hot_policy, is_near_the_best_fixed_rows_and_above_lru_at_zipf_1_05) {
  try_skew(1.05);
}

Test(hot_policy, is_near_the_best_fixed_rows_and_above_lru_at_zipf_1_2) {
  try_skew(1.2);
}

Test(hot_policy, a_table_that_fits_always_hits_and_a_bad_trace_is_named) {
  embq_trace_result result;
  OK(replay(NUMBERS(1, 2), 1 << 30, &result));
  cr_assert(result.hit_rate == 1 && result.slots == ROWS);
  REFUSED(replay(NUMBERS(1), 9999, &result), "not 1");
  REFUSED(replay(NUMBERS(1, 2), 9, &result), "too few");
  FAILS(replay(NUMBERS(1, ROWS), 9999, &result), EMBQ_ERROR_INDEX, "rows[1]");
}

Test(hot_policy, small_tables_get_all_that_they_need_and_the_rest_equal_shares) {
  int64_t shares[4];
  OK(embq_divide_hot_bytes(1000, (int64_t[]){5000, 100, 900, 250}, 4, shares));
  SAME_BYTES(shares, ((int64_t[]){325, 100, 325, 250}), sizeof shares);
  REFUSED(embq_divide_hot_bytes(1000, (int64_t[]){5, 0}, 2, shares), "sizes[1] is 0");
  REFUSED(embq_divide_hot_bytes(1, (int64_t[]){5, 5}, 2, shares), "among 2 tables");
}
