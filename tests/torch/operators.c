/* The native operators, over the stand-in for PyTorch. tests/python has them in the real one. */
#include "host/torch/for_python.h"
#include "host/torch/prepared.h"
#include "tests/support/hot.h"
#include "tests/support/ranks.h"
#include "tests/torch/stand_in.h"

#if EMBQ_SIMULATED
#include "tests/cudasim/cudasim.h"
#endif

static fake_tensor *memory;
static int64_t allocations_at_first; /* with the table's, and the spare that quantizing keeps */

static int64_t live_allocations(void) {
#if EMBQ_SIMULATED
  return cudasim_get_counts().live_allocations;
#else
  return 0;
#endif
}

static void fill_memory(embq_format format, float added) {
  float values[12];
  for (int at = 0; at < 12; at++)
    values[at] = SAMPLE[at] + added;
  const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  embq_table_options options = options_for(format);
  options.memory = memory->view.data;
  options.memory_bytes = (size_t)memory->view.rows;
  embq_table *table;
  OK(embq_table_quantize(&table, &view, &options, fake.stream));
  embq_table_free(table);
}

static void begin(void) {
  cr_assert(embq_torch_is_registered() == EMBQ_OK, "%s", embq_torch_last_error());
  OK(embq_stream_create(&fake.stream, target));
  memory = tensor_of(NULL, EMBQ_DTYPE_U8, NUMBERS(1024));
  fill_memory(EMBQ_FORMAT_INT8, 0);
  allocations_at_first = live_allocations();
}

static void end(void) {
  embq_torch_forget(NULL, 0);
  OK(embq_torch_check(NULL, 0, NULL, NULL));
  cr_assert(live_allocations() == allocations_at_first);
  drop_tensor(memory);
  embq_stream_free(fake.stream, target);
  cr_assert(fake.live_objects == 0);
}

/* The operator gets the only handle. */
static torch_value pass_ids(numbers ids, numbers sizes) {
  fake_tensor *tensor = tensor_of(ids.at, EMBQ_DTYPE_I64, sizes.at ? sizes : NUMBERS(ids.count));
  tensor->handles = 0;
  return pass_tensor(tensor);
}

static const numbers VECTOR = {0};

static torch_value pass_feature(embq_format format, embq_pooling pooling, bool tolerates) {
  return pass_numbers(NUMBERS(embq_table_layout_id(target), format, 3, 4, pooling, 0, 0,
                              EMBQ_DTYPE_F16, tolerates));
}

static embq_status embed(numbers ids, embq_format format, bool tolerates, fake_tensor **rows) {
  torch_value stack[] = {pass_tensor(memory), pass_feature(format, EMBQ_POOLING_NONE, tolerates),
                         pass_ids(ids, NUMBERS(1, ids.count))};
  return call_operator("lookup.embedding", stack, rows);
}

static embq_status pool(numbers sizes, numbers offsets, bool has_last, fake_tensor **pooled) {
  torch_value stack[] = {pass_tensor(memory),
                         pass_feature(EMBQ_FORMAT_INT8, EMBQ_POOLING_SUM, false),
                         pass_ids(NUMBERS(1, 2, 0, 1), sizes),
                         offsets.at ? pass_optional(pass_ids(offsets, VECTOR)) : 0,
                         0,
                         has_last};
  return call_operator("lookup.bag", stack, pooled);
}

/* Two features, which read the second and the first of three keys. The first key has two bags. */
static embq_status look_up_keys(fake_tensor **pooled) {
  const int64_t layout = embq_table_layout_id(target);
  const embq_device own = target;
  target = embq_cpu();
  const torch_value sizes = pass_ids(NUMBERS(2, 1, 1), VECTOR);
  target = own;
  torch_value stack[] = {pass_tensors((fake_tensor *[]){memory, memory}, 2),
                         pass_numbers(NUMBERS(layout, 0, 3, 4, 0, 0, 0, layout, 0, 3, 4, 0, 0, 0)),
                         pass_ids(NUMBERS(0, 2, 1, 99), VECTOR),
                         pass_optional(pass_ids(NUMBERS(0, 1, 2, 3, 4), VECTOR)),
                         0,
                         EMBQ_DTYPE_F32,
                         false,
                         pass_optional(pass_numbers(NUMBERS(1, 0))),
                         3,
                         pass_optional(sizes),
                         pass_optional(pass_ids(NUMBERS(0, 0, 0, 1), NUMBERS(2, 2)))};
  return call_operator("lookup.many", stack, pooled);
}

static void expect_first_columns(fake_tensor *result, numbers expected) {
  cr_assert(result && result->view.rows == 4 * expected.count, "%s", embq_torch_last_error());
  cr_assert(result->view.device.kind == target.kind && result->view.device.index == target.index);
  const float *values = take_values(result);
  for (int64_t at = 0; at < expected.count; at++)
    cr_assert(values[4 * at] == (float)expected.at[at], "%lld is %g", (long long)at,
              values[4 * at]);
}

static void call_each_form(void) {
  fake_tensor *result;
  OK(embed(NUMBERS(2, 0), EMBQ_FORMAT_INT8, false, &result));
  cr_assert(result->axes == 3 && result->view.dtype == EMBQ_DTYPE_F16);
  expect_first_columns(result, NUMBERS(20, 0));
  OK(pool(NUMBERS(2, 2), (numbers){0}, false, &result));
  expect_first_columns(result, NUMBERS(30, 10));
  OK(pool(VECTOR, NUMBERS(0, 1), false, &result));
  expect_first_columns(result, NUMBERS(10, 30));
  OK(pool(VECTOR, NUMBERS(0, 1, 3), true, &result));
  expect_first_columns(result, NUMBERS(10, 20));
}

/* The simulator aborts if the stream in which a result is read is not the one that wrote it. */
CONFORMANCE(the_operators_run_on_the_current_stream_and_a_module_launches_one_kernel) {
  begin();
  call_each_form();
#if EMBQ_SIMULATED
  const int64_t launches = cudasim_get_counts().launches;
  call_each_form();
  cr_assert(cudasim_get_counts().launches - launches == (target.kind == EMBQ_DEVICE_CUDA ? 4 : 0));
#endif
  fake_tensor *result;
  OK(look_up_keys(&result));
  expect_first_columns(result, NUMBERS(10, 0, 10, 20));
  end();
}

static embq_status embed_hot(fake_tensor **rows) {
  torch_value stack[] = {
      pass_tensor(memory),
      pass_numbers(NUMBERS(embq_table_layout_id(target) + TORCH_HOT_ROWS, EMBQ_FORMAT_FP32,
                           ROWS_FOR_HOT, 4, EMBQ_POOLING_NONE, 0, 0, EMBQ_DTYPE_F32, false)),
      pass_ids(NUMBERS(2, 1), VECTOR)};
  return call_operator("lookup.embedding", stack, rows);
}

GPU_CASE(the_operators_find_a_table_with_hot_rows_only_while_it_is_shared) {
  begin();
  const embq_view values = embq_matrix(memcpy(temporary(ROWS_FOR_HOT * 16L), SAMPLE, sizeof SAMPLE),
                                       EMBQ_DTYPE_F32, ROWS_FOR_HOT, 4, embq_cpu());
  fake_tensor *result;
  cr_assert(embed_hot(&result) == EMBQ_ERROR_ARGUMENT);
  MENTIONS(embq_torch_last_error(), "only its hot rows");
  embq_table *table;
  embq_table *shared;
  OK(embq_table_quantize(&table, &values,
                         PLACING(EMBQ_FORMAT_FP32, .device = target, .memory = memory->view.data,
                                 .memory_bytes = 1024, .hot_bytes = 1024),
                         fake.stream));
  OK(embq_torch_share_table(&shared, table, memory->view.data));
  OK(set_hot(table, NUMBERS(2)));
  OK(embed_hot(&result));
  expect_first_columns(result, NUMBERS(20, 10));
  OK(embq_table_refresh(table));
  cr_assert(hot_info_of(table).hits == 1);
  embq_table_free(shared);
  embq_table_free(table);
  end();
}

CONFORMANCE(an_address_that_is_used_again_gives_its_new_table) {
  begin();
  const embq_format formats[] = {EMBQ_FORMAT_INT8, EMBQ_FORMAT_INT8, EMBQ_FORMAT_FP32,
                                 EMBQ_FORMAT_INT8};
  for (int turn = 0; turn < EMBQ_COUNT_OF(formats); turn++) {
    fill_memory(formats[turn], (float)turn);
    fake_tensor *result;
    OK(embed(NUMBERS(1), formats[turn], false, &result));
    expect_first_columns(result, NUMBERS(10 + turn));
  }
  end();
}

CONFORMANCE(a_bad_id_is_thrown_or_found_by_the_check) {
  begin();
  const bool is_gpu = target.kind == EMBQ_DEVICE_CUDA;
  const void *tables[] = {memory->view.data, &fake};
  const void *culprit;
  embq_faults faults = {.struct_size = sizeof faults};
  fake_tensor *result;
  OK(embed(NUMBERS(7, 1, -1), EMBQ_FORMAT_INT8, true, &result));
  expect_first_columns(result, NUMBERS(0, 10, 0));
  cr_assert(embed(NUMBERS(3), EMBQ_FORMAT_INT8, false, &result) ==
            (is_gpu ? EMBQ_OK : EMBQ_ERROR_INDEX));
  if (result)
    drop_tensor(result);
  OK(embq_torch_check(tables + 1, 1, &faults, &culprit));
  cr_assert(faults.bad_ids == 0 && !culprit);
  cr_assert(embq_torch_check(tables, 2, &faults, &culprit) ==
            (is_gpu ? EMBQ_ERROR_INDEX : EMBQ_OK));
  MENTIONS(embq_torch_last_error(), "id 3 ", "3 rows");
  cr_assert(faults.bad_ids == 3 && faults.id == 3 && culprit == tables[0]);
  OK(embq_torch_check(NULL, 0, &faults, NULL));
  cr_assert(faults.bad_ids == 0 && faults.feature == -1);

  OK(embed(NUMBERS(7), EMBQ_FORMAT_INT8, true, &result));
  drop_tensor(result);
  embq_torch_forget(tables, 1);
  OK(embq_torch_check(NULL, 0, &faults, NULL));
  cr_assert(faults.bad_ids == 0);
  end();
}

CONFORMANCE(a_call_that_fails_holds_on_to_nothing) {
  begin();
  fake_tensor *result;
  for (int64_t allowed = 0; allowed < 2; allowed++) { /* the output, and the workspace */
    fake.allocations_left = allowed;
    cr_assert(look_up_keys(&result) == EMBQ_ERROR_MEMORY);
    MENTIONS(embq_torch_last_error(), "PyTorch cannot allocate");
  }
  cr_assert(embed(NUMBERS(0), (embq_format)77, false, &result) == EMBQ_ERROR_ARGUMENT);
  cr_assert(pool(VECTOR, (numbers){0}, false, &result) == EMBQ_ERROR_ARGUMENT);
  MENTIONS(embq_torch_last_error(), "indices is 1-D, and must be 2-D");
#if EMBQ_SIMULATED
  for (int64_t allowed = 0; target.kind == EMBQ_DEVICE_CUDA && allowed < 3; allowed++) {
    torch_value stack[] = {pass_tensor(memory),
                           pass_feature(EMBQ_FORMAT_INT8, EMBQ_POOLING_NONE, true),
                           pass_ids(NUMBERS(0), VECTOR)};
    cudasim_fail_allocation(allowed);
    cr_assert(call_operator("lookup.embedding", stack, &result) == EMBQ_ERROR_MEMORY);
  }
#endif
  end();
}

static const char *refuse(void) {
  return "a write is due";
}

GPU_CASE(a_gpu_refuses_ids_from_the_cpu_and_runs_pythons_hook_first) {
  begin();
  const embq_device own = target;
  torch_value stack[] = {pass_tensor(memory),
                         pass_feature(EMBQ_FORMAT_INT8, EMBQ_POOLING_NONE, false), 0};
  target = embq_cpu();
  stack[2] = pass_ids(NUMBERS(0), VECTOR);
  target = own;
  fake_tensor *result;
  cr_assert(call_operator("lookup.embedding", stack, &result) == EMBQ_ERROR_ARGUMENT);
  MENTIONS(embq_torch_last_error(), "indices is on cpu, but the lookup is on cuda");
  embq_torch_before_gpu_lookups(refuse);
  cr_assert(embed(NUMBERS(0), EMBQ_FORMAT_INT8, false, &result) == EMBQ_ERROR_VALUE);
  MENTIONS(embq_torch_last_error(), "a write is due");
  end();
}

static embq_status look_up_sharded(numbers ids, fake_tensor **pooled) {
  torch_value stack[] = {pass_tensor(memory),
                         1,
                         4,
                         pass_ids(ids, ids.count > 2 ? NUMBERS(1, ids.count) : VECTOR),
                         pass_optional(pass_ids(NUMBERS(0, 2), VECTOR)),
                         0,
                         EMBQ_DTYPE_F32,
                         true,
                         0,
                         0,
                         0,
                         0};
  return call_operator("sharded_lookup", stack, pooled);
}

/* The stand-in serves one thread, so rank 1 calls the library itself. */
static void serve_sharded(test_rank *self) {
  const embq_plan *plan = sample_plan(self->ranks, "", "'kind': 'row'");
  const test_feature feature = placed_feature(self, plan, 0, sample_table());
  const scenario bags = sharded_bags(self, plan, &feature, NUMBERS(0, 2), NUMBERS(0, 2));
  staged_lookup staged = stage(&bags);
  fake_tensor *result;
  if (self->rank == 0) {
    memory = tensor_of(NULL, EMBQ_DTYPE_U8, NUMBERS(1));
    OK(embq_torch_share_lookup(staged.lookup, target, memory->view.data, false));
    OK(look_up_sharded(NUMBERS(1, 2), &result));
    expect_first_columns(result, NUMBERS(30));
    meet();
    cr_assert(look_up_sharded(NUMBERS(1, 2, 0), &result) == EMBQ_ERROR_ARGUMENT);
    OK(embq_torch_check(NULL, 0, NULL, NULL));
    embq_torch_forget(NULL, 0);
    cr_assert(look_up_sharded(NUMBERS(1, 2), &result) == EMBQ_ERROR_ARGUMENT);
    MENTIONS(embq_torch_last_error(), "only while the module that made it lives");
    OK(embq_torch_check(NULL, 0, NULL, NULL));
    drop_tensor(memory);
    unstage(&staged);
    return;
  }
  OK(run_and_check(&staged, NULL));
  meet(); /* the stand-in's cudaFree would wait for a lookup that rank 0 has yet to join */
  OK(run_and_check(&staged, NULL));
  expect_values(&bags, unstage(&staged));
}

CONFORMANCE(a_sharded_operator_whose_batch_is_refused_still_serves_the_other_ranks) {
  run_on_ranks(2, serve_sharded, NULL);
}
