/* Running out of memory while making tables with hot rows, and while sizing them. */
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/hot.h"

enum { DIM = 4, HOT_BYTES = 2000 };

static embq_status load_and_look_up(const embq_checkpoint *checkpoint) {
  embq_table *table;
  embq_lookup *lookup = NULL;
  embq_status status =
      embq_table_load(&table, checkpoint, "w", LOADING(.device = target, .hot_bytes = HOT_BYTES));
  if (status == EMBQ_OK)
    status =
        embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL);
  if (status == EMBQ_OK)
    status = set_hot(table, NUMBERS(1, 2));
  if (status == EMBQ_OK)
    status = embq_table_refresh(table);
  int64_t hot[ROWS_FOR_HOT];
  const embq_view listed = embq_vector(hot, EMBQ_DTYPE_I64, ROWS_FOR_HOT, embq_cpu());
  if (status == EMBQ_OK)
    status = embq_table_export_hot(table, &listed, &(int64_t){0});
  if (status == EMBQ_OK)
    status = embq_table_get_hot_info(table, &(embq_hot_info){.struct_size = sizeof(embq_hot_info)});
  if (status == EMBQ_OK)
    status = embq_table_load_into(table, checkpoint, "w", NULL);
  embq_lookup_free(lookup);
  embq_table_free(table);
  return status;
}

GPU_CASE(making_hot_rows) {
  enter_scratch_folder();
  const test_table source =
      owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_FP32, ROWS_FOR_HOT, DIM));
  OK(save_tables("c", TABLES({"w", source.handle}), NULL));
  const embq_checkpoint *checkpoint = opened("c");
  OK(load_and_look_up(checkpoint));
  STARVE(load_and_look_up(checkpoint), {}, {});
}

Test(cpu, replaying_a_trace_and_planning_hot_rows) {
  const embq_view rows = host_list(counting(0, 100));
  const embq_trace_options options = {sizeof options, 9999, DIM, .hot_bytes = HOT_BYTES};
  embq_trace_result result = {.struct_size = sizeof result};
  STARVE(embq_replay_trace(&rows, &options, &result), {}, cr_assert(result.slots > 0));
  const embq_plan_table table = {sizeof table, "w", 1000000, .dim = 64};
  embq_plan *plan;
  STARVE_MAKING(plan,
                embq_plan_create(&plan, &table, 1,
                                 PLANNING(4, .batch = 8, 1000000, .host_memory_bytes = 1 << 30)),
                {
                  TAKES_NOTHING(embq_plan_get_hot_bytes(plan, 0, 0, &(int64_t){0}));
                  embq_plan_free(plan);
                });
  int64_t shares[2];
  STARVE(embq_divide_hot_bytes(5000, (int64_t[]){1000, 90000}, 2, shares), {},
         cr_assert(shares[0] + shares[1] <= 5000 && shares[1] > 0));
}
